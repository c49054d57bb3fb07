//! What a launch of a graph runs, learned from the timed launches so that a budget can count the
//! others.

use super::labels::{Captured, NodeLabel, NodeLabels};
use crate::profile::NameId;
use foldhash::HashMap;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Where conditional nodes make graph launches differ, older ones count half once there are this
/// many.
const REMEMBERED_LAUNCHES: u32 = 16_384;

/// One kernel in one range of a graph. A copy or a memset has no name.
type KernelInRange = (*const Captured, Option<NameId>);

/// How often one kernel has run in one range of a graph.
struct KernelRuns {
    label: NodeLabel,
    total: f64,
    /// The fraction of a run that has not been counted yet.
    owed: f64,
}

/// How often a graph launch runs each kernel in each of its ranges.
#[derive(Default)]
pub struct Contents {
    runs: HashMap<KernelInRange, KernelRuns>,
    /// If they are those of several graph launches: the labels that these shared, and their number.
    mean_of: Option<(NodeLabels, u32)>,
}

/// An instance's contents, shared with its launches. They are empty until one of those has been
/// timed.
pub type KnownContents = Rc<RefCell<Contents>>;

impl Contents {
    fn add(&mut self, label: &NodeLabel, name: Option<NameId>) {
        let range = label.as_ref().map_or(std::ptr::null(), Rc::as_ptr);
        let none = || KernelRuns { label: label.clone(), total: 0.0, owed: 0.5 };
        self.runs.entry((range, name)).or_insert_with(none).total += 1.0;
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    fn is_mean_of(&self, labels: &NodeLabels) -> bool {
        self.mean_of.as_ref().is_some_and(|(own, _)| Rc::ptr_eq(own, labels))
    }

    /// Takes one more graph launch into a mean, which begins anew once the graph has been updated.
    fn add_launch(&mut self, labels: &NodeLabels) {
        match &mut self.mean_of {
            Some((earlier, graph_launches)) if Rc::ptr_eq(earlier, labels) => {
                if *graph_launches == REMEMBERED_LAUNCHES {
                    *graph_launches /= 2;
                    for runs in self.runs.values_mut() {
                        runs.total /= 2.0;
                    }
                }
                *graph_launches += 1;
            }
            _ => *self = Self { mean_of: Some((labels.clone(), 1)), ..Self::default() },
        }
    }

    /// Each kernel with its label, and how often it runs in `launches` more launches. Fractions of
    /// a run are carried over to the next call.
    pub fn take_runs(
        &mut self,
        launches: u64,
    ) -> impl Iterator<Item = (&NodeLabel, Option<NameId>, u64)> {
        let timed = self.mean_of.as_ref().map_or(1, |mean_of| mean_of.1);
        self.runs.iter_mut().map(move |(&(_, name), runs)| {
            let due = runs.owed + runs.total * launches as f64 / f64::from(timed);
            runs.owed = due.fract();
            (&runs.label, name, due as u64)
        })
    }
}

/// Notes what one timed launch of a graph runs, and tells the instance when it is dropped.
pub struct ContentsRecorder {
    known: KnownContents,
    /// The instance's labels if it has conditional nodes. Its launches then differ and are hard to
    /// tell apart, so they add to a mean.
    mean_of: Option<NodeLabels>,
    is_in_mean: Cell<bool>,
    contents: RefCell<Contents>,
}

impl ContentsRecorder {
    pub fn new(known: KnownContents, mean_of: Option<NodeLabels>) -> Rc<Self> {
        Rc::new(Self { known, mean_of, is_in_mean: Cell::default(), contents: RefCell::default() })
    }

    fn join_mean(&self) {
        if let Some(labels) = &self.mean_of
            && !self.is_in_mean.replace(true)
        {
            self.known.borrow_mut().add_launch(labels);
        }
    }

    pub fn add(&self, label: &NodeLabel, name: Option<NameId>) {
        self.join_mean();
        match &self.mean_of {
            None => self.contents.borrow_mut().add(label, name),
            Some(labels) if self.known.borrow().is_mean_of(labels) => {
                self.known.borrow_mut().add(label, name)
            }
            Some(_) => {}
        }
    }
}

impl Drop for ContentsRecorder {
    fn drop(&mut self) {
        // A launch that ran nothing counts too.
        self.join_mean();
        if !self.contents.borrow().is_empty() {
            self.known.replace(self.contents.take());
        }
    }
}
