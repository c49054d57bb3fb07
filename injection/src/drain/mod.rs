//! The thread that feeds the collector. It never blocks in CUPTI, and writes no file until the end.

mod ending;
mod identity;
mod process_info;
mod samples;
mod settle;

use crate::cupti::activity::Batch;
use crate::cupti::exit_filter::ExitBoundary;
use crate::os::clock::{ClockReading, TickConverter};
use crate::os::{panics, procfs, stderr};
use crate::process::{Context, Stage};
use crate::profiler::Profiler;
use crate::queue::merge::RingMerger;
use crate::queue::strings;
use crate::save::profile::ProfileWriter;
use crate::save::timeline::TimelineWriter;
use crate::shutdown::fatal_signal;
use kerntally_collector::Collector;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::{Action, Event};
use kerntally_collector::files::timeline_file;
use kerntally_collector::profile::{Process, Tracing};
use settle::Settler;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
/// After so long without an event, this thread and the flush thread doze. A filling ring still
/// wakes it.
const QUIET: Duration = Duration::from_secs(1);
const DOZING_PERIOD: Duration = Duration::from_millis(500);
const LOOK_FOR_THREADS: Duration = Duration::from_secs(1);
/// A smaller change of the wall clock is taken for noise.
const CLOCK_STEP_NS: u64 = 20_000;

/// The collector, and what the drain thread keeps beside it from round to round.
struct Drain {
    profiler: &'static Profiler,
    context: &'static Context,
    collector: Collector,
    merger: RingMerger,
    settler: Settler,
    exit_boundary: ExitBoundary,
    /// Host events that were dropped later than the end were not wanted.
    dropped_at_end: Option<u64>,
    identity: Process,
    /// Only for a timeline.
    timeline: Option<TimelineWriter>,
    /// Only where Nsight Systems has the kernels, and once there is something for it.
    samples_file: Option<TimelineWriter>,
    sampling_began: Nanos,
    wall_offset_ns: i64,
    /// Everything before this has been handled.
    reached: ClockReading,
    /// The latest end of any operation.
    latest_end: u64,
    domains: usize,
    cut_names: u64,
    untimed_migrations: u64,
    has_changed: bool,
}

/// `start_control` is given the process's id.
pub fn run(profiler: &'static Profiler, start_control: impl FnOnce(&str)) {
    let context = profiler.context;
    let identity = identity::describe(context);
    let folder = context.output.join(&identity.id);
    let timeline = || timeline_file::Writer::new(&folder, context.settings.timeline_bytes);
    let mut drain = Drain {
        profiler,
        context,
        collector: Collector::new(&context.settings, identity.start),
        merger: RingMerger::default(),
        settler: Settler::default(),
        exit_boundary: ExitBoundary::default(),
        dropped_at_end: None,
        timeline: context.settings.timeline.then(|| TimelineWriter::start(context, timeline())),
        samples_file: None,
        sampling_began: Nanos(0),
        wall_offset_ns: 0,
        identity,
        reached: context.start,
        latest_end: 0,
        domains: 0,
        cut_names: 0,
        untimed_migrations: 0,
        has_changed: false,
    };
    if drain.identity.tracing == Tracing::Unavailable {
        drain.collector.keep_samples_apart();
    }
    start_control(&drain.identity.id);
    let mut writer = ProfileWriter::start(context, &drain.identity.id);
    let (mut last_look, mut last_change) = (Instant::now(), Instant::now());
    while !context.lifecycle.has_reached(Stage::Ending) {
        if panics::has_panicked() {
            return fatal_signal::die_if_due();
        }
        let checkpoint = context.mailbox.checkpoints.counter.pending();
        let saves_asked = context.mailbox.saves.counter.last_asked();
        drain.round();
        if drain.has_changed {
            last_change = Instant::now();
        }
        if let Ok(request) = context.mailbox.parts.1.try_recv() {
            let process = drain.process(drain.reached.time);
            let _ = request.reply.send(drain.collector.since_reset(process, request.should_reset));
        }
        while let Some(request) = context.mailbox.benchmark_operations.pop() {
            let process = drain.process(drain.reached.time);
            if let Ok(reply) = request.try_recv() {
                let _ = reply.send(drain.collector.take_benchmark_work(process));
            }
        }
        if let Some(ticket) = checkpoint {
            context.mailbox.checkpoints.serve(ticket, drain.checkpoint(&mut writer));
        } else if writer.wants_snapshot(drain.has_changed, saves_asked) {
            drain.has_changed = false;
            let process = drain.process(drain.reached.time);
            writer.save(|| drain.collector.snapshot(process));
        }
        if last_look.elapsed() > LOOK_FOR_THREADS {
            last_look = Instant::now();
            drain.note_helpers();
            if procfs::has_only_our_threads() {
                context.lifecycle.begin_ending();
            }
        }
        let is_quiet = last_change.elapsed() > QUIET;
        if let Some(cupti) = profiler.cupti.get() {
            cupti.flushes.doze(is_quiet);
        }
        std::thread::park_timeout(if is_quiet { DOZING_PERIOD } else { PERIOD });
    }

    let end = drain.end();
    drain.sample_last(true);
    drain.collector.close(end);
    let process = drain.last_process(end);
    let said = process.warnings.len();
    let profile = drain.collector.finish(process);
    for warning in profile.processes.iter().flat_map(|process| &process.warnings[said..]) {
        stderr::eprint_line(warning);
    }
    writer.finish(profile);
    context.lifecycle.advance(Stage::Done);
    fatal_signal::die_if_due();
}

