//! What one process's hooks and threads share, from the first event to the exit.

use crate::clock::{Clock, ClockReading};
use crate::control::{self, Control, RequestedFlag, Status};
use crate::counting::CounterQueries;
use crate::cupti::Tracer;
use crate::cutoff::ExitFilter;
use crate::deadline::wait_until;
use crate::hardware::{self, Sampler};
use crate::outlet::HostQueues;
use crate::record::{RecordHeader, RecordKind, encode_value};
use crate::{drain, guard, lane, nvtx, signals};
use kerntally_collector::event::{ThreadId, Timing};
use kerntally_collector::settings::{self, Settings};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

const MAX_WARNINGS: usize = 32;
/// Room beyond those, which only grave ones may take.
const MAX_GRAVE_WARNINGS: usize = 8;
/// How long exit waits for the drain thread beyond the time allowed for running kernels, and then
/// again for the files to be written.
const GRACE: Duration = Duration::from_secs(3);

/// Never freed, since a hook may run at any moment. A forked child starts again from null.
static CURRENT: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());
/// In a forked child, its parent's, which nothing changes any more.
static PARENT: AtomicPtr<Recorder> = AtomicPtr::new(std::ptr::null_mut());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Running,
    /// The program is ending, and its last kernels are being waited for.
    Ending,
    Writing,
    Done,
}

pub struct Recorder {
    pub settings: Settings,
    pub output: PathBuf,
    pub clock: Clock,
    pub start: ClockReading,
    pub queues: HostQueues,
    pub exit_filter: ExitFilter,
    pub pause: RequestedFlag,
    /// While it is on, every kernel is timed in spite of a budget.
    pub suspension: RequestedFlag,
    pub control: Control,
    pub sampler: Sampler,
    pub counting: CounterQueries,
    /// The ticks of the last [`Self::emit_timing_event`].
    noted: AtomicU64,
    /// Set once the program has started CUDA: `None` if CUPTI could not be had.
    pub tracer: OnceLock<Option<&'static Tracer>>,
    pid: u32,
    stage: AtomicU8,
    /// How many checkpoints have been asked for, and the last of those that the drain thread has dealt
    /// with, that it wrote, and that it failed to write.
    pub checkpoints_asked: AtomicU64,
    pub checkpoints_tried: AtomicU64,
    checkpoints_written: AtomicU64,
    checkpoints_failed: AtomicU64,
    drain: OnceLock<Thread>,
    warnings: Mutex<Vec<String>>,
}

pub fn current() -> Option<&'static Recorder> {
    // SAFETY: the pointer is null or a leaked box.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Like [`current`], but not in a child of `vfork` or of a raw `clone`, which sees its parent's
/// recorder and has none of its threads.
pub fn of_this_process() -> Option<&'static Recorder> {
    current().filter(|recorder| recorder.pid == std::process::id())
}

/// This can run inside `dlopen` or `cuInit`, so it never waits for another thread.
pub fn get_or_start() -> &'static Recorder {
    if let Some(recorder) = current() {
        return recorder;
    }
    let (mut settings, mut problems) = Settings::from_variables(|name| std::env::var_os(name));
    control::apply_choices(&mut settings);
    // SAFETY: the pointer is null or a leaked box.
    if let Some(parent) = unsafe { PARENT.load(Relaxed).as_ref() } {
        settings.start_paused = parent.pause.request().is_on();
    }
    problems.extend(settings::is_enabled().err());
    let ours = Box::into_raw(Box::new(Recorder::new(settings)));
    let race = CURRENT.compare_exchange(std::ptr::null_mut(), ours, AcqRel, Acquire);
    // SAFETY: the winner's box stays for good, and the loser's was never shared.
    let recorder = unsafe {
        if let Err(winner) = race {
            drop(Box::from_raw(ours));
            return &*winner;
        }
        &*ours
    };
    problems.into_iter().for_each(|problem| recorder.warn(format!("{problem}; using the default")));
    // A launcher has said these already.
    if kerntally_collector::ranks::attempt().is_none() {
        settings::mistyped_variables().into_iter().for_each(|warning| recorder.warn(warning));
    }
    if let Err(problem) = recorder.settings.check_metrics() {
        recorder.warn(format!("no kernel gets counters: {problem}"));
    }
    recorder.begin();
    recorder
}

/// Writes the results, for a process that is about to end. It neither locks nor allocates.
pub fn finish_current() {
    if let Some(recorder) = of_this_process() {
        recorder.begin_ending();
        if wait_until(recorder.settings.exit_timeout + GRACE, || {
            recorder.has_reached(Stage::Writing)
        }) {
            wait_until(GRACE, || recorder.has_reached(Stage::Done));
        }
        // The exit handler is registered more than once, and must not wait again.
        recorder.advance(Stage::Done);
        signals::die_if_due();
    }
}

