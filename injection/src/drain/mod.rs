//! The thread that feeds the collector. It never blocks in CUPTI, and writes no file until the end.

mod describe;
mod lanes;
mod samples;
mod settle;

use crate::clock::{ClockReading, TickConverter};
use crate::control::Status;
use crate::cupti::Batch;
use crate::cutoff::ExitBoundary;
use crate::deadline::{self, Deadline};
use crate::nvtx::strings;
use crate::recorder::{Recorder, Stage};
use crate::spool::TimelineWriter;
use crate::writer::ProfileWriter;
use crate::{control, guard, identity, signals};
use kerntally_collector::Collector;
use kerntally_collector::event::{Action, DomainId, Event, Nanos, StackAfterGap};
use kerntally_collector::profile::{Process, Tracing};
use kerntally_collector::timeline::file;
use lanes::RingMerger;
use settle::Settler;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
/// After so long without an event, this thread and the flusher doze. A filling ring still wakes it.
const QUIET: Duration = Duration::from_secs(1);
const DOZING_PERIOD: Duration = Duration::from_millis(500);
/// How often CUPTI is asked for the last kernels.
const POLL: Duration = Duration::from_millis(2);
const LOOK_FOR_THREADS: Duration = Duration::from_secs(1);
const FORCED_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// A smaller change of the wall clock is taken for noise.
const CLOCK_STEP_NS: u64 = 20_000;

struct Drain {
    recorder: &'static Recorder,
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

pub fn run(recorder: &'static Recorder) {
    let identity = identity::describe(recorder);
    let folder = recorder.output.join(&identity.id);
    let timeline = || file::Writer::new(&folder, recorder.settings.timeline_bytes);
    let mut drain = Drain {
        recorder,
        collector: Collector::new(&recorder.settings, identity.start),
        merger: RingMerger::default(),
        settler: Settler::default(),
        exit_boundary: ExitBoundary::default(),
        dropped_at_end: None,
        timeline: recorder.settings.timeline.then(|| TimelineWriter::start(recorder, timeline())),
        samples_file: None,
        sampling_began: Nanos(0),
        wall_offset_ns: 0,
        identity,
        reached: recorder.start,
        latest_end: 0,
        domains: 0,
        cut_names: 0,
        untimed_migrations: 0,
        has_changed: false,
    };
    if drain.identity.tracing == Tracing::Unavailable {
        drain.collector.keep_journal();
    }
    control::start(recorder, &drain.identity.id);
    let mut writer = ProfileWriter::start(recorder, &drain.identity.id);
    let (mut last_look, mut last_change) = (Instant::now(), Instant::now());
    while !recorder.has_reached(Stage::Ending) {
        if guard::has_panicked() {
            return signals::die_if_due();
        }
        let asked = recorder.checkpoints_asked.load(Acquire);
        let saves_asked = recorder.control.saves_asked.load(Acquire);
        drain.round();
        if drain.has_changed {
            last_change = Instant::now();
        }
        if let Some(request) = recorder.control.part_request() {
            let process = drain.process(drain.reached.time);
            let _ = request.reply.send(drain.collector.part(process, request.should_reset));
        }
        while let Some(request) = recorder.control.probes.pop() {
            let process = drain.process(drain.reached.time);
            if let Ok(reply) = request.try_recv() {
                let _ = reply.send(drain.collector.take_probes(process));
            }
        }
        if asked > recorder.checkpoints_tried.load(Relaxed) {
            recorder.end_checkpoint(asked, drain.checkpoint(&mut writer));
        } else if writer.wants_snapshot(drain.has_changed, saves_asked) {
            drain.has_changed = false;
            let process = drain.process(drain.reached.time);
            writer.save(|| drain.collector.snapshot(process));
        }
        if last_look.elapsed() > LOOK_FOR_THREADS {
            last_look = Instant::now();
            drain.note_helpers();
            if identity::has_only_our_threads() {
                recorder.begin_ending();
            }
        }
        let is_quiet = last_change.elapsed() > QUIET;
        recorder.tracer().iter().for_each(|tracer| tracer.flusher.doze(is_quiet));
        std::thread::park_timeout(if is_quiet { DOZING_PERIOD } else { PERIOD });
    }

    let end = drain.end();
    drain.sample_last(true);
    drain.collector.close(end);
    let process = drain.last_process(end);
    let said = process.warnings.len();
    let profile = drain.collector.finish(process);
    profile
        .processes
        .iter()
        .flat_map(|process| &process.warnings[said..])
        .for_each(|warning| guard::eprint_line(warning));
    writer.finish(profile);
    recorder.advance(Stage::Done);
    signals::die_if_due();
}

impl Drain {
    /// The order here is what makes settling true: loans are looked at before batches are taken,
    /// and batches before the clock, so that each record's launch has been handled before it. A
    /// moment settles a round after it is sealed, when the ends of its calls have been read too: a
    /// call may yet turn out to have failed or been captured.
    fn round(&mut self) {
        let began = self.recorder.clock.now();
        self.follow_wall_clock();
        self.handle_samples();
        let buffers = self.recorder.tracer().map(|tracer| &tracer.buffers);
        let first_out = buffers.map_or(0, |buffers| buffers.counts().first_out);
        let batches = buffers.map(|buffers| buffers.take_batches()).unwrap_or_default();
        let queries = self.recorder.counting.take_queries();
        let now = self.recorder.clock.read();
        self.settler.propose(now, self.latest_end);

        // Before the ends of their ranges.
        while let Some(counted) = self.recorder.counting.outcomes.pop() {
            self.has_changed = true;
            self.collector.handle(Event::Counted(&counted));
        }
        self.handle_host_events(now);
        queries.into_iter().for_each(|query| query.answer(&mut self.collector));
        for batches in batches.split_inclusive(|batch| batch.is_switch) {
            self.handle_batches(batches);
        }

        if let Some(settled) = self.settler.settle(first_out, now.time) {
            self.collector.handle(settled);
        }
        // CUDA may have started during this round.
        let loans_made = || self.recorder.tracer().map_or(0, |t| t.buffers.counts().loans_made);
        self.settler.seal(|ticks| self.merger.is_launching_since_before(ticks), loans_made);
        self.recorder
            .tracer()
            .iter()
            .for_each(|tracer| tracer.switch.tell(self.collector.feedback()));
        self.send_chunks();
        self.recorder.control.settled.store(self.settler.settled.0, Release);
        self.recorder.control.drained.store(began.0, Release);
    }

