//! The collector, which hands each event to the parts that it concerns.

mod counter_selection;
mod gpu_events;
mod hardware;
mod managed;
mod snapshot;

use super::benchmark::Probes;
use super::budget::switching::Sampling;
use super::budget::unsampled_graphs::MissedReplays;
use super::fences::{Fences, Queue};
use super::graphs::Graphs;
use super::launches::late_work::LateWork;
use super::launches::pending::Launches;
use super::migrations::Migrations;
use super::naming::Naming;
use super::overlap::Streams;
use super::ranges::stack::Closed;
use super::ranges::threads::Threads;
use super::recording_period::Window;
use super::tally::Tally;
use super::timeline_writer::Trace;
use super::tree::Tree;
use crate::base::time::Nanos;
use crate::budget::Feedback;
use crate::environment::python::{BENCHMARK_DOMAIN, TORCH_DOMAIN};
use crate::event::{Action, Annotation, DeviceCall, Event, ThreadId, Timing};
use crate::files::timeline::Chunk;
use crate::settings::Settings;
use counter_selection::Counting;
use gpu_events::Visibility;
use hardware::Monitor;

/// Keeps running totals of one process's events.
pub struct Collector {
    naming: Naming,
    window: Window,
    tree: Tree,
    threads: Threads,
    graphs: Graphs,
    launches: Launches,
    late_work: LateWork,
    fences: Fences,
    streams: Streams,
    /// Only once the program uses managed memory.
    migrations: Option<Migrations>,
    visibility: Visibility,
    tally: Tally,
    sampling: Sampling,
    missed_replays: MissedReplays,
    monitor: Monitor,
    probes: Probes,
    counting: Counting,
    trace: Option<Trace>,
    /// The count when the program began to end. Later launches were not skipped by request.
    skipped_at_end: Option<u64>,
}

impl Collector {
    /// `start` is when the process started.
    pub fn new(settings: &Settings, start: Nanos) -> Self {
        let window = Window::new(settings, start);
        let trace = settings.timeline.then(Trace::default);
        Self {
            naming: Naming::new(settings),
            tree: Tree::new(),
            threads: Threads::new(settings.inherit, window.is_open(), trace.clone()),
            trace,
            window,
            graphs: Graphs::default(),
            launches: Launches::default(),
            late_work: LateWork::default(),
            fences: Fences::default(),
            streams: Streams::default(),
            migrations: None,
            visibility: Visibility::default(),
            tally: Tally::new(settings),
            sampling: Sampling::new(settings),
            missed_replays: MissedReplays::default(),
            monitor: Monitor::default(),
            probes: Probes::default(),
            counting: Counting::new(settings),
            skipped_at_end: None,
        }
    }

