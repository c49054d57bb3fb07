//! Samples the GPUs and the host on a thread of its own, which exists only once that is asked for.
//!
//! ```text
//! NVML, /proc ─► sampler thread ─► drain thread ─┬─► Collector
//!                                                └─► rows, with the open range ─► file thread
//! ```

mod csv_file;
pub mod forks;
mod gpu;
mod host;
mod lateness;
mod output;
mod session;

pub use output::SamplerMessage;

use crate::cupti::CuptiSlot;
use crate::os::requests::{RequestCounter, Ticket};
use crate::os::wait::wait_until;
use crate::os::{leak, panics, thread};
use crate::process::{Context, Stage};
use csv_file::SampleFile;
use kerntally_collector::base::time::Nanos;
use lateness::Lateness;
use output::SamplerOutput;
use session::{GpuLibraries, SamplingSession};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::Thread;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(1);
/// At a long interval, a GPU's first reading would otherwise stand for seconds that it never saw.
const LOOK_FOR_GPUS: Duration = Duration::from_millis(100);
/// While the drain thread is this far behind, nothing is sampled.
const MAX_WAITING: usize = 4096;

/// The switches of the sampler thread, and what it produces.
///
/// The methods that return a `bool` wait for the thread to follow them and take a sample. They
/// return false if NVML took too long.
pub struct Sampler {
    context: &'static Context,
    cupti: &'static CuptiSlot,
    /// Each start makes it a higher odd number, and a stop the next even one.
    generation: AtomicU64,
    /// When the last start was asked for. On busy cores, kernels run before the thread does.
    began_ns: AtomicU64,
    /// The collection stays open, and samples are taken only when asked for.
    is_suspended: AtomicBool,
    samples: RequestCounter,
    thread: OnceLock<Option<Thread>>,
    /// A bit for each device that has run something of this process's.
    pub used_devices: AtomicU64,
    pub output: &'static SamplerOutput,
    pub file: SampleFile,
    pub lateness: Lateness,
}

impl Sampler {
    pub fn new(context: &'static Context, cupti: &'static CuptiSlot) -> Self {
        Self {
            context,
            cupti,
            generation: 0.into(),
            began_ns: 0.into(),
            is_suspended: false.into(),
            samples: RequestCounter::default(),
            thread: OnceLock::new(),
            used_devices: 0.into(),
            output: leak(SamplerOutput::default()),
            file: SampleFile::default(),
            lateness: Lateness::new(context),
        }
    }

    pub fn is_on(&self) -> bool {
        self.generation.load(SeqCst) % 2 == 1
    }

    /// Begins a new collection, whether or not one is running. [`Self::wait_for`] takes the result.
    pub fn start(&'static self) -> Ticket {
        self.began_ns.store(self.context.clock.now().0, SeqCst);
        let _ = self.generation.fetch_update(SeqCst, SeqCst, |now| Some((now + 1) | 1));
        self.thread.get_or_init(|| {
            let started = self.file.start(self.context, self.output);
            let started = started.and_then(|()| thread::spawn("kerntally-nvml", || self.run()));
            let warning =
                |error| format!("cannot start a thread, so hardware is not sampled: {error}");
            started.map_err(|error| self.context.warnings.warn(warning(error))).ok()
        });
        self.ask()
    }

    pub fn stop(&self) -> bool {
        let _ = self.generation.fetch_update(SeqCst, SeqCst, |now| Some(now.next_multiple_of(2)));
        self.sample()
    }

    pub fn suspend(&self) -> bool {
        self.is_suspended.store(true, SeqCst);
        self.sample()
    }

    pub fn resume(&self) -> bool {
        self.is_suspended.store(false, SeqCst);
        self.sample()
    }

    pub fn sample(&self) -> bool {
        self.wait_for(self.ask())
    }

    pub fn wait_for(&self, ticket: Ticket) -> bool {
        matches!(self.thread.get(), Some(Some(_)))
            && wait_until(TIMEOUT, || self.samples.has_served(ticket))
    }

    fn ask(&self) -> Ticket {
        let ticket = self.samples.ask();
        if let Some(Some(thread)) = self.thread.get() {
            thread.unpark();
        }
        ticket
    }

    fn run(&'static self) {
        let Context { settings, lifecycle, .. } = self.context;
        let interval = settings.hardware_interval;
        let mut gpus = GpuLibraries::new(self.cupti, &self.used_devices);
        let (mut session, mut starts) = (None::<SamplingSession>, 0);
        let mut due = Instant::now();
        while !lifecycle.has_reached(Stage::Writing) && !panics::has_panicked() {
            let (request, generation) = (self.samples.pending(), self.generation.load(SeqCst));
            let is_awake = !self.is_suspended.load(SeqCst);
            let is_due = Instant::now() >= due;
            if is_due {
                due += interval;
                if due <= Instant::now() {
                    due = Instant::now() + interval;
                }
            }
            if let Some(session) = &mut session {
                let is_wanted =
                    request.is_some() || (is_awake && (is_due || session.has_new_gpu(&mut gpus)));
                if is_wanted && self.output.messages.len() < MAX_WAITING {
                    self.lateness.of(|| session.sample(&mut gpus));
                } else if is_wanted {
                    self.lateness.skip();
                }
            }
            // A short program can have started and stopped since the last look.
            if generation.div_ceil(2) != std::mem::replace(&mut starts, generation.div_ceil(2)) {
                if let Some(earlier) = session.take() {
                    earlier.stop();
                }
                due = Instant::now() + interval;
                let began = Nanos(self.began_ns.load(SeqCst));
                let session =
                    session.insert(SamplingSession::start(self.context, self.output, began));
                self.lateness.of(|| session.sample(&mut gpus));
            }
            if let Some(stopped) = session.take_if(|_| generation % 2 == 0) {
                stopped.stop();
            }
            if let Some(ticket) = request {
                self.samples.serve(ticket);
            }
            let rest = due.saturating_duration_since(Instant::now());
            match session {
                Some(_) if is_awake => std::thread::park_timeout(rest.min(LOOK_FOR_GPUS)),
                _ => std::thread::park(),
            }
        }
    }
}
