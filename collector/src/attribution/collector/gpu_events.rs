//! Follows GPU work from its launch or capture to its operations.

use super::Collector;
use crate::attribution::fences::Queue;
use crate::attribution::graphs::BodyOrder;
use crate::attribution::launches::graph_launch::Replay;
use crate::attribution::launches::late_work::Candidate;
use crate::attribution::launches::origin::Origin;
use crate::attribution::launches::pending::{Missed, Pending};
use crate::attribution::ranges::call::Place;
use crate::attribution::tree::Step;
use crate::base::time::Nanos;
use crate::event::{
    Correlation, DeviceGraph, GraphChange, Launch, LaunchKind, Operation, ThreadId, Work,
};
use crate::profile::RowKind;

/// Each keeps its calls alive until it is counted, and this many stay in the caches.
const MISSED_AT_ONCE: usize = 256;
/// The timeline's stream for graphs that were launched from the device, which have none.
const DEVICE_GRAPH_STREAM: u32 = u32::MAX;

/// What the source has said that it can and cannot record.
#[derive(Default)]
pub struct Visibility {
    pub lacks_bodies: bool,
    pub has_device_graphs: bool,
    /// Some kernel can launch a graph.
    pub may_launch_graphs: bool,
    /// Some kernel can disable a graph's nodes, so a replay with no record is no loss.
    pub may_disable_nodes: bool,
}

impl Collector {
    /// A launch outside the recorded time is placed too: it may be captured, and replayed inside.
    pub(super) fn launch(&mut self, at: Nanos, thread: ThreadId, launch: Launch) {
        let instance = match launch.kind {
            LaunchKind::Graph(handle) => self.graphs.instance(handle),
            _ => None,
        };
        let nodes = instance.map_or(0, |instance| instance.node_count());
        let is_pending = |id| self.launches.is_pending(id);
        let origin = Origin {
            launched: at,
            thread: self.threads.os_id(thread),
            is_recorded: self.window.is_open() && !self.counting.is_in_stretch,
            window: self.sampling.launch(at, thread, &launch, nodes, is_pending),
            kernel: self.tally.function(launch.function),
            ..Origin::unknown(self.threads.place(&mut self.tree, thread, &launch))
        };
        let (visibility, counts) = (&self.visibility, &mut self.launches.counts);
        let owes_a_kernel = match launch.kind {
            LaunchKind::Graph(_) => instance.is_some_and(|instance| {
                instance.runs_a_kernel() && !instance.is_untimed && !visibility.may_disable_nodes
            }),
            kind => kind != LaunchKind::Transfer,
        };
        if let Some(instance) = instance.filter(|_| origin.is_recorded) {
            let lacks_bodies = visibility.lacks_bodies && instance.body_order().is_some();
            counts.unseen_bodies += u64::from(lacks_bodies);
            counts.unseen_kernel_launchers += u64::from(instance.is_untimed);
            if lacks_bodies || instance.is_untimed {
                origin.place.mark_partial();
            }
        }

        let queue = Queue::new(launch.context, launch.stream, thread);
        let (mut replay, mut missed, mut has_late_work) = (None, None, false);
        match (launch.kind, origin.window) {
            (LaunchKind::Graph(_), Some(_)) => {
                let (trace, teaches) = (self.trace.clone(), self.sampling.has_budget());
                let new = Replay::new(launch.correlation, origin.clone(), instance, trace, teaches);
                // A graph that is launched from the device starts after its launcher has.
                let order = if visibility.has_device_graphs && visibility.may_launch_graphs {
                    Some(BodyOrder { follows_a_kernel: true, precedes_a_kernel: false })
                } else {
                    instance.and_then(|instance| instance.body_order())
                };
                if let Some((instance, order)) = instance.zip(order) {
                    let fence = self.fences.after(queue, at);
                    self.late_work
                        .add(instance.id, Candidate { replay: new.clone(), order, queue, fence });
                    has_late_work = true;
                }
                replay = Some(new);
            }
            (_, Some(_)) => {}
            (_, None) if !origin.is_recorded => {}
            (LaunchKind::Graph(_), None) => {
                missed =
                    Some(Missed::Replay(instance.map(|it| it.contents.clone()).unwrap_or_default()))
            }
            (LaunchKind::Transfer, None) => missed = Some(Missed::Transfer),
            (_, None) => {
                missed = Some(Missed::Kernel(origin.kernel.unwrap_or_else(|| self.tally.other())))
            }
        }
        let is_fence = origin.window.is_some() && !has_late_work;
        let follower = if is_fence { self.fences.follow(queue, at) } else { None };
        let pending = Pending {
            kind: launch.kind,
            owes_a_kernel,
            origin,
            replay,
            answers: 0,
            missed,
            follower,
        };
        self.launches.add(thread, launch.correlation, pending);
        if self.launches.missed.len() >= MISSED_AT_ONCE {
            self.count_missed_launches();
        }
    }

