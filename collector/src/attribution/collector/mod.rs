//! The collector, which hands each event to the parts that it concerns.

mod counter_selection;
mod gpu_events;
mod hardware;
mod idle;
mod managed;
mod snapshot;
mod units;
mod xla;

use super::benchmark::BenchmarkWork;
use super::budget::repeats::Repeats;
use super::budget::switching::Switching;
use super::budget::unsampled_graphs::UnsampledGraphs;
use super::budget::wanted;
use super::fences::{Fences, Queue};
use super::graphs::Graphs;
use super::idle::{GapPart, Idle};
use super::launches::late_work::LateWork;
use super::launches::pending::Launches;
use super::migrations::Migrations;
use super::naming::Naming;
use super::overlap::Streams;
use super::ranges::open_range::Closed;
use super::ranges::threads::Threads;
use super::recording_period::RecordingPeriod;
use super::tally::Tally;
use super::timeline_writer::TimelineLog;
use super::tree::Tree;
use super::xla::{DOMAIN as XLA_DOMAIN, Xla};
use crate::base::time::Nanos;
use crate::budget::{Feedback, Units, Wanted};
use crate::environment::python::{BENCHMARK_DOMAIN, TORCH_DOMAIN};
use crate::event::source::{Code, Source};
use crate::event::{Action, Annotation, DeviceCall, DomainId, Event, ThreadId, Timing};
use crate::files::timeline::Chunk;
use crate::settings::Settings;
use counter_selection::CounterSelection;
use gpu_events::Visibility;
use hardware::HardwareState;
use units::OpenUnit;

/// By its time on the GPU's clock, an operation may start this long before its launch.
const CLOCK_MARGIN_NS: u64 = 1_000_000;

/// Keeps running totals of one process's events.
pub struct Collector {
    naming: Naming,
    xla: Xla,
    period: RecordingPeriod,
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
    idle: Idle,
    switching: Switching,
    unsampled_graphs: UnsampledGraphs,
    unit: Option<OpenUnit>,
    repeats: Repeats,
    /// What the next window should time, and the count of kernels at which to look for that again.
    wanted: Wanted,
    next_search: u64,
    hardware: HardwareState,
    benchmark: BenchmarkWork,
    counter_selection: CounterSelection,
    timeline: Option<TimelineLog>,
    /// The count when the program began to end. Later launches were not skipped by request.
    skipped_at_end: Option<u64>,
}

impl Collector {
    /// `start` is when the process started.
    pub fn new(settings: &Settings, start: Nanos) -> Self {
        let period = RecordingPeriod::new(settings, start);
        let timeline = settings.timeline.then(TimelineLog::default);
        let tree = Tree::new();
        let mut collector = Self {
            naming: Naming::new(settings),
            xla: Xla::default(),
            idle: Idle::new(settings, tree.root().clone(), timeline.clone()),
            tree,
            threads: Threads::new(settings.inherit, period.is_open(), timeline.clone()),
            timeline,
            period,
            graphs: Graphs::default(),
            launches: Launches::default(),
            late_work: LateWork::default(),
            fences: Fences::default(),
            streams: Streams::default(),
            migrations: None,
            visibility: Visibility::default(),
            tally: Tally::new(settings),
            switching: Switching::new(settings),
            unsampled_graphs: UnsampledGraphs::default(),
            unit: None,
            repeats: Repeats::default(),
            wanted: Wanted::default(),
            next_search: 0,
            hardware: HardwareState::default(),
            benchmark: BenchmarkWork::default(),
            counter_selection: CounterSelection::new(settings),
            skipped_at_end: None,
        };
        collector.note_unseen(start);
        collector
    }

