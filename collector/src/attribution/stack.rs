//! The ranges open on one thread, in the order they opened, across domains and both styles.

use super::call::{Call, Frame, Place};
use super::tree::{Path, Step, Tree};
use crate::event::{DomainId, Nanos, StartId};
use crate::limits;
use crate::profile::{Row, Style};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// What closes a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closer {
    Pop(DomainId),
    End(StartId),
}

/// When a range opened. `serial` orders the ranges of all threads, even within one nanosecond.
#[derive(Clone, Copy)]
pub struct Opening {
    pub at: Nanos,
    pub serial: u64,
}

struct Open {
    opening: Opening,
    closer: Closer,
    /// The row where it opened, which keeps its call whatever closes around it.
    home: Path,
    /// Made at the first launch.
    call: Option<Rc<Call>>,
    /// For a start/end range, the older ones of its name that it hides, by serial.
    hidden: BTreeMap<u64, Open>,
}

impl Open {
    fn call(&mut self) -> &Rc<Call> {
        self.call.get_or_insert_with(|| Call::new(self.home.clone()))
    }

    fn is_start_end(&self) -> bool {
        matches!(self.closer, Closer::End(_))
    }

    /// `at` is `None` when the moment was lost.
    fn close(self, at: Option<Nanos>) {
        if self.call.is_none() {
            self.home.add_idle_call();
        }
        self.count_call(&mut self.home.totals().calls, at);
    }

    fn count_call(&self, calls: &mut crate::profile::Calls, end: Option<Nanos>) {
        calls.count += 1;
        calls.first_seen =
            Some(calls.first_seen.map_or(self.opening.at, |t| t.min(self.opening.at)));
        if self.is_start_end() {
            calls.style = Style::StartEnd;
        }
        if let Some(end) = end {
            calls.host.add(end.since(self.opening.at));
        }
    }
}

#[derive(Default)]
pub struct Stack {
    open: Vec<Open>,
    /// The path and the frame at each level of `open`. Closing a range cuts them there, and they
    /// are made again on demand, so that a continuation row exists only if something goes in it.
    paths: Vec<Path>,
    frames: Vec<Rc<Frame>>,
    /// Per domain, pushes beyond the depth limit, which their pops must undo first.
    overflow: HashMap<DomainId, u64>,
}

impl Stack {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Returns false if the range is too deep to keep.
    pub fn push(
        &mut self,
        tree: &mut Tree,
        domain: DomainId,
        step: Step,
        opening: Opening,
    ) -> bool {
        let overflows = !self.overflow.is_empty() && self.overflow.contains_key(&domain);
        if overflows || self.open.len() >= limits::DEPTH {
            *self.overflow.entry(domain).or_default() += 1;
            return false;
        }
        self.open(tree, step, opening, Closer::Pop(domain), BTreeMap::new());
        true
    }

    /// Returns false if the range is too deep to keep.
    pub fn start(&mut self, tree: &mut Tree, id: StartId, step: Step, opening: Opening) -> bool {
        let name = String::from_utf8_lossy(step.name);
        let step = Step { name: name.as_bytes(), ..step };
        let namesake = |open: &Open| open.is_start_end() && open.home.step() == step;
        let mut hidden = BTreeMap::new();
        if let Some(level) = self.open.iter().position(namesake) {
            let mut older = self.remove(level);
            hidden = std::mem::take(&mut older.hidden);
            hidden.insert(older.opening.serial, older);
        } else if self.open.len() >= limits::DEPTH {
            return false;
        }
        self.open(tree, step, opening, Closer::End(id), hidden);
        true
    }

    fn open(
        &mut self,
        tree: &mut Tree,
        step: Step,
        opening: Opening,
        closer: Closer,
        hidden: BTreeMap<u64, Open>,
    ) {
        self.extend_paths(tree);
        let home = match self.paths.last() {
            Some(parent) => tree.child(parent, step),
            None => tree.child(&tree.root().clone(), step),
        };
        self.paths.push(home.clone());
        self.open.push(Open { opening, closer, home, call: None, hidden });
    }

