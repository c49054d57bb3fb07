//! Places the operations of a graph replay under the ranges that they were captured in.

use super::call::{Call, Place};
use super::graphs::{Captured, Instance, Label, Labels};
use super::launches::Origin;
use super::missed::{Contents, KnownContents};
use super::open::Opening;
use super::trace::Trace;
use super::tree::{Path, Tree};
use crate::event::{Correlation, GraphId, Interval, Nanos, Operation};
use crate::profile::NameId;
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

/// How long after it has settled a replay may still get the records of conditional nodes.
const LINGER_NS: u64 = 1_000_000_000;
const MOST_LINGERING: usize = 256;

pub struct Replay {
    correlation: Correlation,
    origin: Origin,
    labels: Labels,
    /// The inner calls of this replay, made as their first operation arrives.
    inner: RefCell<HashMap<*const Captured, Place>>,
    /// Of the operations that are known to be this replay's.
    hull: Cell<Option<Interval>>,
    trace: Option<Trace>,
    known: Option<KnownContents>,
    is_nested: bool,
    is_in_mean: Cell<bool>,
    contents: RefCell<Contents>,
    is_distrusted: Cell<bool>,
}

impl Drop for Replay {
    fn drop(&mut self) {
        // One that ran nothing counts too.
        self.join_mean();
        if let Some(known) = self.known.as_ref().filter(|_| !self.contents.borrow().is_empty()) {
            known.replace(self.contents.take());
        }
    }
}

impl Replay {
    /// If it `teaches`, it tells its instance what it ran.
    pub fn new(
        correlation: Correlation,
        origin: Origin,
        instance: Option<&Instance>,
        trace: Option<Trace>,
        teaches: bool,
    ) -> Rc<Self> {
        Rc::new(Self {
            correlation,
            origin: Origin { is_first: false, ..origin },
            labels: instance.map(|instance| instance.labels.clone()).unwrap_or_default(),
            inner: RefCell::default(),
            hull: Cell::default(),
            trace,
            known: instance.filter(|_| teaches).map(|instance| instance.contents.clone()),
            is_nested: instance.is_some_and(|instance| instance.is_nested),
            is_in_mean: Cell::default(),
            contents: RefCell::default(),
            is_distrusted: Cell::default(),
        })
    }

    pub fn distrust(&self) {
        self.is_distrusted.set(true);
    }

    /// A nested graph's replays differ and are hard to tell apart, so they add to a mean.
    fn join_mean(&self) -> Option<&KnownContents> {
        let mean = self.known.as_ref().filter(|_| self.is_nested)?;
        if !self.is_in_mean.replace(true) {
            mean.borrow_mut().add_replay(&self.labels);
        }
        Some(mean)
    }

    fn lesson(self: &Rc<Self>, label: Option<&Label>) -> Option<(Rc<Self>, Label)> {
        self.known.as_ref().map(|_| (self.clone(), label.cloned().flatten()))
    }

    pub fn learn(&self, label: &Label, name: Option<NameId>) {
        match self.join_mean() {
            None => self.contents.borrow_mut().add(label, name),
            Some(mean) if mean.borrow().is_mean_of(&self.labels) => {
                mean.borrow_mut().add(label, name)
            }
            Some(_) => {}
        }
    }

    /// For an operation that has this replay's correlation id.
    pub fn answer(self: &Rc<Self>, tree: &mut Tree, operation: &Operation) -> Origin {
        if let Some(time) = operation.time.filter(|_| !self.is_distrusted.get()) {
            self.hull.set(Some(self.hull.get().map_or(time, |hull| hull.hull(time))));
        }
        self.place(tree, operation)
    }

    fn place(self: &Rc<Self>, tree: &mut Tree, operation: &Operation) -> Origin {
        let nodes = [operation.node, operation.source_node].into_iter().flatten();
        let label = nodes.filter_map(|node| self.labels.get(&node)).next();
        Origin {
            place: match label.filter(|_| self.origin.is_recorded) {
                Some(label) => self.inner_place(tree, label),
                None => self.origin.place.clone(),
            },
            is_unlabelled: label.is_none(),
            window: self.origin.window.filter(|_| !self.is_distrusted.get()),
            lesson: self.lesson(label),
            ..self.origin
        }
    }

