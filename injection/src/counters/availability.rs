//! Whether counters may still be read, and how long anything about them is waited for.

use crate::os::wait::wait_until;
use crate::process::{Lifecycle, Stage};
use crate::shutdown::fatal_signal;
use cupti_sys::counters::Error;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub const ENDING: &str = "the program is ending";
/// How long a caller waits for the worker, beyond the worker's own waits. It covers other threads'
/// replays, and a copy of the GPU's memory to the host.
pub const WORKER_TIMEOUT: Duration = Duration::from_secs(120);

/// The reasons for which no further pass may begin.
pub struct Availability {
    lifecycle: &'static Lifecycle,
    /// `--metrics-timeout`.
    pub timeout: Duration,
    /// Why no launch gets counters any more.
    retirement: OnceLock<String>,
    /// The threads that wait for the engine, to destroy a context.
    pub destroyers: AtomicU64,
    /// The contexts that were destroyed without it.
    lost_contexts: Mutex<Vec<usize>>,
}

impl Availability {
    pub fn new(lifecycle: &'static Lifecycle, timeout: Duration) -> Self {
        Self {
            lifecycle,
            timeout,
            retirement: OnceLock::new(),
            destroyers: 0.into(),
            lost_contexts: Mutex::default(),
        }
    }

    pub fn is_ending(&self) -> bool {
        self.lifecycle.has_reached(Stage::Ending) || fatal_signal::is_dying()
    }

    /// For a job to be taken, and again for its answer or for each step of a replay.
    pub fn job_timeout(&self) -> Duration {
        WORKER_TIMEOUT + 4 * self.timeout
    }

    pub fn retirement(&self) -> Option<&String> {
        self.retirement.get()
    }

    /// Returns false if `is_done` did not hold in time.
    pub fn wait(&self, timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        let mut was_done = false;
        wait_until(timeout, || {
            was_done = is_done();
            was_done || self.is_ending()
        });
        was_done
    }

    /// The first reason is kept.
    pub fn retire(&self, reason: String) {
        let _ = self.retirement.set(reason);
    }

    /// It fails if no further pass may begin.
    pub fn check_may_count(&self) -> Result<(), Error> {
        if let Some(reason) = self.retirement.get() {
            Err(reason.as_str().into())
        } else if self.is_ending() {
            Err(ENDING.into())
        } else if self.destroyers.load(SeqCst) > 0 {
            Err("a context is being destroyed".into())
        } else {
            Ok(())
        }
    }

    pub fn lost_contexts(&self) -> MutexGuard<'_, Vec<usize>> {
        self.lost_contexts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