impl Drain {
    /// The order here is what makes settling true: loans are looked at before batches are taken,
    /// and batches before the clock, so that each record's launch has been handled before it. A
    /// moment settles a round after it is sealed, when the ends of its calls have been read too: a
    /// call may yet turn out to have failed or been captured.
    fn round(&mut self) {
        let began = self.context.clock.now();
        self.follow_wall_clock();
        self.handle_samples();
        let buffers = self.profiler.cupti.get().map(|cupti| cupti.buffers);
        let first_out = buffers.map_or(0, |buffers| buffers.counts().first_out);
        let batches = buffers.map(|buffers| buffers.take_batches()).unwrap_or_default();
        let queries = self.profiler.queries.take_queries();
        let now = self.context.clock.read();
        self.settler.propose(now, self.latest_end);

        // Before the ends of their ranges.
        while let Some(counted) = self.profiler.queries.outcomes.pop() {
            self.has_changed = true;
            self.collector.handle(Event::Counted(&counted));
        }
        self.handle_host_events(now);
        for query in queries {
            query.answer(&mut self.collector);
        }
        if !batches.is_empty() {
            self.handle_batches(&batches);
        }

        if let Some(settled) = self.settler.settle(first_out, now.time) {
            self.collector.handle(settled);
        }
        // CUDA may have started during this round.
        let loans_made =
            || self.profiler.cupti.get().map_or(0, |cupti| cupti.buffers.counts().loans_made);
        self.settler.seal(|ticks| self.merger.is_launching_since_before(ticks), loans_made);
        if let Some(cupti) =
            self.profiler.cupti.get().filter(|_| self.context.settings.budget.is_some())
        {
            cupti.timing.tell(self.collector.feedback());
        }
        self.send_chunks();
        self.context.mailbox.settled.store(self.settler.settled.0, Release);
        self.context.mailbox.drained.store(began.0, Release);
    }

    fn send_chunks(&mut self) {
        let Self { context, collector, identity, .. } = self;
        if let Some(timeline) = &mut self.timeline {
            timeline.send(collector.take_timeline());
        }
        let chunks = collector.take_samples();
        if !chunks.is_empty() {
            let (folder, limit) =
                (context.output.join(&identity.id), context.settings.timeline_bytes);
            let start = || {
                TimelineWriter::start(context, timeline_file::Writer::of_samples(&folder, limit))
            };
            self.samples_file.get_or_insert_with(start).send(chunks);
        }
    }

    /// Only an import has a use for them.
    fn note_helpers(&mut self) {
        if self.identity.tracing == Tracing::Unavailable {
            self.identity.helper_threads.extend(procfs::helper_threads());
        }
    }

    fn follow_wall_clock(&mut self) {
        if let Some(offset) = self.context.clock.wall_offset_ns()
            && offset.abs_diff(self.wall_offset_ns) > CLOCK_STEP_NS
        {
            self.wall_offset_ns = offset;
            self.collector.handle(Event::WallOffset(offset));
        }
    }

    fn handle_host_events(&mut self, now: ClockReading) {
        let collector = &mut self.collector;
        if self.domains != strings::domain_count() {
            self.domains = strings::domain_count();
            for (id, name) in strings::domains() {
                collector.handle(Event::Domain { id, name });
            }
        }
        let converter = TickConverter::new(self.reached, now);
        // A CUDA call can last many rounds.
        let ns_per_tick = TickConverter::new(self.context.start, now).ns_per_tick;
        let given = self.merger.drain(self.profiler.queues, now.ticks, |thread, header, body| {
            let at = converter.time(header.ticks);
            self.cut_names += u64::from(header.name_was_cut());
            header.decode(body, ns_per_tick, |action| match &action {
                Action::Launch(launch)
                    if !self.exit_boundary.admits(launch, self.profiler.exit_filter) => {}
                _ => collector.handle(Event::Host { at, thread, action }),
            });
        });
        self.has_changed |= given > 0;
        self.reached = now;
    }

    /// Operations go in the order of their starts, so that each
    /// kernel follows the one before it on its stream, whichever thread launched that.
    fn handle_batches(&mut self, batches: &[Batch]) {
        self.has_changed = true;
        let mut order = Vec::with_capacity(batches.iter().map(Batch::len).sum());
        for batch in batches {
            order.extend(batch.starts().enumerate().map(|(index, start)| (start, batch, index)));
        }
        order.sort_by_key(|entry| entry.0);
        let mut devices = 0;
        let operations = order.into_iter().map(|(_, batch, index)| batch.operation(index));
        for operation in operations.filter(|it| self.profiler.exit_filter.wants(it)) {
            devices |= 1u64.checked_shl(operation.device).unwrap_or(0);
            self.latest_end = self.latest_end.max(operation.time.map_or(0, |time| time.end));
            self.collector.handle(Event::Operation(operation));
        }
        self.profiler.sampler.used_devices.fetch_or(devices, Relaxed);

        for batch in batches {
            self.cut_names += batch.cut_names;
            self.untimed_migrations += batch.untimed_migrations;
            let graphs = batch.device_graphs.iter().copied().map(Event::DeviceGraph);
            let migrations = batch.migrations.iter().copied().map(Event::Migration);
            for event in graphs.chain(migrations) {
                self.collector.handle(event);
            }
        }
    }
}
