//! Follows GPU work from its launch or capture to its operations.

use super::Collector;
use crate::attribution::fences::Queue;
use crate::attribution::graphs::{BodyOrder, NodeLaunch};
use crate::attribution::idle::StepEnd;
use crate::attribution::launches::graph_launch::GraphLaunch;
use crate::attribution::launches::late_work::Candidate;
use crate::attribution::launches::origin::Origin;
use crate::attribution::launches::pending::{PendingLaunch, Unsampled};
use crate::attribution::ranges::call::RangeContext;
use crate::attribution::tree::Step;
use crate::base::time::Nanos;
use crate::event::source::Source;
use crate::event::{
    Correlation, DeviceGraph, GraphChange, Launch, LaunchKind, Operation, ThreadId, Work,
};
use crate::profile::RowKind;

/// Each keeps its calls alive until it is counted, and this many stay in the caches.
const UNSAMPLED_AT_ONCE: usize = 256;
/// The timeline's stream for graphs that were launched from the device, which have none.
const DEVICE_GRAPH_STREAM: u32 = u32::MAX;

/// What the source has said that it can and cannot record.
#[derive(Default)]
pub struct Visibility {
    pub lacks_bodies: bool,
    pub has_device_graphs: bool,
    /// Some kernel can launch a graph.
    pub may_launch_graphs: bool,
    /// Some kernel can disable a graph's nodes, so a graph launch with no record is no loss.
    pub may_disable_nodes: bool,
}

impl Collector {
    /// A launch outside the recorded time is placed too: it may be captured, and its graph launched
    /// inside.
    pub(super) fn launch(&mut self, at: Nanos, thread: ThreadId, launch: Launch) {
        let instance = match launch.kind {
            LaunchKind::Graph(handle) => self.graphs.instance(handle),
            _ => None,
        };
        let nodes = instance.map_or(0, |instance| instance.node_count());
        let (window, interval_ns) = self.switching.launch(at, thread, &launch, nodes);
        let (source, functions) = self.threads.take_code(thread);
        let mut ranges = self.threads.context(&mut self.tree, thread, &launch);
        if functions != 0 {
            ranges.path = self.tally.code.path_of(&mut self.tree, ranges.path, functions);
        }
        self.switching.count_stack_read(source != Source::default() || functions != 0);
        let origin = Origin {
            source,
            launched: at,
            thread: self.threads.os_id(thread),
            is_recorded: self.period.is_open() && !self.counter_selection.is_in_counted_range,
            leader: self.threads.whereabouts(thread).0,
            window,
            shape: launch.shape,
            interval_ns,
            kernel: self.tally.function(launch.function),
            ..Origin::unknown(ranges)
        };
        let (visibility, counts) = (&self.visibility, &mut self.launches.counts);
        let expects_record = match launch.kind {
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
                origin.ranges.mark_partial();
            }
        }

        if let (LaunchKind::Graph(handle), true) = (launch.kind, origin.is_recorded) {
            let time = self.gpu_time(at);
            self.idle.host_end(time, StepEnd::Graph(handle));
        }

