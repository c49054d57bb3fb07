//! Takes the GPU over for one kernel, or for one range of a benchmark.

use super::effect::KernelEffect;
use super::exclusive::{ExclusiveGpu, TimingSuspended};
use super::gpu_context::{DESTROYED, GpuContext};
use super::pass_schedule::PassSchedule;
use super::relaunch::Relaunch;
use super::replay::Replay;
use super::shared::Shared;
use cupti_sys::counters::{Error, Scope};
use cupti_sys::driver::CUcontext;
use kerntally_collector::event::Timing;
use kerntally_collector::event::counters::CounterOutcome;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

const SHARED: &str = "this process shares GPU memory, which a replay would restore under the others; \
    metrics that fit in one pass need no replay";

/// Work that is being counted as one, with timing off.
struct CountedRange {
    context: CUcontext,
    suspended: Option<TimingSuspended>,
}

/// The metrics that are wanted, and each context's means of reading them.
pub struct Engine {
    shared: &'static Shared,
    metrics: Vec<String>,
    empties_cache: bool,
    gpus: Vec<GpuContext>,
    /// What trying again would not change.
    failure: Option<Error>,
    /// Without one, whatever is wanted gets all its passes at once.
    pub pass_schedule: Option<PassSchedule>,
    range: Option<CountedRange>,
    /// Until then the driver is wiping the last copy of memory.
    noisy_until: Instant,
}

// SAFETY: a context's handle is not tied to a thread.
unsafe impl Send for Engine {}

impl Engine {
    pub fn new(shared: &'static Shared) -> Self {
        Self {
            shared,
            metrics: Vec::new(),
            empties_cache: true,
            gpus: Vec::new(),
            failure: None,
            pass_schedule: None,
            range: None,
            noisy_until: Instant::now(),
        }
    }

    pub fn choose(&mut self, metrics: Vec<String>, empties_cache: bool) {
        (self.metrics, self.empties_cache, self.failure) = (metrics, empties_cache, None);
        for gpu in &mut self.gpus {
            gpu.plan = None;
        }
    }