    #[inline]
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Domain { id, name } => {
                self.naming.add_domain(id, name);
                if name == BENCHMARK_DOMAIN {
                    self.probes.domain = Some(id);
                }
                if name == TORCH_DOMAIN {
                    self.sampling.name_torch_domain(id);
                } else {
                    self.tree.name_domain(id, name);
                }
            }
            Event::Host { at, thread, action } => self.host(at, thread, action),
            Event::Operation(operation) => self.operation(&operation),
            Event::DeviceGraph(graph) => self.device_graph(graph),
            Event::Migration(migration) => self.migration(migration),
            Event::Settled { before, now, gpu_floor } => self.settle(before, now, gpu_floor),
            Event::Reached(time) => {
                self.settle(Nanos(0), Nanos(0), time);
                self.late_work.release_until(time, |id| self.launches.is_pending(id));
            }
            Event::Hardware(signal) => self.hardware(signal),
            Event::Counted(counted) => self.counted(counted),
            Event::Answered(correlation) => self.launches.close(correlation),
            Event::WallOffset(ns) => {
                self.sampling.meter.wall_offset_ns = ns;
                self.trace.iter().chain(&self.monitor.journal).for_each(|it| it.wall_offset(ns));
            }
            Event::Switched => {
                self.sampling.reach_switch().into_iter().for_each(|id| self.launches.distrust(id))
            }
            Event::Abandoned => self.launches.abandon_replays(),
            Event::Ending { at } => {
                self.advance(at);
                self.monitor.has_ended_open |= self.window.is_open();
                self.window.end();
                self.follow_window(at);
                self.skipped_at_end.get_or_insert(self.launches.counts.skipped_launches);
            }
        }
    }

    fn settle(&mut self, before: Nanos, now: Nanos, gpu_floor: u64) {
        self.launches.settle(before);
        self.place_late_work(false);
        self.late_work.settle(before, now, |graph| self.graphs.has_instance(graph));
        self.fences.tidy();
        let gpu_floor = gpu_floor.min(self.late_work.first_held());
        self.streams.forget_before(gpu_floor);
        self.tally.gpu_floor = gpu_floor;
        let known = self.gpu_time(before).max(gpu_floor).min(self.late_work.first_held());
        self.place_migrations(known);
        if let Some(migrations) = &mut self.migrations {
            migrations.forget(known);
        }
        self.count_missed(false);
        self.know_kernels(before, gpu_floor);
    }

    #[inline]
    fn advance(&mut self, now: Nanos) {
        while let Some(at) = self.window.advance(now) {
            self.follow_window(at);
        }
    }

    fn follow_window(&mut self, at: Nanos) {
        if self.threads.is_recording() != self.window.is_open() {
            self.claim_open_ranges(at);
            self.threads.set_recording(self.window.is_open(), at);
            self.note_open_range(at);
        }
    }

    #[inline]
    fn host(&mut self, at: Nanos, thread: ThreadId, action: Action) {
        self.advance(at);
        let Self { naming, tree, threads, .. } = self;
        match action {
            Action::Push(range) if naming.keeps(range.domain) => {
                self.sampling.count_push(range.domain);
                threads.push(
                    tree,
                    thread,
                    at,
                    Annotation { name: &naming.rename(range.name), ..range },
                );
                if self.counting.is_choosing() {
                    self.choose_call(range);
                }
                self.note_open_range(at);
            }
            Action::Pop(domain) if naming.keeps(domain) => {
                let closed = threads.pop(thread, at, domain);
                self.range_ended(closed, at);
            }
            Action::Start(id, range) => {
                let renamed = Annotation { name: &naming.rename(range.name), ..range };
                threads.start(tree, thread, at, id, naming.keeps(range.domain).then_some(renamed));
                if self.counting.is_choosing() {
                    self.choose_call(range);
                }
                self.note_open_range(at);
            }
            Action::End(id) => {
                let closed = threads.end(at, id);
                self.range_ended(closed, at);
            }
            Action::Mark(mark) if naming.keeps(mark.domain) && self.window.is_open() => {
                self.mark(at, thread, mark)
            }
            Action::Api { name, duration_ns } if self.window.is_open() => {
                self.tally.api(&threads.path(tree, thread), name, duration_ns);
            }
            Action::Push(_) | Action::Pop(_) | Action::Mark(_) | Action::Api { .. } => {}
            Action::Gauge { name, value } => self.gauge(at, thread, name, value),
            Action::Launch(launch) => self.launch(at, thread, launch),
            Action::LaunchFailed(correlation) => {
                let was_counted =
                    self.cancel(correlation).is_some_and(|launch| launch.origin.is_recorded);
                self.launches.counts.failed_launches += u64::from(was_counted);
            }
            Action::Graph(change) => self.graph(thread, change),
            Action::Prefetch(request) => self.prefetch(at, thread, request),
            Action::Waited(wait) => {
                let queue = Queue::new(wait.context, wait.stream, thread);
                let began = Nanos(at.0.saturating_sub(wait.duration_ns));
                self.fences.waited(queue, wait.is_for_context, began, at, self.gpu_time(at));
            }
            Action::CallsFromDevice { kernel, call } => {
                self.visibility.may_launch_graphs |= call == DeviceCall::LaunchGraph;
                self.visibility.may_disable_nodes |= call == DeviceCall::DisableNode;
                self.tally.note_device_call(kernel, call);
            }
            Action::Function { key, name } => self.tally.name_function(key, name),
            Action::Timing(Timing::Paused(is_paused)) => {
                self.window.pause(is_paused, at);
                self.follow_window(at);
            }
            Action::Timing(Timing::Counting(is_on)) => self.counting.is_in_stretch = is_on,
            Action::Timing(Timing::DeviceGraphs) => self.visibility.has_device_graphs = true,
            Action::Timing(Timing::NoBodies) => self.visibility.lacks_bodies = true,
            Action::Timing(Timing::Migrations) => self.begin_migrations(at),
            Action::Timing(timing) => {
                self.sampling.change(timing);
                threads.is_in_gap = !self.sampling.is_timing() && self.sampling.has_budget();
            }
            Action::Profiler(is_start) => {
                self.window.profiler_call(is_start, at);
                self.follow_window(at);
            }
            Action::Gap(stacks) => {
                let kept: Vec<_> =
                    stacks.iter().filter(|stack| naming.keeps(stack.domain)).copied().collect();
                threads.bridge_gap(tree, thread, at, &kept);
            }
            Action::Began { os_id, name } => threads.begin(thread, os_id, name),
            Action::Named { os_id, name } => threads.name(os_id, name),
            Action::Exited => threads.exit(thread, at),
        }
    }

    #[inline]
    fn range_ended(&mut self, closed: Option<Closed>, at: Nanos) {
        let Some(Closed { home, opened }) = closed else { return };
        self.claim_closed(&home, opened, at);
        self.note_open_range(at);
        if self.window.is_skipping() {
            let step = home.step();
            self.window.range_ended(
                self.tree.domain(step.domain),
                &String::from_utf8_lossy(step.name),
                at,
            );
            self.follow_window(at);
        }
    }

    fn mark(&mut self, at: Nanos, thread: ThreadId, mark: Annotation) {
        self.tally.make_room(&mut self.tree);
        let path = self.threads.path(&mut self.tree, thread);
        let renamed = self.naming.rename(mark.name);
        let name = String::from_utf8_lossy(&renamed);
        let domain = self.tree.domain(mark.domain);
        self.tally.mark(&path, domain, &name, mark.payload);
        self.trace
            .iter()
            .for_each(|trace| trace.mark(self.threads.os_id(thread), at, domain, &name));
    }

    /// What a [`crate::budget::Planner`] decides by.
    pub fn feedback(&self) -> Feedback {
        self.sampling.feedback()
    }

    /// What has been added to the timeline since this was last called.
    pub fn take_timeline(&mut self) -> Vec<Chunk> {
        self.trace.as_ref().map(Trace::take_chunks).unwrap_or_default()
    }
}
