//! Places the operations of a graph replay under the ranges that they were captured in.

use super::origin::Origin;
use crate::attribution::graphs::{Captured, ContentsRecorder, Instance, Label, Labels};
use crate::attribution::ranges::call::{Call, Place};
use crate::attribution::ranges::start::Opening;
use crate::attribution::timeline_writer::Trace;
use crate::attribution::tree::{Path, Tree};
use crate::base::time::{Interval, Nanos};
use crate::event::{Correlation, NodeId, Operation};
use crate::profile::NameId;
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Replay {
    pub correlation: Correlation,
    origin: Origin,
    labels: Labels,
    kernels: Rc<HashMap<NodeId, NameId>>,
    /// The inner calls of this replay, made as their first operation arrives.
    inner: RefCell<HashMap<*const Captured, Place>>,
    /// Of the operations that are known to be this replay's.
    hull: Cell<Option<Interval>>,
    trace: Option<Trace>,
    /// Only under a budget.
    recorder: Option<Rc<ContentsRecorder>>,
    is_distrusted: Cell<bool>,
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
            kernels: instance.map(|instance| instance.kernels.clone()).unwrap_or_default(),
            inner: RefCell::default(),
            hull: Cell::default(),
            trace,
            recorder: instance.filter(|_| teaches).map(Instance::contents_recorder),
            is_distrusted: Cell::default(),
        })
    }

    pub fn launched(&self) -> Nanos {
        self.origin.launched
    }

    pub fn path(&self) -> &Path {
        &self.origin.place.path
    }

    pub fn hull(&self) -> Option<Interval> {
        self.hull.get()
    }

    pub fn mark_partial(&self) {
        self.origin.place.mark_partial();
    }

    pub fn is_distrusted(&self) -> bool {
        self.is_distrusted.get()
    }

    pub fn distrust(&self) {
        self.is_distrusted.set(true);
    }

    /// For an operation that has this replay's correlation id.
    pub fn answer(&self, tree: &mut Tree, operation: &Operation) -> Origin {
        if let Some(time) = operation.time.filter(|_| !self.is_distrusted.get()) {
            self.hull.set(Some(self.hull.get().map_or(time, |hull| hull.hull(time))));
        }
        self.place(tree, operation)
    }

    /// For an operation that is known to be this replay's.
    pub fn place(&self, tree: &mut Tree, operation: &Operation) -> Origin {
        self.origin_of(operation, |label| self.inner_place(tree, label))
    }

    /// For an operation that may be this replay's or another's, which all have `path`.
    pub fn place_under(&self, tree: &mut Tree, path: &Path, operation: &Operation) -> Origin {
        fn inner_path(tree: &mut Tree, path: &Path, label: &Label) -> Path {
            let Some(range) = label else { return path.clone() };
            let outer = inner_path(tree, path, &range.outer);
            tree.child(&outer, range.home.step())
        }
        self.origin_of(operation, |label| Place::bare(inner_path(tree, path, label)))
    }

    /// Counts a call of the operation's inner ranges, with no per-call GPU time. Returns false if this
    /// replay has one already.
    pub fn count_inner_call(&self, tree: &mut Tree, operation: &Operation) -> bool {
        let label = self.label_of(operation).filter(|_| self.origin.is_recorded);
        let Some(label @ Some(range)) = label else { return true };
        let is_new = !self.inner.borrow().contains_key(&Rc::as_ptr(range));
        self.inner_place(tree, label).mark_partial();
        is_new
    }

    /// `None` if its inner ranges are unknown.
    pub fn label_of(&self, operation: &Operation) -> Option<&Label> {
        let mut nodes = [operation.node, operation.source_node].into_iter().flatten();
        nodes.find_map(|node| self.labels.get(&node))
    }

    fn origin_of(&self, operation: &Operation, place: impl FnOnce(&Label) -> Place) -> Origin {
        let nodes = || [operation.node, operation.source_node].into_iter().flatten();
        let label = self.label_of(operation);
        Origin {
            place: place(label.filter(|_| self.origin.is_recorded).unwrap_or(&None)),
            is_unlabelled: label.is_none(),
            window: self.origin.window.filter(|_| !self.is_distrusted.get()),
            lesson: self.recorder.clone().map(|it| (it, label.cloned().flatten())),
            kernel: nodes().find_map(|node| self.kernels.get(&node)).copied(),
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
        path.add_replayed_calls(range.style, Nanos(self.origin.launched.0 + range.order), 1);
        let Origin { launched, thread, .. } = self.origin;
        let opening = Opening { at: Some(launched), thread, ..Opening::default() };
        let step = range.home.step();
        let trace = self.trace.as_ref().map(|trace| trace.range(tree, step.domain, step.name));
        let place = outer.enter(path.clone(), Call::new(path, range.style, opening, trace));
        self.inner.borrow_mut().insert(Rc::as_ptr(range), place.clone());
        place
    }
}
