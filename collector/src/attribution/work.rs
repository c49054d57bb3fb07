//! Follows GPU work from its launch or capture to its operations.

use super::Collector;
use super::call::Place;
use super::launches::{Missed, Origin, Pending};
use super::replay::Replay;
use super::tree::Step;
use crate::event::{
    Correlation, GraphChange, Launch, LaunchKind, Nanos, Operation, ThreadId, Work,
};
use crate::profile::RowKind;

/// Each keeps its calls alive until it is counted, and this many stay in the caches.
const MISSED_AT_ONCE: usize = 256;

impl Collector {
    /// A launch outside the recorded time is placed too: it may be captured, and replayed inside.
    pub(super) fn launch(&mut self, at: Nanos, thread: ThreadId, launch: Launch) {
        let instance = match launch.kind {
            LaunchKind::Graph(handle) => self.graphs.instance(handle),
            _ => None,
        };
        let nodes = instance.as_ref().map_or(0, |instance| instance.labels.len());
        let is_pending = |id| self.launches.is_pending(id);
        let origin = Origin {
            launched: at,
            thread: self.threads.os_id(thread),
            is_recorded: self.window.is_open() && !self.counting.is_in_stretch,
            window: self.sampling.launch(at, thread, &launch, nodes, is_pending),
            ..Origin::unknown(self.threads.place(&mut self.tree, thread, &launch))
        };
        let owes_a_kernel = match launch.kind {
            LaunchKind::Graph(_) => {
                instance.as_ref().is_some_and(|instance| instance.runs_a_kernel)
            }
            kind => kind != LaunchKind::Transfer,
        };
        let (mut replay, mut missed) = (None, None);
        match (launch.kind, origin.window) {
            (LaunchKind::Graph(_), Some(_)) => {
                let (trace, teaches) = (self.trace.clone(), self.sampling.has_budget());
                let id = launch.correlation;
                let new = Replay::new(id, origin.clone(), instance.as_ref(), trace, teaches);
                if let Some(instance) = instance.filter(|instance| instance.is_nested) {
                    self.lingering.add(instance.id, new.clone());
                }
                replay = Some(new);
            }
            (_, Some(_)) => {}
            (_, None) if !origin.is_recorded => {}
            (LaunchKind::Graph(_), None) => {
                missed = Some(Missed::Replay(instance.map(|it| it.contents).unwrap_or_default()))
            }
            (LaunchKind::Transfer, None) => missed = Some(Missed::Transfer),
            (_, None) => missed = Some(Missed::Kernel(self.tally.function(launch.function))),
        }
        let pending =
            Pending { kind: launch.kind, owes_a_kernel, origin, replay, answers: 0, missed };
        self.launches.add(thread, launch.correlation, pending);
        if self.launches.missed.len() >= MISSED_AT_ONCE {
            self.count_missed_launches();
        }
    }

    /// Takes back a launch that failed or was captured.
    pub(super) fn cancel(&mut self, correlation: Correlation) -> Option<Pending> {
        self.launches.cancel(correlation).inspect(|it| self.sampling.cancel(it.kind, correlation))
    }

    pub(super) fn count_missed(&mut self, is_last: bool) {
        self.count_missed_launches();
        self.missed_replays.count(&mut self.tree, &mut self.tally, is_last);
    }

    fn count_missed_launches(&mut self) {
        for (Origin { place, launched, .. }, missed) in self.launches.missed.drain(..) {
            self.tally.make_room(&mut self.tree);
            match missed {
                Missed::Transfer => self.tally.miss(&place.path, None, 1, false),
                Missed::Kernel(name) => self.tally.miss_kernel(&place, name),
                Missed::Replay(contents) => {
                    self.missed_replays.add(&place.path, place.is_inferred, contents, launched);
                    place.mark_unsampled();
                }
            }
        }
        if self.missed_replays.is_full() {
            self.missed_replays.count(&mut self.tree, &mut self.tally, true);
        }
    }

    pub(super) fn graph(&mut self, thread: ThreadId, change: GraphChange) {
        let place = match change {
            GraphChange::NodeAdded { captured, node } => {
                let launch = captured.and_then(|correlation| self.cancel(correlation));
                if launch.as_ref().is_some_and(|launch| launch.owes_a_kernel) {
                    self.graphs.note_kernel(node.graph());
                }
                Some(launch.map_or_else(
                    || self.threads.own_place(&mut self.tree, thread),
                    |launch| launch.origin.place,
                ))
            }
            _ => None,
        };
        self.graphs.change(change, self.threads.opened, place);
    }

    pub(super) fn operation(&mut self, operation: &Operation) {
        let tree = &mut self.tree;
        self.tally.make_room(tree);
        let origin =
            self.launches.origin(tree, operation).or_else(|| self.lingering.place(tree, operation));
        let origin = origin.unwrap_or_else(|| {
            self.tally.counts.unplaced += u64::from(operation.time.is_some());
            let lost = tree.child(&tree.root().clone(), Step::of_kind(RowKind::Lost));
            let mut origin = Origin::unknown(Place::bare(lost));
            origin.window.take_if(|_| operation.node.is_some() && self.sampling.has_had_suspects);
            origin
        });
        self.sampling.operation(&origin, operation);
        if origin.is_recorded
            && let Some(time) = self.tally.operation(&origin, operation, &mut self.launches.untimed)
        {
            self.trace.iter().for_each(|trace| trace.operation(tree, &origin, operation, time));
            self.probes.add(&origin.place, &operation.work, operation.device, time);
            if !matches!(operation.work, Work::Transfer { .. }) {
                self.claim_kernel(&origin.place.path, operation.device, time);
            }
        }
    }
}