    /// A failure that is not about one kernel.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn gpu(&mut self, context: CUcontext) -> Result<&mut GpuContext, Error> {
        let known = self.gpus.iter().position(|gpu| gpu.context == context);
        if known.is_none() {
            // SAFETY: `forget` drops it in time.
            self.gpus.push(unsafe { GpuContext::new(self.shared, context) }?);
        }
        let index = known.unwrap_or(self.gpus.len() - 1);
        Ok(&mut self.gpus[index])
    }

    /// For a context that is about to be destroyed.
    pub fn forget(&mut self, context: CUcontext) {
        for mut gpu in self.gpus.extract_if(.., |gpu| gpu.context == context) {
            gpu.release();
        }
    }

    /// Returns with the GPU idle.
    fn take_over(&mut self, context: CUcontext) -> Result<ExclusiveGpu, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.shared.availability.check_may_count()?;
        let hold = self.shared.lock.acquire(self.shared.availability.timeout)?;
        // Two contexts on one GPU could not both have its counters.
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.context != context && gpu.is_claimed()) {
            gpu.wait_for_idle().map(|()| gpu.release())?;
        }
        self.gpu(context)?.wait_for_idle().map(|()| hold)
    }

    /// Turns timing off first. Returns the number of passes.
    fn claim(
        &mut self,
        context: CUcontext,
        scope: Scope,
        hold: &mut ExclusiveGpu,
    ) -> Result<usize, Error> {
        hold.stop_timing()?;
        let (metrics, pass) = (self.metrics.clone(), self.pass());
        let passes = self.gpu(context)?.claim(&metrics, scope, pass);
        self.failure = passes.clone().err().filter(|it| pass == 0 && !matches!(it, Error::Busy));
        passes
    }

    /// Notes how the passes in `context` ended.
    fn conclude(
        &mut self,
        context: CUcontext,
        outcome: Result<CounterOutcome, Error>,
    ) -> Result<CounterOutcome, Error> {
        match &outcome {
            Ok(outcome @ (CounterOutcome::Read(_) | CounterOutcome::Pass)) => {
                if let Some(schedule) = &mut self.pass_schedule {
                    schedule.note(outcome);
                }
                self.gpu(context)?.is_doubtful = false;
            }
            Err(Error::NoPermission) => self.failure = Some(Error::NoPermission),
            _ => {}
        }
        outcome
    }

    fn pass(&self) -> usize {
        self.pass_schedule.as_ref().map_or(0, |pass_schedule| pass_schedule.pass)
    }

    fn is_turn_of(&mut self, name: &str) -> bool {
        self.pass_schedule.as_mut().is_none_or(|pass_schedule| pass_schedule.is_turn_of(name))
    }

    /// Returns false if the counters are still ours.
    pub fn release(&mut self, timeout: Duration) -> bool {
        if self.range.is_none()
            && self.pass_schedule.is_none()
            && self.gpus.iter().any(GpuContext::is_claimed)
            && let Ok(_hold) = self.shared.lock.acquire(timeout)
        {
            for gpu in self.gpus.iter_mut().filter(|gpu| gpu.is_claimed()) {
                if gpu.is_lost() || gpu.is_idle_within(timeout).unwrap_or(false) {
                    gpu.release();
                }
            }
        }
        !self.gpus.iter().any(GpuContext::is_claimed)
    }

    /// `proceed` lets the program make its launch call, and returns whether that succeeded. If it
    /// is not called, the launch is timed as usual.
    pub fn kernel(
        &mut self,
        launch: &Relaunch,
        effect: &KernelEffect,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<CounterOutcome, Error> {
        let (shared, context) = (self.shared, launch.context);
        if !self.is_turn_of(&launch.kernel) {
            return Ok(CounterOutcome::Pass);
        }
        let hold = &mut self.take_over(context)?;
        let passes = self.claim(context, Scope::Kernel, hold)?;
        let is_replayed = passes > 1 && self.pass_schedule.is_none();
        if is_replayed && shared.hazards.is_shared.load(SeqCst) {
            return Err(SHARED.into());
        } else if is_replayed && !launch.can_repeat() {
            return Err("it was launched with cuLaunch or cuLaunchGrid".into());
        }
        let loaded = launch.load(&shared.driver);
        let outcome = if is_replayed {
            loaded?;
            let (empties_cache, noisy_until) = (self.empties_cache, self.noisy_until);
            let mut replay =
                Replay { shared, hold, launch, effect, passes, empties_cache, noisy_until };
            let outcome = replay.run(self.gpu(context)?, proceed);
            self.noisy_until = replay.noisy_until;
            outcome
        } else {
            self.start(context).and_then(|()| {
                let (has_run, outcome) = (hold.let_launch(proceed), self.stop(context, hold));
                if has_run? { outcome } else { Ok(CounterOutcome::NotRun) }
            })
        };
        self.conclude(context, outcome)
    }

    /// Returns false if it is not its turn.
    pub fn begin_range(&mut self, context: CUcontext, name: &str) -> Result<bool, Error> {
        let shared = self.shared;
        if !self.is_turn_of(name) {
            return Ok(false);
        } else if self.range.is_some() {
            return Err("another annotation is being counted".into());
        }
        let mut hold = self.take_over(context)?;
        hold.stop_flushes()?;
        // An untimed replay of a graph would overwrite the times of one that is not delivered yet.
        shared
            .library
            .flush(false)
            .map_err(|it| format!("CUPTI failed to deliver its records ({it})"))?;
        self.claim(context, Scope::Range, &mut hold)?;
        self.start(context)?;
        shared.lock.occupy();
        shared.queues.emit_timing_event(Timing::Counting(true));
        self.range = Some(CountedRange { context, suspended: hold.suspended.take() });
        Ok(true)
    }

    /// `None` if there is none. Without a hold its pass is left running, and ends when the counters
    /// are next claimed or released.
    pub fn end_range(&mut self) -> Option<Result<CounterOutcome, Error>> {
        let (shared, CountedRange { context, suspended }) = (self.shared, self.range.take()?);
        let mut hold = shared.lock.acquire(shared.availability.timeout);
        let outcome = match &mut hold {
            Ok(hold) => {
                hold.suspended = suspended;
                // The counters are good even if timing must be left to the switcher.
                let _ = hold.stop_flushes();
                let is_known = self.gpus.iter().any(|gpu| gpu.context == context);
                if is_known { self.stop(context, hold) } else { Err(DESTROYED.into()) }
            }
            Err(reason) => Err((*reason).into()),
        };
        shared.queues.emit_timing_event(Timing::Counting(false));
        shared.lock.vacate();
        Some(self.conclude(context, outcome))
    }

    fn start(&mut self, context: CUcontext) -> Result<(), Error> {
        let (empties_cache, gpu) = (self.empties_cache, self.gpu(context)?);
        if empties_cache {
            let buffer = gpu.cache_buffer()?;
            buffer.empty_cache()?;
            gpu.keep_until_idle(Box::new(buffer));
        }
        gpu.start()
    }

    fn stop(&mut self, context: CUcontext, hold: &ExclusiveGpu) -> Result<CounterOutcome, Error> {
        let gpu = self.gpu(context)?;
        let outcome = gpu.stop()?;
        // Without a hold, the wait could spoil another thread's capture.
        hold.renew()?;
        gpu.wait_for_idle().map(|()| outcome)
    }
}
