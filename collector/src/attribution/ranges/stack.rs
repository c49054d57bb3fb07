//! The ranges open on one thread, in the order they opened, across domains and both styles.

use super::call::RangeContext;
use super::open_range::{Closed, OpenRange, Standing};
use super::start::RangeStart;
use crate::attribution::timeline_writer::TimelineRange;
use crate::attribution::tree::{Path, Step, Tree};
use crate::base::limits;
use crate::base::patterns::Patterns;
use crate::base::time::Nanos;
use crate::event::DomainId;
use crate::profile::RowKind;
use foldhash::HashMap;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// One thread's open ranges.
#[derive(Default)]
pub struct Stack {
    open: Vec<OpenRange>,
    /// On a helper thread, the path of its last owner.
    base: Option<Path>,
    /// The path and the place at each level of `open`. Closing a range cuts them there, and they
    /// are made again on demand.
    paths: Vec<Path>,
    places: Vec<RangeContext>,
    /// Per domain, pushes beyond the depth limit, which their pops must undo first.
    overflow: HashMap<DomainId, u64>,
    /// Per domain, ranges that were closed ahead of their pops, which come after all others.
    closed_early: HashMap<DomainId, u64>,
}

/// What became of a pop.
pub enum Popped {
    Range(Closed),
    /// It was too deep, or has been closed already.
    NotKept,
    Nothing,
}

impl Stack {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The serial of the newest range.
    pub fn innermost(&self) -> Option<u64> {
        self.open.last().map(|open| open.start.serial)
    }

    /// Outermost first, without those that a namesake hides.
    pub fn ranges(&self) -> &[OpenRange] {
        &self.open
    }

    pub fn has_open(&self, serial: u64) -> bool {
        self.open.iter().any(|open| open.start.serial == serial)
    }

    pub fn has_start_end(&self) -> bool {
        self.open.iter().any(|open| open.is_start_end() && open.standing == Standing::Own)
    }

    /// Returns false if the range is too deep to keep.
    pub fn push(
        &mut self,
        tree: &mut Tree,
        domain: DomainId,
        step: Step,
        start: RangeStart,
    ) -> bool {
        let overflows = !self.overflow.is_empty() && self.overflow.contains_key(&domain);
        if overflows || self.open.len() >= limits::DEPTH {
            *self.overflow.entry(domain).or_default() += 1;
            return false;
        }
        self.open(tree, step, start, Some(domain), BTreeMap::new());
        true
    }

    /// A namesake that is open is taken for a concurrent call, and hidden, unless the program has
    /// said that one is nested in the other. Returns false if the range is too deep to keep.
    pub fn start(&mut self, tree: &mut Tree, step: Step, start: RangeStart) -> bool {
        let name = LazyCell::new(|| String::from_utf8_lossy(step.name));
        let patterns = LazyCell::new(|| Patterns::of(&name));
        // Once numbered requests have folded, they are of one name.
        let is_named_alike = |other: Step| match other.kind {
            RowKind::Folded => other.domain == step.domain && patterns.contain(other.name),
            _ => other == Step { name: name.as_bytes(), ..step },
        };
        let namesake = |open: &OpenRange| {
            open.is_start_end()
                && !(open.start.is_followed || start.is_followed)
                && open.start.recursion == start.recursion
                && is_named_alike(open.opened_in.live().step())
        };
        let mut hidden = BTreeMap::new();
        if let Some(level) = self.open.iter().position(namesake) {
            let mut older = self.remove(level);
            hidden = std::mem::take(&mut older.hidden);
            hidden.insert(older.start.serial, older);
        } else if self.open.len() >= limits::DEPTH {
            return false;
        }
        self.open(tree, step, start, None, hidden);
        true
    }

    #[inline]
    fn open(
        &mut self,
        tree: &mut Tree,
        step: Step,
        start: RangeStart,
        stack: Option<DomainId>,
        hidden: BTreeMap<u64, OpenRange>,
    ) {
        let parent = self.path(tree);
        let opened_in = tree.child(&parent, step);
        self.paths.push(opened_in.clone());
        self.open.push(OpenRange {
            start,
            standing: Standing::Own,
            stack,
            opened_in,
            call: None,
            hidden,
            timeline: None,
        });
    }

    /// Puts the range that has just opened on the timeline.
    pub fn trace_newest(&mut self, timeline: Rc<TimelineRange>) {
        if let Some(open) = self.open.last_mut() {
            open.timeline = Some(timeline);
            open.begin_on_timeline();
        }
    }

    pub fn pop(&mut self, domain: DomainId, at: Option<Nanos>) -> Popped {
        if !self.overflow.is_empty()
            && let Some(extra) = self.overflow.get_mut(&domain)
        {
            *extra -= 1;
            if *extra == 0 {
                self.overflow.remove(&domain);
            }
            return Popped::NotKept;
        }
        let Some(level) = self.open.iter().rposition(|open| open.stack == Some(domain)) else {
            let Some(owed) = self.closed_early.get_mut(&domain).filter(|it| **it > 0) else {
                return Popped::Nothing;
            };
            *owed -= 1;
            return Popped::NotKept;
        };
        Popped::Range(self.remove(level).close(at))
    }