        let queue = Queue::new(launch.context, launch.stream, thread);
        let (mut graph_launch, mut unsampled, mut has_late_work) = (None, None, false);
        match (launch.kind, origin.window) {
            (LaunchKind::Graph(_), Some(_)) => {
                let (timeline, records_contents) =
                    (self.timeline.clone(), self.switching.has_budget());
                let new = GraphLaunch::new(
                    launch.correlation,
                    origin.clone(),
                    instance,
                    timeline,
                    records_contents,
                );
                // A graph that is launched from the device starts after its launcher has.
                let order = if visibility.has_device_graphs && visibility.may_launch_graphs {
                    Some(BodyOrder { follows_a_kernel: true, precedes_a_kernel: false })
                } else {
                    instance.and_then(|instance| instance.body_order())
                };
                if let Some((instance, order)) = instance.zip(order) {
                    let fence = self.fences.after(queue, at);
                    self.late_work.add(
                        instance.id,
                        Candidate { graph_launch: new.clone(), order, queue, fence },
                    );
                    has_late_work = true;
                }
                graph_launch = Some(new);
            }
            (_, Some(_)) => {}
            (_, None) if !origin.is_recorded => {}
            (LaunchKind::Graph(_), None) => {
                unsampled = Some(Unsampled::GraphLaunch(
                    instance.map(|it| it.contents.clone()).unwrap_or_default(),
                ))
            }
            (LaunchKind::Transfer, None) => unsampled = Some(Unsampled::Transfer),
            (_, None) => {
                unsampled =
                    Some(Unsampled::Kernel(origin.kernel.unwrap_or_else(|| self.tally.other())))
            }
        }
        if launch.kind == LaunchKind::Kernel && origin.window.is_none() {
            self.add_launch_to_unit(&origin);
        }
        if unsampled.is_some() {
            self.tally.last_unsampled = self.gpu_time(at);
        }
        let is_fence = origin.window.is_some() && !has_late_work;
        let follower = if is_fence { self.fences.follow(queue, at) } else { None };
        let pending = PendingLaunch {
            kind: launch.kind,
            expects_record,
            origin,
            graph_launch,
            records_seen: 0,
            unsampled,
            follower,
        };
        self.launches.add(thread, launch.correlation, pending);
        if self.launches.unsampled.len() >= UNSAMPLED_AT_ONCE {
            self.count_unsampled_launches();
        }
    }

    /// Takes back a launch that failed or was captured.
    pub(super) fn cancel(&mut self, correlation: Correlation) -> Option<PendingLaunch> {
        let pending = self.launches.cancel(correlation)?;
        if let LaunchKind::Graph(handle) = pending.kind
            && let Some(instance) = self.graphs.instance(handle)
        {
            self.late_work.cancel(instance.id, correlation);
        }
        Some(pending)
    }

    pub(super) fn count_unsampled(&mut self, is_last: bool) {
        self.count_unsampled_launches();
        self.repeats.count(&mut self.tally, is_last);
        self.unsampled_graphs.count(&mut self.tree, &mut self.tally, is_last);
    }

    fn count_unsampled_launches(&mut self) {
        for (origin, unsampled) in self.launches.unsampled.drain(..) {
            self.tally.make_room(&mut self.tree);
            let Origin { ref ranges, shape, .. } = origin;
            match unsampled {
                Unsampled::Transfer => {
                    self.tally.add_unsampled(&ranges.path, None, shape, 1, false)
                }
                Unsampled::Kernel(name) => self.tally.add_unsampled_kernel(ranges, name, shape),
                Unsampled::GraphLaunch(contents) => {
                    self.unsampled_graphs.add(&origin, contents);
                    ranges.mark_unsampled();
                }
            }
        }
        if self.unsampled_graphs.is_full() {
            self.unsampled_graphs.count(&mut self.tree, &mut self.tally, true);
        }
    }

    pub(super) fn graph(&mut self, thread: ThreadId, change: GraphChange) {
        match change {
            GraphChange::NodeAdded { captured, node } => {
                let launch = captured.and_then(|correlation| self.cancel(correlation));
                let kernel = launch
                    .as_ref()
                    .filter(|it| it.expects_record)
                    .map(|it| NodeLaunch { kernel: it.origin.kernel, lines: it.origin.source });
                let ranges = match launch {
                    Some(launch) => launch.origin.ranges,
                    None => self.threads.own_context(&mut self.tree, thread),
                };
                ranges.mark_building();
                self.graphs.add_node(node, &ranges, kernel);
            }
            GraphChange::Edited => self.threads.own_context(&mut self.tree, thread).mark_building(),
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
        let launched = self.late_work.host_launched(graph, launcher);
        if !self.late_work.hold(launched, &operation) {
            self.add_operation(None, &operation);
        } else if self.late_work.is_full() {
            self.place_late_work(true);
        }
    }

    /// Work whose graph launch may yet become known waits on, unless it `must` go.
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
            Origin::unknown(RangeContext::bare(lost))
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
        self.switching.operation(origin, operation);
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
                origin.is_recorded.then(|| origin.ranges.path.clone()),
            );
        }
        let tally = || self.tally.operation(origin, operation, charged, &mut self.launches.lost);
        let tallied = origin.is_recorded.then(tally).flatten();
        let Some((time, charged)) = time.zip(charged) else { return };
        self.note_operation(origin, operation, [time, charged], tallied);
        if tallied.is_some() {
            if let Some(timeline) = &self.timeline {
                timeline.operation(
                    &self.tree,
                    &origin.ranges.path,
                    origin.for_timeline(),
                    operation,
                    time,
                );
            }
            self.benchmark.add(&origin.ranges, &operation.work, device, time);
            if !matches!(operation.work, Work::Transfer { .. }) {
                self.claim_kernel(&origin.ranges.path, device, charged);
            }
        }
    }
}