    fn send_chunks(&mut self) {
        let Self { recorder, collector, identity, .. } = self;
        self.timeline.iter_mut().for_each(|timeline| timeline.send(collector.take_timeline()));
        let chunks = collector.take_journal();
        if !chunks.is_empty() {
            let (folder, limit) =
                (recorder.output.join(&identity.id), recorder.settings.timeline_bytes);
            let start =
                || TimelineWriter::start(recorder, file::Writer::of_journal(&folder, limit));
            self.samples_file.get_or_insert_with(start).send(chunks);
        }
    }

    /// Only an import has a use for them.
    fn note_helpers(&mut self) {
        if self.identity.tracing == Tracing::Unavailable {
            self.identity.helper_threads.extend(identity::helper_threads());
        }
    }

    fn follow_wall_clock(&mut self) {
        if let Some(offset) = self.recorder.clock.wall_offset_ns()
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
            strings::domains().for_each(|(id, name)| collector.handle(Event::Domain { id, name }));
        }
        let converter = TickConverter::new(self.reached, now);
        // A CUDA call can last many rounds.
        let ns_per_tick = TickConverter::new(self.recorder.start, now).ns_per_tick;
        let given = self.merger.drain(&self.recorder.queues, now.ticks, |thread, header, body| {
            let at = converter.time(header.ticks);
            self.cut_names += u64::from(header.name_was_cut());
            header.decode(body, ns_per_tick, |action| match &action {
                Action::Launch(launch)
                    if !self.exit_boundary.admits(launch, &self.recorder.exit_filter) => {}
                _ => collector.handle(Event::Host { at, thread, action }),
            });
        });
        self.has_changed |= given > 0;
        self.reached = now;
    }