    #[inline]
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Domain { id, name } => {
                self.naming.add_domain(id, name);
                if name == BENCHMARK_DOMAIN {
                    self.benchmark.domain = Some(id);
                }
                if name == XLA_DOMAIN && self.naming.tidies() && self.naming.keeps(id) {
                    self.xla.domain = Some(id);
                }
                if name == TORCH_DOMAIN {
                    self.switching.name_torch_domain(id);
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
            Event::Hardware(event) => self.hardware(event),
            Event::Counted(counted) => self.counted(counted),
            Event::Answered(correlation) => self.launches.close(correlation),
            Event::WallOffset(ns) => {
                self.switching.meter.wall_offset_ns = ns;
                for it in self.timeline.iter().chain(&self.hardware.samples_log) {
                    it.wall_offset(ns);
                }
            }
            Event::Abandoned => self.launches.abandon_graph_launches(),
            Event::Ending { at } => {
                self.advance(at);
                self.hardware.has_ended_open |= self.period.is_open();
                self.skipped_at_end.get_or_insert(self.launches.counts.skipped_launches);
                self.period.end();
                self.follow_period(at);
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
        let started = self.gpu_time(before).saturating_sub(CLOCK_MARGIN_NS).max(gpu_floor);
        self.idle.settle(started.min(known), &mut self.tally);
        self.count_unsampled(false);
        self.know_kernels(before, gpu_floor);
    }

    #[inline]
    fn advance(&mut self, now: Nanos) {
        while let Some(at) = self.period.advance(now) {
            self.follow_period(at);
        }
    }

    fn follow_period(&mut self, at: Nanos) {
        if self.threads.is_recording() != self.period.is_open() {
            self.claim_open_ranges(at);
            self.threads.set_recording(self.period.is_open(), at);
            self.note_unseen(at);
            self.note_open_range(at);
        }
    }

    #[inline]
    fn host(&mut self, at: Nanos, thread: ThreadId, action: Action) {
        self.advance(at);
        if self.xla.domain.is_some_and(|domain| self.follow_xla(at, thread, &action, domain)) {
            return;
        }
        if self.unit.is_some() {
            self.check_unit(thread, &action);
        }
        let Self { naming, tree, threads, .. } = self;
        match action {
            Action::Push(range) if naming.keeps(range.domain) => {
                self.push(at, thread, range, range.domain)
            }
            Action::Pop(domain) if naming.keeps(domain) => self.pop(at, thread, domain),
            Action::Running { inherited, held } => {
                threads.set_running(thread, inherited, held);
                self.note_path(at, thread);
            }
            Action::Code(Code::Line { key, file, number, function }) => {
                self.tally.code.add_line(key, file, number, function)
            }
            Action::Code(Code::Functions { key, names }) => {
                self.tally.code.add_functions(key, names)
            }
            Action::Code(Code::Launching { source, functions }) => {
                threads.set_code(thread, source, functions)
            }
            Action::Start(id, range) => {
                let renamed = Annotation { name: &naming.rename(range.name), ..range };
                threads.start(tree, thread, at, id, naming.keeps(range.domain).then_some(renamed));
                if self.counter_selection.is_choosing() {
                    self.choose_call(range);
                }
                self.add_range_to_unit(thread);
                self.note_open_range(at);
                self.note_path(at, thread);
            }
            Action::End(id) => {
                let (starter, closed) = (threads.starter(id), threads.end(at, id));
                self.note_path(at, starter.unwrap_or(thread));
                self.range_ended(closed, at);
            }
            Action::Mark(mark) if naming.keeps(mark.domain) && self.period.is_open() => {
                self.mark(at, thread, mark)
            }
            Action::Api { name, duration_ns } if self.period.is_open() => {
                self.tally.api(&threads.path(tree, thread), name, duration_ns);
            }
            Action::Push(_) | Action::Pop(_) | Action::Mark(_) | Action::Api { .. } => {}
            Action::Gauge { name, value } => self.gauge(at, thread, name, value),
            Action::Launch(launch) => self.launch(at, thread, launch),
            Action::DetachedLaunch(launch) => {
                self.launch(at, thread, launch);
                self.launches.close(launch.correlation);
            }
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
            Action::Spent(spent) => self.spent(at, thread, spent),
            Action::CallsFromDevice { kernel, call } => {
                self.visibility.may_launch_graphs |= call == DeviceCall::LaunchGraph;
                self.visibility.may_disable_nodes |= call == DeviceCall::DisableNode;
                self.tally.note_device_call(kernel, call);
            }
            Action::Function { key, name } => self.tally.name_function(key, name),
            Action::Timing(Timing::Paused(is_paused)) => {
                self.period.pause(is_paused, at);
                self.follow_period(at);
            }
            Action::Timing(Timing::Counting(is_on)) => {
                self.counter_selection.is_in_counted_range = is_on;
                self.note_unseen(at);
            }
            Action::Timing(Timing::Unit(edge)) => self.unit(at, thread, edge),
            Action::Timing(Timing::DeviceGraphs) => self.visibility.has_device_graphs = true,
            Action::Timing(Timing::NoBodies) => self.visibility.lacks_bodies = true,
            Action::Timing(Timing::Migrations) => self.begin_migrations(at),
            Action::Timing(timing) => {
                if let Timing::Waited(ns) = timing {
                    self.stalled(at, thread, ns);
                }
                self.switch(timing);
                self.note_unseen(at);
            }
            Action::Profiler(is_start) => {
                self.period.profiler_call(is_start, at);
                self.follow_period(at);
            }
            Action::Gap(stacks) => {
                let is_kept = |domain| naming.keeps(domain) && self.xla.domain != Some(domain);
                let kept: Vec<_> = stacks.iter().filter(|it| is_kept(it.domain)).copied().collect();
                threads.bridge_gap(tree, thread, at, &kept);
                // The last lines may be those of a launch that was dropped.
                threads.set_code(thread, Source::default(), self.tally.code.functions_after_gap());
                self.note_path(at, thread);
            }
            Action::Began { os_id, name } => threads.begin(thread, os_id, name),
            Action::Named { os_id, name } => threads.name(os_id, name),
            Action::Exited => {
                threads.exit(thread, at);
                let time = self.gpu_time(at);
                self.idle.history.exit(thread, time);
            }
        }
    }

    #[inline]
    fn push(&mut self, at: Nanos, thread: ThreadId, range: Annotation, popped_in: DomainId) {
        self.switching.count_push(range.domain);
        if self.switching.has_budget() && popped_in == DomainId::default() {
            self.switching.census.add_push(self.threads.depth(thread, popped_in));
        }
        let renamed = Annotation { name: &self.naming.rename(range.name), ..range };
        self.threads.push(&mut self.tree, thread, at, renamed, popped_in);
        self.add_range_to_unit(thread);
        if self.counter_selection.is_choosing() {
            self.choose_call(range);
        }
        self.note_open_range(at);
        self.note_path(at, thread);
    }

    #[inline]
    fn pop(&mut self, at: Nanos, thread: ThreadId, domain: DomainId) {
        let closed = self.threads.pop(thread, at, domain);
        if let Some(closed) = closed.as_ref().filter(|_| self.switching.is_torch(domain)) {
            self.add_call_to_unit(at, thread, closed);
            if closed.opened_in.step().name == b"backward" {
                for helpers in self.threads.finish_helpers(thread, domain, at) {
                    self.add_call_to_unit(at, thread, &helpers);
                }
            }
        }
        self.note_path(at, thread);
        self.range_ended(closed, at);
    }

    fn switch(&mut self, timing: Timing) {
        if matches!(timing, Timing::On) && self.switching.has_budget() {
            let weight = self.switching.weight(0.5);
            for path in self.tree.all() {
                path.totals().sampled.values_mut().for_each(|it| it.close_window(weight));
            }
        }
        self.switching.change(timing);
        self.tally.strata.last_window = self.switching.window;
        let is_recorded = self.switching.has_budget() || self.switching.has_guest;
        self.threads.is_in_gap = !self.switching.is_timing() && is_recorded;
    }

    #[inline]
    fn range_ended(&mut self, closed: Option<Closed>, at: Nanos) {
        let Some(closed) = closed else { return };
        self.note_step_end(at, &closed);
        let Closed { opened_in, opened, .. } = closed;
        self.claim_closed(&opened_in, opened, at);
        self.note_open_range(at);
        if self.period.is_skipping() {
            let step = opened_in.step();
            self.period.range_ended(
                self.tree.domain(step.domain),
                &String::from_utf8_lossy(step.name),
                at,
            );
            self.follow_period(at);
        }
    }

    fn mark(&mut self, at: Nanos, thread: ThreadId, mark: Annotation) {
        self.tally.make_room(&mut self.tree);
        let path = self.threads.path(&mut self.tree, thread);
        let renamed = self.naming.rename(mark.name);
        let name = String::from_utf8_lossy(&renamed);
        let domain = self.tree.domain(mark.domain);
        self.tally.mark(&path, domain, &name, mark.payload);
        if let Some(timeline) = &self.timeline {
            timeline.mark(self.threads.os_id(thread), at, domain, &name);
        }
    }

    /// What a [`crate::budget::Planner`] decides by.
    pub fn feedback(&mut self) -> Feedback {
        // The search takes a step for each stratum, so it waits for as many new kernels.
        let (kernels, is_in_gap) = (self.tally.counts.all_kernels(), self.threads.is_in_gap);
        let has_unknown_graphs = self.unsampled_graphs.unknown_shapes().next().is_some();
        if is_in_gap && (kernels >= self.next_search || has_unknown_graphs) {
            self.next_search = kernels + self.tally.strata.len() as u64;
            let (window, kernel_ns) = (self.switching.window, self.tally.mean_kernel_ns());
            self.wanted =
                wanted::find(&self.tree, &self.unsampled_graphs, window, kernel_ns, kernels);
        } else if !is_in_gap {
            (self.wanted, self.next_search) = Default::default();
        }
        self.switching.choose_units();
        let feedback = self.switching.feedback(self.threads.opened);
        let units = if self.can_count_repeats() { feedback.units } else { Units::None };
        Feedback { wanted: self.wanted, units, may_repeat: self.repeats.are_allowed(), ..feedback }
    }

    /// What has been added to the timeline since this was last called.
    pub fn take_timeline(&mut self) -> Vec<Chunk> {
        let Some(timeline) = &self.timeline else { return Vec::new() };
        for GapPart { device, time, cause, path } in self.idle.take_parts() {
            timeline.idle(&self.tree, &path, cause, device, time);
        }
        timeline.take_chunks()
    }
}
