//! Samples the GPUs and the host on a thread of its own, which exists only once that is asked for.
//!
//! ```text
//! NVML, /proc ─► sampler thread ─► drain thread ─┬─► Collector
//!                                                └─► rows, with the open range ─► file thread
//! ```

mod file;
mod forks;
mod gpu;
mod host;
mod lateness;
mod session;

pub use forks::after_fork;
pub use host::available_host_bytes;

use crate::clock::ClockReading;
use crate::deadline::wait_until;
use crate::guard;
use crate::recorder::{Recorder, Stage};
use crossbeam::queue::SegQueue;
use file::SampleFile;
use kerntally_collector::hardware::{Collection, Sample, Signal};
use lateness::Lateness;
use session::{GpuLibraries, SamplingSession};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(1);
/// At a long interval, a GPU's first reading would otherwise stand for seconds that it never saw.
const LOOK_FOR_GPUS: Duration = Duration::from_millis(100);
/// While the drain thread is this far behind, nothing is sampled.
const MAX_WAITING: usize = 4096;

/// For the drain thread, which handles it after the host events before `reading`.
pub struct SamplerMessage {
    pub reading: ClockReading,
    pub signals: Vec<Signal>,
    pub sample: Option<Sample>,
}

#[derive(Default)]
pub struct Sampler {
    /// Each start makes it a higher odd number, and a stop the next even one.
    request: AtomicU64,
    /// The collection stays open, and samples are taken only when asked for.
    is_suspended: AtomicBool,
    asked: AtomicU64,
    served: AtomicU64,
    thread: OnceLock<Option<Thread>>,
    /// A bit for each device that has run something of this process's.
    pub used_devices: AtomicU64,
    pub messages: SegQueue<SamplerMessage>,
    pub file: SampleFile,
    pub lateness: Lateness,
    collection: Mutex<Option<Collection>>,
}

/// Stands for the sampler's having done what was asked, and taken a sample.
pub struct Ticket<'a>(&'a Sampler, u64);

impl Ticket<'_> {
    /// Returns false if NVML took too long.
    pub fn wait(self) -> bool {
        matches!(self.0.thread.get(), Some(Some(_)))
            && wait_until(TIMEOUT, || self.0.served.load(SeqCst) >= self.1)
    }
}

impl Sampler {
    pub fn is_on(&self) -> bool {
        self.request.load(SeqCst) % 2 == 1
    }

    /// Begins a new collection, whether or not one is running.
    pub fn start(&self, recorder: &'static Recorder) -> Ticket<'_> {
        let _ = self.request.fetch_update(SeqCst, SeqCst, |request| Some((request + 1) | 1));
        self.thread.get_or_init(|| {
            forks::keep_out();
            let started = self.file.start(recorder);
            let started =
                started.and_then(|()| guard::spawn("kerntally-nvml", move || run(recorder)));
            let warn =
                |error| format!("cannot start a thread, so hardware is not sampled: {error}");
            started.map_err(|error| recorder.warn(warn(error))).ok()
        });
        self.sample()
    }

    pub fn stop(&self) -> Ticket<'_> {
        let _ =
            self.request.fetch_update(SeqCst, SeqCst, |request| Some(request.next_multiple_of(2)));
        self.sample()
    }

    pub fn suspend(&self) -> Ticket<'_> {
        self.is_suspended.store(true, SeqCst);
        self.sample()
    }

    pub fn go_on(&self) -> Ticket<'_> {
        self.is_suspended.store(false, SeqCst);
        self.sample()
    }

    pub fn sample(&self) -> Ticket<'_> {
        let ticket = Ticket(self, self.asked.fetch_add(1, SeqCst) + 1);
        self.thread.get().into_iter().flatten().for_each(Thread::unpark);
        ticket
    }

    /// The latest collection, for `run.json`.
    pub fn collection(&self) -> MutexGuard<'_, Option<Collection>> {
        self.collection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn run(recorder: &'static Recorder) {
    let (sampler, interval) = (&recorder.sampler, recorder.settings.hardware_interval);
    let (mut gpus, mut session, mut starts) = (GpuLibraries::default(), None::<SamplingSession>, 0);
    let mut due = Instant::now();
    while !recorder.has_reached(Stage::Writing) && !guard::has_panicked() {
        let (asked, request) = (sampler.asked.load(SeqCst), sampler.request.load(SeqCst));
        let is_awake = !sampler.is_suspended.load(SeqCst);
        let (is_asked, is_due) = (asked > sampler.served.load(SeqCst), Instant::now() >= due);
        if is_due {
            due = Some(due + interval)
                .filter(|&due| due > Instant::now())
                .unwrap_or(Instant::now() + interval);
        }
        if let Some(session) = &mut session {
            let is_wanted = is_asked || (is_awake && (is_due || session.has_new_gpu(&mut gpus)));
            if is_wanted && sampler.messages.len() < MAX_WAITING {
                sampler.lateness.of(recorder, || session.sample(&mut gpus));
            } else if is_wanted {
                sampler.lateness.skip();
            }
        }
        // A short program can have started and stopped since the last look.
        if request.div_ceil(2) != std::mem::replace(&mut starts, request.div_ceil(2)) {
            session.take().into_iter().for_each(SamplingSession::stop);
            due = Instant::now() + interval;
            let session = session.insert(SamplingSession::start(recorder));
            sampler.lateness.of(recorder, || session.sample(&mut gpus));
        }
        session.take_if(|_| request % 2 == 0).into_iter().for_each(SamplingSession::stop);
        if is_asked {
            sampler.served.store(asked, SeqCst);
        }
        let rest = due.saturating_duration_since(Instant::now());
        match session {
            Some(_) if is_awake => std::thread::park_timeout(rest.min(LOOK_FOR_GPUS)),
            _ => std::thread::park(),
        }
    }
}