    fn inner_place(&self, tree: &mut Tree, label: &Label) -> Place {
        let Some(range) = label else { return self.origin.place.clone() };
        if let Some(place) = self.inner.borrow().get(&Rc::as_ptr(range)) {
            return place.clone();
        }
        let outer = self.inner_place(tree, &range.outer);
        let path = tree.child(&outer.path, range.home.step());
        // The offset only keeps siblings in the order of their capture.
        path.totals().calls.add(range.style, Nanos(self.origin.launched.0 + range.order));
        let Origin { launched, thread, .. } = self.origin;
        let opening = Opening { at: Some(launched), thread, ..Opening::default() };
        let step = range.home.step();
        let trace = self.trace.as_ref().map(|trace| trace.range(tree, step.domain, step.name));
        let place = outer.enter(path.clone(), Call::new(path, range.style, opening, trace));
        self.inner.borrow_mut().insert(Rc::as_ptr(range), place.clone());
        place
    }
}

/// The recent replays of nested graphs.
///
/// CUPTI makes the records of a conditional node's body only at a later flush, possibly after the
/// replay has settled, and before 13.5 it gives them no correlation id.
#[derive(Default)]
pub struct Lingering(HashMap<GraphId, Recent>);

#[derive(Default)]
struct Recent {
    replays: VecDeque<Rc<Replay>>,
    /// The path shared by those that there was no room for.
    evicted: Option<Path>,
}

impl Lingering {
    pub fn add(&mut self, graph: GraphId, replay: Rc<Replay>) {
        let Recent { replays, evicted } = self.0.entry(graph).or_default();
        if replays.len() == MOST_LINGERING
            && let Some(oldest) = replays.pop_front()
        {
            let path = &oldest.origin.place.path;
            *evicted = Some(evicted.as_ref().unwrap_or(path).shared_with(path));
        }
        replays.push_back(replay);
    }

    /// A loop may run for any time, so a graph's last replay stays while the graph exists.
    pub fn settle(&mut self, before: Nanos, exists: impl Fn(GraphId) -> bool) {
        self.0.retain(|&graph, Recent { replays, evicted }| {
            let old =
                replays.partition_point(|replay| before.since(replay.origin.launched) > LINGER_NS);
            if old > 0 {
                *evicted = None;
            }
            replays.drain(..old.min(replays.len() - usize::from(exists(graph))));
            !replays.is_empty()
        });
    }

    /// Replays of one instance run one after another, so their other operations say which one an
    /// operation without an id belongs to. If several remain, it goes to the path that they share.
    pub fn place(&self, tree: &mut Tree, operation: &Operation) -> Option<Origin> {
        let Recent { replays, evicted } = self.0.get(&operation.node?.graph())?;
        if operation.correlation.0 != 0
            && let Some(replay) = replays.iter().rfind(|it| it.correlation == operation.correlation)
        {
            return Some(replay.answer(tree, operation));
        }
        let start = operation.time.map_or(u64::MAX, |time| time.start);
        let first = replays
            .iter()
            .rposition(|replay| replay.hull.get().is_some_and(|hull| hull.start <= start));
        let last = replays
            .iter()
            .position(|replay| replay.hull.get().is_some_and(|hull| hull.end > start));
        let last = last.unwrap_or(replays.len() - 1);
        let candidates = replays.range(first.unwrap_or(0).min(last)..=last);
        let evicted = evicted.as_ref().filter(|_| first.is_none());
        if candidates.len() == 1 && evicted.is_none() {
            return Some(replays[last].place(tree, operation));
        }

        // For the mean of what they run, any of them will do.
        let lesson = replays[last].lesson(None);
        let mut origin = Origin { is_unlabelled: true, lesson, ..replays[last].origin.clone() };
        origin.window.take_if(|_| candidates.clone().any(|replay| replay.is_distrusted.get()));
        candidates.clone().for_each(|replay| replay.origin.place.mark_partial());
        for path in candidates.map(|replay| &replay.origin.place.path).chain(evicted) {
            origin.place = Place::bare(origin.place.path.shared_with(path));
        }
        Some(origin)
    }
}