    /// Takes back a launch that failed or was captured.
    pub(super) fn cancel(&mut self, correlation: Correlation) -> Option<Pending> {
        let pending = self.launches.cancel(correlation)?;
        self.sampling.cancel(pending.kind, correlation);
        if let LaunchKind::Graph(handle) = pending.kind
            && let Some(instance) = self.graphs.instance(handle)
        {
            self.late_work.cancel(instance.id, correlation);
        }
        Some(pending)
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
        match change {
            GraphChange::NodeAdded { captured, node } => {
                let launch = captured.and_then(|correlation| self.cancel(correlation));
                let kernel =
                    launch.as_ref().filter(|it| it.owes_a_kernel).map(|it| it.origin.kernel);
                let place = match launch {
                    Some(launch) => launch.origin.place,
                    None => self.threads.own_place(&mut self.tree, thread),
                };
                place.mark_building();
                self.graphs.add_node(node, &place, kernel);
            }
            GraphChange::Edited => self.threads.own_place(&mut self.tree, thread).mark_building(),
            _ => {
                _ = self
                    .graphs
                    .change(thread, change, self.threads.opened, |key| self.tally.function(key))
            }
        }
    }

    pub(super) fn operation(&mut self, operation: &Operation) {
        let tree = &mut self.tree;
        let origin = self
            .launches
            .origin(tree, operation)
            .or_else(|| self.late_work.origin(tree, operation));
        match operation.node {
            Some(node) if origin.is_none() && self.late_work.hold(node.graph(), operation) => {
                if self.late_work.is_full() {
                    self.place_late_work(true);
                }
            }
            _ => self.add_operation(origin, operation),
        }
    }

    pub(super) fn device_graph(
        &mut self,
        DeviceGraph { graph, launcher, device, time }: DeviceGraph,
    ) {
        let operation = Operation {
            correlation: Correlation(0),
            device,
            stream: DEVICE_GRAPH_STREAM,
            time,
            work: Work::Graph,
            node: None,
            source_node: None,
        };
        let replayed = self.late_work.host_launched(graph, launcher);
        if !self.late_work.hold(replayed, &operation) {
            self.add_operation(None, &operation);
        } else if self.late_work.is_full() {
            self.place_late_work(true);
        }
    }

    /// Work whose replay may yet become known waits on, unless it `must` go.
    pub(super) fn place_late_work(&mut self, must: bool) {
        let is_pending = |id| self.launches.is_pending(id);
        for (held, origin) in self.late_work.place(&mut self.tree, is_pending, must) {
            self.add_operation(origin, &held.operation());
        }
    }

    fn add_operation(&mut self, origin: Option<Origin>, operation: &Operation) {
        self.tally.make_room(&mut self.tree);
        let origin = origin.unwrap_or_else(|| {
            self.tally.counts.unplaced += u64::from(operation.time.is_some());
            let lost = self.tree.child(&self.tree.root().clone(), Step::of_kind(RowKind::Lost));
            let mut origin = Origin::unknown(Place::bare(lost));
            origin.window.take_if(|_| operation.node.is_some() && self.sampling.has_had_suspects);
            origin
        });
        // After a module is unloaded, some CUPTI versions give a record an earlier kernel's name.
        let launched = origin.kernel.map(|id| self.tally.name(id));
        match (operation.work, launched) {
            (Work::Kernel { name, .. }, Some(launched)) if name != launched => {
                let launched = launched.to_owned();
                self.add_named(&origin, &operation.with_name(&launched));
            }
            _ => self.add_named(&origin, operation),
        }
    }

    fn add_named(&mut self, origin: &Origin, operation: &Operation) {
        self.sampling.operation(origin, operation);
        let device = operation.device;
        let time = operation.time.filter(|time| time.start <= time.end && origin.window.is_some());
        let charged = match operation.work {
            Work::Kernel { .. } => {
                time.map(|time| self.streams.charge(device, operation.stream, time))
            }
            _ => time,
        };
        let launched = self.gpu_time(origin.launched);
        if let Some((migrations, time)) = self.migrations.as_mut().zip(charged) {
            migrations.operation(
                device,
                launched,
                time,
                origin.is_recorded.then(|| origin.place.path.clone()),
            );
        }
        if origin.is_recorded
            && self.tally.operation(origin, operation, charged, &mut self.launches.untimed)
            && let Some((time, charged)) = time.zip(charged)
        {
            if let Some(trace) = &self.trace {
                trace.operation(
                    &self.tree,
                    &origin.place.path,
                    origin.for_timeline(),
                    operation,
                    time,
                );
            }
            self.probes.add(&origin.place, &operation.work, device, time);
            if !matches!(operation.work, Work::Transfer { .. }) {
                self.claim_kernel(&origin.place.path, device, charged);
            }
        }
    }
}