    /// Returns false if the domain has nothing to pop.
    pub fn pop(&mut self, domain: DomainId, at: Option<Nanos>) -> bool {
        if !self.overflow.is_empty()
            && let Some(extra) = self.overflow.get_mut(&domain)
        {
            *extra -= 1;
            if *extra == 0 {
                self.overflow.remove(&domain);
            }
            return true;
        }
        let level = self.open.iter().rposition(|open| open.closer == Closer::Pop(domain));
        level.map(|level| self.remove(level).close(at)).is_some()
    }

    /// Ends the start/end range that opened as `serial`.
    pub fn end(&mut self, serial: u64, at: Nanos) {
        let Some(level) = self.open.iter().position(|open| open.opening.serial == serial) else {
            let hidden = self.open.iter_mut().find_map(|open| open.hidden.remove(&serial));
            return hidden.into_iter().for_each(|open| open.close(Some(at)));
        };
        let mut ended = self.remove(level);
        if let Some((serial, mut next)) = ended.hidden.pop_last() {
            next.hidden = std::mem::take(&mut ended.hidden);
            let level = self.open.partition_point(|open| open.opening.serial < serial);
            self.cut_at(level);
            self.open.insert(level, next);
        }
        ended.close(Some(at));
    }

    fn remove(&mut self, level: usize) -> Open {
        self.cut_at(level);
        self.open.remove(level)
    }

    fn cut_at(&mut self, level: usize) {
        self.paths.truncate(level);
        self.frames.truncate(level);
    }

    pub fn depth(&self, domain: DomainId) -> u64 {
        let kept = self.open.iter().filter(|open| open.closer == Closer::Pop(domain)).count();
        kept as u64 + self.overflow.get(&domain).unwrap_or(&0)
    }

    /// Closes the push/pop ranges, which end with their thread.
    pub fn pop_all(&mut self, at: Nanos) {
        self.cut_at(0);
        self.overflow.clear();
        self.open.extract_if(.., |open| !open.is_start_end()).for_each(|open| open.close(Some(at)));
    }

    pub fn close_all(mut self, at: Nanos) {
        self.cut_at(0);
        for mut open in self.open {
            std::mem::take(&mut open.hidden).into_values().for_each(|older| older.close(Some(at)));
            open.close(Some(at));
        }
    }

    /// Launches may have been lost under every open range.
    pub fn mark_partial(&mut self) {
        self.open.iter_mut().for_each(|open| open.call().mark_partial());
    }

    fn extend_paths(&mut self, tree: &mut Tree) {
        while let Some(open) = self.open.get(self.paths.len()) {
            let parent = self.paths.last().unwrap_or(tree.root()).clone();
            self.paths.push(tree.child(&parent, open.home.step()));
        }
    }

    /// Where a launch made now belongs.
    pub fn place(&mut self, tree: &mut Tree) -> Place {
        self.extend_paths(tree);
        while let Some(open) = self.open.get_mut(self.frames.len()) {
            let frame = Frame { call: open.call().clone(), outer: self.frames.last().cloned() };
            self.frames.push(Rc::new(frame));
        }
        let path = self.paths.last().unwrap_or(tree.root()).clone();
        Place { path, frame: self.frames.last().cloned() }
    }

    /// Adds to a snapshot the calls that the open ranges would make if they ended `at`.
    pub fn preview(&self, at: Nanos, rows: &mut [Row]) {
        for open in self.open.iter().flat_map(|open| open.hidden.values().chain([open])) {
            let Some(row) = open.home.row() else { continue };
            let calls = &mut rows[row.index()].totals.calls;
            open.count_call(calls, Some(at));
            match &open.call {
                Some(call) => call.preview(calls),
                None => Call::preview_idle(calls),
            }
        }
    }
}