/// Exit handlers run newest first. Call this again after CUDA has added its own, so that ours
/// runs while CUDA still works.
pub fn finish_at_exit() {
    extern "C" fn at_exit() {
        guard::catch_panic((), finish_current);
    }
    // SAFETY: the handler stays mapped, since the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// Our threads do not exist in a child, and its copies of their locks may be held. So it abandons
/// everything, and starts afresh if it uses NVTX or CUDA itself.
extern "C" fn after_fork() {
    guard::catch_panic((), || {
        let parent = CURRENT.swap(std::ptr::null_mut(), Relaxed);
        if !parent.is_null() {
            PARENT.store(parent, Relaxed);
        }
        guard::THREADS.store(0, Relaxed);
        hardware::after_fork();
        lane::after_fork();
        nvtx::after_fork();
        signals::after_fork();
    });
}

impl Recorder {
    fn new(settings: Settings) -> Self {
        let output = settings.output.clone().unwrap_or_else(|| settings::DEFAULT_OUTPUT.into());
        let clock = Clock::new();
        Self {
            // The program may change its working folder later.
            output: std::path::absolute(&output).unwrap_or(output),
            pause: RequestedFlag::new(settings.start_paused),
            suspension: RequestedFlag::new(false),
            control: Control::new(),
            sampler: Sampler::default(),
            counting: CounterQueries::new(&settings),
            noted: 0.into(),
            settings,
            clock,
            start: clock.read(),
            queues: HostQueues::default(),
            exit_filter: ExitFilter::default(),
            tracer: OnceLock::new(),
            pid: std::process::id(),
            stage: AtomicU8::new(Stage::Running as u8),
            checkpoints_asked: 0.into(),
            checkpoints_tried: 0.into(),
            checkpoints_written: 0.into(),
            checkpoints_failed: 0.into(),
            drain: OnceLock::new(),
            warnings: Mutex::default(),
        }
    }

    fn begin(&'static self) {
        // A forked child inherits these.
        static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLERS.swap(true, Relaxed) {
            guard::report_panics();
            finish_at_exit();
            // SAFETY: the handler stays mapped, and takes no lock.
            unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        }
        match guard::spawn("kerntally-drain", move || drain::run(self)) {
            Ok(thread) => {
                let _ = self.drain.set(thread);
                // Such a process has no preload to hide a handler, and so far nothing to clean up.
                if !control::is_unsaved() || self.settings.timeline {
                    signals::install();
                }
                if self.settings.hardware {
                    self.sampler.start(self);
                }
            }
            Err(error) => {
                self.warn(format!(
                    "cannot start a thread, so this process is not profiled: {error}"
                ));
                self.advance(Stage::Done);
            }
        }
    }

    pub fn tracer(&self) -> Option<&'static Tracer> {
        *self.tracer.get()?
    }

    /// Safe in a signal handler: it is an atomic swap and at most one `futex` call.
    pub fn wake_drain(&self) {
        self.drain.get().into_iter().for_each(Thread::unpark);
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) >= stage as u8
    }

    pub fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, AcqRel);
    }

    pub fn begin_ending(&self) {
        self.advance(Stage::Ending);
        self.wake_drain();
    }

    /// Saves the results as if the process ended here, and goes on recording. It waits a bounded
    /// time, and neither locks nor allocates.
    pub fn checkpoint(&self) -> Status {
        let number = self.checkpoints_asked.fetch_add(1, AcqRel) + 1;
        self.wake_drain();
        let was_tried =
            || self.checkpoints_tried.load(Acquire) >= number || self.has_reached(Stage::Done);
        wait_until(self.settings.exit_timeout + GRACE, was_tried);
        signals::die_if_due();
        if self.checkpoints_written.load(Acquire) >= number {
            Status::Ok
        } else if self.checkpoints_failed.load(Acquire) >= number {
            Status::Failed
        } else {
            Status::TimedOut
        }
    }

    /// Tells those who wait for the checkpoints up to `number` what became of them.
    pub fn end_checkpoint(&self, number: u64, status: Status) {
        match status {
            Status::Ok => self.checkpoints_written.store(number, Release),
            Status::Failed => self.checkpoints_failed.store(number, Release),
            _ => {}
        }
        self.checkpoints_tried.store(number, Release);
    }

    /// Puts a change among the host events, from any thread.
    pub fn emit_timing_event(&self, timing: Timing) {
        let now = self.clock.ticks();
        let later = |last: u64| now.max(last + 1);
        let (Ok(last) | Err(last)) =
            self.noted.fetch_update(AcqRel, Acquire, |last| Some(later(last)));
        let header = RecordHeader { ticks: later(last), ..RecordHeader::new(RecordKind::Timing) };
        self.queues.overflow.push((
            ThreadId(u32::MAX),
            header.encode(encode_value(&timing, &mut [0; _])).to_bytes(),
        ));
    }

    /// Says `message` once, and keeps it for `run.json`.
    pub fn warn(&self, message: String) {
        self.warn_within(MAX_WARNINGS, message);
    }

    /// For what the user must hear however many warnings came before.
    pub fn warn_gravely(&self, message: String) {
        self.warn_within(MAX_WARNINGS + MAX_GRAVE_WARNINGS, message);
    }

    fn warn_within(&self, limit: usize, message: String) {
        let Ok(mut warnings) = self.warnings.lock() else { return };
        if warnings.len() < limit && !warnings.contains(&message) {
            warnings.push(message.clone());
            drop(warnings);
            guard::eprint_line(&message);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().map(|warnings| warnings.clone()).unwrap_or_default()
    }
}
