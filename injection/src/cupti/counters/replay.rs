//! The passes over one kernel, or over one stretch of a benchmark.

use super::Counters;
use super::gpu::Gpu;
use super::launch::Launch;
use super::memory::{PINNED_CHANGES, Saved};
use super::quiet::{ENDING, Hold, Untimed};
use cupti_sys::counters::{Error, Scope};
use cupti_sys::driver::CUcontext;
use kerntally_collector::counters::Outcome;
use kerntally_collector::event::Timing;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// Kernels or stretches in one call of a benchmark, whose data wait for its later calls.
const MOST_SLOTS: usize = 4096;
const SHARED: &str = "this process shares GPU memory, which a replay would restore under the others; \
    metrics that fit in one pass need no replay";
const NOT_ALONE: &str = "its launch call took longer than --metrics-timeout";
const DIFFERS: &str =
    "the function launched other kernels in an earlier call, and each call is a pass";

/// The passes so far over what has that name. The data are empty before the first.
#[derive(Default)]
struct Slot {
    name: String,
    passes: usize,
    data: Vec<u8>,
}

struct Stretch {
    context: CUcontext,
    untimed: Untimed,
    slot: Option<usize>,
    passes: usize,
}

pub struct Engine {
    counters: &'static Counters,
    metrics: Vec<String>,
    empties_cache: bool,
    gpus: Vec<Gpu>,
    /// What trying again would not change.
    failure: Option<Error>,
    /// Set where a benchmark calls its function once for each pass.
    pass: Option<usize>,
    slots: Vec<Slot>,
    next_slot: usize,
    stretch: Option<Stretch>,
    /// Until then the driver is wiping the last copy of memory.
    noisy_until: Instant,
}

// SAFETY: a context's handle is not tied to a thread.
unsafe impl Send for Engine {}

/// Lets the program make its launch call, and returns whether that succeeded.
pub type Proceed<'a> = &'a mut dyn FnMut() -> bool;

fn other(reason: &str) -> Error {
    Error::Other(reason.into())
}

impl Engine {
    pub fn new(counters: &'static Counters) -> Self {
        Self {
            counters,
            metrics: Vec::new(),
            empties_cache: true,
            gpus: Vec::new(),
            failure: None,
            pass: None,
            slots: Vec::new(),
            next_slot: 0,
            stretch: None,
            noisy_until: Instant::now(),
        }
    }

    pub fn choose(&mut self, metrics: Vec<String>, empties_cache: bool) {
        (self.metrics, self.empties_cache, self.failure) = (metrics, empties_cache, None);
        self.gpus.iter_mut().for_each(|gpu| gpu.plan = None);
    }

    /// For the next call of a benchmark's function. With `None`, each kernel gets all its passes.
    pub fn set_pass(&mut self, pass: Option<usize>) {
        (self.pass, self.next_slot) = (pass, 0);
        if pass.unwrap_or(0) == 0 {
            self.slots.clear();
        }
    }