    /// Ends the start/end range that opened as `serial`.
    pub fn end(&mut self, serial: u64, at: Nanos) -> Option<Closed> {
        let mut ended = match self.open.iter().position(|open| open.start.serial == serial) {
            Some(level) => self.remove(level),
            None => self.open.iter_mut().find_map(|open| open.hidden.remove(&serial))?,
        };
        if let Some((serial, mut next)) = ended.hidden.pop_last() {
            next.hidden = std::mem::take(&mut ended.hidden);
            let level = self.open.partition_point(|open| open.start.serial < serial);
            self.cut_at(level);
            self.open.insert(level, next);
        }
        Some(ended.close(Some(at)))
    }

    pub fn find(&mut self, serial: u64) -> Option<&mut OpenRange> {
        self.open.iter_mut().find(|open| open.start.serial == serial)
    }

    /// Takes out a followed range, which stays open.
    pub fn take_out(&mut self, serial: u64, standing: Standing) -> Option<OpenRange> {
        let is_it = |open: &OpenRange| (open.start.serial, open.standing) == (serial, standing);
        Some(self.remove(self.open.iter().position(is_it)?))
    }

    /// It goes inside all the others.
    pub fn put_back(&mut self, range: Option<OpenRange>) {
        self.open.extend(range);
    }

    /// Closes that domain's push/pop ranges ahead of their pops.
    pub fn close_early(&mut self, domain: DomainId, at: Nanos) -> Vec<Closed> {
        let mut closed = Vec::new();
        while let Some(level) = self.open.iter().rposition(|open| open.stack == Some(domain)) {
            closed.push(self.remove(level).close(Some(at)));
            *self.closed_early.entry(domain).or_default() += 1;
        }
        closed
    }

    pub fn newest(&mut self) -> Option<&mut OpenRange> {
        self.open.last_mut()
    }

    #[inline]
    fn remove(&mut self, level: usize) -> OpenRange {
        self.cut_at(level);
        self.open.remove(level)
    }

    #[inline]
    fn cut_at(&mut self, level: usize) {
        self.paths.truncate(level);
        self.places.truncate(level);
    }

    pub fn depth(&self, domain: DomainId) -> u64 {
        let kept = self.open.iter().filter(|open| open.stack == Some(domain)).count();
        let others = [&self.overflow, &self.closed_early].map(|it| it.get(&domain).unwrap_or(&0));
        kept as u64 + others[0] + others[1]
    }

    /// Closes the push/pop ranges, which end with their thread.
    pub fn pop_all(&mut self, at: Nanos) {
        self.cut_at(0);
        self.overflow.clear();
        for mut open in self.open.extract_if(.., |open| !open.is_start_end()) {
            open.finish(Some(at));
        }
    }

    /// Starts or ends the recorded time. The ranges stay open.
    pub fn set_recording(&mut self, is_recording: bool, at: Nanos) {
        self.places.clear();
        for open in &mut self.open {
            open.set_recording(is_recording, at);
        }
    }

    /// Launches may have been lost under every open range.
    pub fn mark_partial(&mut self) {
        for open in &mut self.open {
            open.call().mark_partial();
        }
    }

    /// Puts this thread's ranges under another thread's path, or under none.
    pub fn rebase(&mut self, base: Option<Path>) {
        if self.base.as_ref().map(Rc::as_ptr) != base.as_ref().map(Rc::as_ptr) {
            self.base = base;
            self.cut_at(0);
        }
    }

    /// The row of something that happens now.
    #[inline]
    pub fn path(&mut self, tree: &mut Tree) -> Path {
        loop {
            let path = self.paths.last().or(self.base.as_ref()).unwrap_or(tree.root()).clone();
            match self.open.get(self.paths.len()) {
                Some(open) => self.paths.push(tree.child(&path, open.opened_in.step())),
                None => return path,
            }
        }
    }

    /// Where a launch belongs by this thread's ranges alone.
    pub fn place(&mut self, tree: &mut Tree) -> RangeContext {
        self.rebase(None);
        self.path(tree);
        loop {
            let level = self.places.len();
            let ranges = self
                .places
                .last()
                .cloned()
                .unwrap_or_else(|| RangeContext::bare(tree.root().clone()));
            match self.open.get_mut(level) {
                Some(open) => {
                    self.places.push(ranges.enter(self.paths[level].clone(), open.call().clone()))
                }
                None => return ranges,
            }
        }
    }

    /// Where a helper's launch belongs. Nothing is cached, since that would keep the owner's calls
    /// from finishing.
    pub fn place_under(&mut self, tree: &mut Tree, mut ranges: RangeContext) -> RangeContext {
        self.rebase(Some(ranges.path.clone()));
        self.path(tree);
        for (open, path) in self.open.iter_mut().zip(&self.paths) {
            // Only its first launch tells whom a helper's range works for.
            if open.call.is_none() {
                open.opened_in = path.clone();
            }
            ranges = ranges.enter(path.clone(), open.call().clone());
        }
        ranges
    }

    /// The place that the start/end ranges make without the push/pop ones.
    pub fn start_end_place(&mut self, tree: &mut Tree, with_followed: bool) -> RangeContext {
        let root = RangeContext::bare(tree.root().clone());
        let is_lent =
            |open: &OpenRange| open.is_start_end() && (with_followed || !open.start.is_followed);
        self.open.iter_mut().filter(|open| is_lent(open)).fold(root, |ranges, open| {
            ranges.enter(tree.child(&ranges.path, open.opened_in.step()), open.call().clone())
        })
    }
}