    /// Only the last can be a switch. Operations go in the order of their starts, so that each kernel
    /// follows the one before it on its stream, whichever thread launched that.
    fn handle_batches(&mut self, batches: &[Batch]) {
        self.has_changed = true;
        let mut order = Vec::with_capacity(batches.iter().map(Batch::len).sum());
        for batch in batches {
            order.extend(batch.starts().enumerate().map(|(index, start)| (start, batch, index)));
        }
        order.sort_by_key(|entry| entry.0);
        let mut devices = 0;
        let operations = order.into_iter().map(|(_, batch, index)| batch.operation(index));
        for operation in operations.filter(|it| self.recorder.exit_filter.wants(it)) {
            devices |= 1u64.checked_shl(operation.device).unwrap_or(0);
            self.latest_end = self.latest_end.max(operation.time.map_or(0, |time| time.end));
            self.collector.handle(Event::Operation(operation));
        }
        self.recorder.sampler.used_devices.fetch_or(devices, Relaxed);

        for batch in batches {
            self.cut_names += batch.cut_names;
            self.untimed_migrations += batch.untimed_migrations;
            let graphs = batch.device_graphs.iter().copied().map(Event::DeviceGraph);
            let migrations = batch.migrations.iter().copied().map(Event::Migration);
            for event in graphs.chain(migrations).chain(batch.is_switch.then_some(Event::Switched))
            {
                self.collector.handle(event);
            }
        }
    }

    fn checkpoint(&mut self, writer: &mut ProfileWriter) -> Status {
        if self.has_changed || !writer.renew_checkpoint() {
            let moment = self.reached.time;
            self.catch_up(moment);
            self.sample_last(false);
            self.has_changed = false;
            let process = self.last_process(self.reached.time);
            writer.checkpoint(self.collector.checkpoint(process));
        }
        writer.checkpoint_status()
    }

    /// Ends the open ranges and collects the last kernels. Returns when the program ended.
    fn end(&mut self) -> Nanos {
        self.round();
        let end = self.reached.time;
        self.exit_boundary.end();
        self.dropped_at_end = Some(self.recorder.queues.dropped.load(Relaxed));
        // A thread whose last events were dropped never said what became of its ranges.
        let emptied = (0..=self.domains as u16).map(|id| StackAfterGap {
            domain: DomainId(id),
            lowest: 0,
            depth: 0,
        });
        let emptied: Vec<_> = emptied.collect();
        for thread in self.merger.in_gap() {
            self.collector.handle(Event::Host { at: end, thread, action: Action::Gap(&emptied) });
        }
        self.collector.handle(Event::Ending { at: end });
        if let Some(tracer) = self.recorder.tracer()
            && !self.catch_up(end)
        {
            let ticket = tracer.flusher.ask_forced();
            deadline::wait_until(FORCED_FLUSH_TIMEOUT, || tracer.flusher.has_served(ticket));
            self.round();
            if self.settler.settled < end {
                self.collector.handle(Event::Abandoned);
            }
        }
        if let Some(tracer) = self.recorder.tracer() {
            tracer
                .buffers
                .dropped_records
                .fetch_add(self.recorder.exit_filter.take_lost(), Relaxed);
        }
        end
    }

    /// Waits for the kernels launched before `moment`, without synchronising anything. Returns
    /// false if some were still running at the exit timeout.
    fn catch_up(&mut self, moment: Nanos) -> bool {
        let Some(tracer) = self.recorder.tracer() else { return true };
        // Even with no time to wait for kernels, there is time for one flush.
        let timeout = self.recorder.settings.exit_timeout;
        let [mut for_kernels, mut for_flush] =
            [timeout, timeout + FORCED_FLUSH_TIMEOUT].map(Deadline::after);
        let mut ticket = tracer.flusher.ask();
        loop {
            let has_flushed = tracer.flusher.has_served(ticket);
            self.round();
            if has_flushed && self.settler.settled >= moment {
                return true;
            }
            if tracer.has_failed() {
                return false;
            }
            if (for_kernels.has_passed() && has_flushed) || for_flush.has_passed() {
                return false;
            }
            if has_flushed {
                std::thread::sleep(POLL);
                ticket = tracer.flusher.ask();
            }
            std::thread::park_timeout(POLL);
        }
    }
}