    /// A failure that is not about one kernel.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn gpu(&mut self, context: CUcontext) -> Result<&mut Gpu, Error> {
        let known = self.gpus.iter().position(|gpu| gpu.context == context);
        if known.is_none() {
            // SAFETY: `forget` drops it in time.
            self.gpus.push(unsafe { Gpu::new(self.counters, context) }?);
        }
        let index = known.unwrap_or(self.gpus.len() - 1);
        Ok(&mut self.gpus[index])
    }

    /// For a context that is about to be destroyed.
    pub fn forget(&mut self, context: CUcontext) {
        self.gpus.retain(|gpu| gpu.context != context);
    }

    /// Returns the number of passes, with the GPU idle and the counters ours.
    fn take_over(&mut self, context: CUcontext) -> Result<(Hold, usize), Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (hold, metrics) = (self.counters.hold().map_err(Error::Other)?, self.metrics.clone());
        // Two contexts on one GPU could not both have its counters.
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.context != context && gpu.is_claimed()) {
            gpu.wait_for_idle().map(|()| gpu.release())?;
        }
        let gpu = self.gpu(context)?;
        gpu.wait_for_idle()?;
        let passes = gpu.claim(&metrics);
        self.failure = passes.clone().err().filter(|error| !matches!(error, Error::Busy));
        Ok((hold, passes?))
    }

    /// Returns false if the counters are still ours.
    pub fn release(&mut self) -> bool {
        if self.stretch.is_none()
            && self.gpus.iter().any(Gpu::is_claimed)
            && let Ok(_hold) = self.counters.hold()
        {
            for gpu in self.gpus.iter_mut().filter(|gpu| gpu.is_claimed()) {
                let _ = gpu.wait_for_idle().map(|()| gpu.release());
            }
        }
        !self.gpus.iter().any(Gpu::is_claimed)
    }

    /// If `proceed` is not called, timing has not been touched.
    pub fn kernel(&mut self, launch: &Launch, proceed: Proceed) -> Result<Outcome, Error> {
        let counters = self.counters;
        let slot = self.slot(&launch.kernel)?;
        let (hold, passes) = self.take_over(launch.context)?;
        let is_replayed = passes > 1 && self.pass.is_none();
        if is_replayed && counters.hazards.is_shared.load(SeqCst) {
            return Err(other(SHARED));
        } else if is_replayed && !launch.can_repeat() {
            return Err(other("it was launched with cuLaunch or cuLaunchGrid"));
        }
        // The launch call may wait for its kernel, and that for another thread.
        let proceed = &mut || {
            counters.tracer.gate.release_after(counters.tracer.recorder.settings.metrics_timeout);
            proceed()
        };
        let _flushes = hold.stop_flushes(counters);
        let _untimed = hold.stop_timing().map_err(Error::Other)?;
        launch.load(&counters.driver);
        if is_replayed {
            return self.replay(launch, passes, proceed);
        }
        self.start(launch.context, slot, Scope::Kernel)?;
        let has_run = proceed();
        let was_alone = counters.tracer.gate.keep_holding();
        let outcome = self.stop(launch.context, slot, passes);
        match (has_run, was_alone) {
            (false, _) => Ok(Outcome::NotRun),
            (_, false) => Err(other(NOT_ALONE)),
            _ => outcome,
        }
    }

    /// The program's own launch comes first and is in no pass. So a kernel that waits for the
    /// program is found out before CUPTI could hang on it, and whenever a step fails, the kernel has
    /// had its effect exactly once.
    fn replay(
        &mut self,
        launch: &Launch,
        passes: usize,
        proceed: Proceed,
    ) -> Result<Outcome, Error> {
        let (counters, empties_cache, noisy_until) =
            (self.counters, self.empties_cache, self.noisy_until);
        let gpu = self.gpu(launch.context)?;
        let buffer = empties_cache.then(|| gpu.cache_buffer()).transpose()?;
        let mut saved = Saved::new(counters, launch.context).map_err(Error::Other)?;
        let mut all_passes = || {
            if !proceed() {
                return Ok(Outcome::NotRun);
            } else if !counters.tracer.gate.keep_holding() {
                return Err(other(NOT_ALONE));
            }
            gpu.wait_for_idle()?;
            sleep_until(noisy_until);
            let mut data = Vec::new();
            for pass in 0..passes {
                if counters.is_ending() {
                    return Err(other(ENDING));
                } else if !saved.is_host_unchanged() {
                    return Err(other(PINNED_CHANGES));
                }
                saved.restore().map_err(Error::Other)?;
                let emptied = buffer.as_ref().map_or(Ok(()), |buffer| buffer.empty_cache());
                let started = emptied
                    .map_err(Error::from)
                    .and_then(|()| gpu.start(&data, pass, Scope::Kernel));
                let repeated = launch.repeat(&counters.driver);
                let stopped = started.and_then(|()| gpu.stop());
                if let Err(error) = &repeated
                    && launch.repeat(&counters.driver).is_err()
                {
                    let kernel = &launch.kernel;
                    counters.tracer.recorder.warn(format!(
                        "a replay undid {kernel}, so the program's results are WRONG: {error}"
                    ));
                }
                gpu.wait_for_idle()?;
                repeated?;
                data = stopped?;
            }
            gpu.evaluate(&data).map(Outcome::Read)
        };
        let outcome = all_passes();
        if gpu.is_stuck() {
            gpu.keep_until_idle(Box::new((saved, buffer)));
        } else {
            self.noisy_until = saved.free();
        }
        outcome
    }

    pub fn begin_stretch(&mut self, context: CUcontext, name: &str) -> Result<(), Error> {
        if self.stretch.is_some() {
            return Err(other("another annotation is being counted"));
        }
        let (tracer, slot) = (self.counters.tracer, self.slot(name)?);
        let (hold, passes) = self.take_over(context)?;
        let flushes = hold.stop_flushes(self.counters);
        // An untimed replay of a graph would overwrite the times of one that is not delivered yet.
        flushes.iter().for_each(|_| tracer.flush_in_turn(false));
        let untimed = hold.stop_timing().map_err(Error::Other)?;
        self.start(context, slot, Scope::Stretch)?;
        tracer.gate.occupy();
        self.counters.parked.fetch_add(1, SeqCst);
        tracer.recorder.note(Timing::Counting(true));
        self.stretch = Some(Stretch { context, untimed, slot, passes });
        Ok(())
    }

    /// `None` if there is none.
    pub fn end_stretch(&mut self) -> Option<Result<Outcome, Error>> {
        let (counters, Stretch { context, untimed, slot, passes }) =
            (self.counters, self.stretch.take()?);
        let hold = counters.hold();
        let is_known = self.gpus.iter().any(|gpu| gpu.context == context);
        let outcome = match is_known {
            true => self.stop(context, slot, passes),
            false => Err(other("its context was destroyed")),
        };
        let _flushes = hold.as_ref().map(|hold| hold.stop_flushes(counters));
        drop(untimed);
        counters.tracer.recorder.note(Timing::Counting(false));
        counters.parked.fetch_sub(1, SeqCst);
        counters.tracer.gate.leave();
        Some(outcome)
    }

    /// Where the data of the next kernel or stretch wait between a benchmark's calls, if they do.
    fn slot(&mut self, name: &str) -> Result<Option<usize>, Error> {
        let Some(pass) = self.pass else { return Ok(None) };
        let index = self.next_slot;
        self.next_slot += 1;
        if index >= MOST_SLOTS {
            return Err(Error::Other(format!("one call may count at most {MOST_SLOTS} kernels")));
        } else if pass == 0 {
            self.slots.push(Slot { name: name.into(), ..Slot::default() });
        }
        let fits = self.slots.get(index).is_some_and(|it| it.name == name && it.passes == pass);
        if fits { Ok(Some(index)) } else { Err(other(DIFFERS)) }
    }

    fn start(
        &mut self,
        context: CUcontext,
        slot: Option<usize>,
        scope: Scope,
    ) -> Result<(), Error> {
        let data = slot.map(|slot| std::mem::take(&mut self.slots[slot].data)).unwrap_or_default();
        let (pass, empties_cache) = (self.pass.unwrap_or(0), self.empties_cache);
        let gpu = self.gpu(context)?;
        if empties_cache {
            let buffer = gpu.cache_buffer()?;
            buffer.empty_cache()?;
            gpu.keep_until_idle(Box::new(buffer));
        }
        gpu.start(&data, pass, scope)
    }

    fn stop(
        &mut self,
        context: CUcontext,
        slot: Option<usize>,
        passes: usize,
    ) -> Result<Outcome, Error> {
        let gpu = self.gpu(context)?;
        let data = gpu.stop()?;
        gpu.wait_for_idle()?;
        match slot.map(|slot| &mut self.slots[slot]).filter(|slot| slot.passes + 1 < passes) {
            Some(slot) => {
                (slot.data, slot.passes) = (data, slot.passes + 1);
                Ok(Outcome::Pass)
            }
            None => self.gpu(context)?.evaluate(&data).map(Outcome::Read),
        }
    }
}

fn sleep_until(moment: Instant) {
    std::thread::sleep(moment.saturating_duration_since(Instant::now()));
}
