//! Runs one kernel again for each pass, from the memory that it began with.
//!
//! The program's own launch comes first and is in no pass. So a kernel that waits for the program is
//! found out before CUPTI could hang on it, and whenever a step fails, the kernel has had its effect
//! exactly once.

use super::Counters;
use super::cache::Buffer;
use super::gpu::Gpu;
use super::launch::Launch;
use super::memory::{PINNED_CHANGES, Saved};
use super::quiet::ENDING;
use cupti_sys::counters::Error;
use kerntally_collector::counters::Outcome;
use std::time::Instant;

/// Lets the program make its launch call, and returns whether that succeeded.
type Proceed<'a> = &'a mut dyn FnMut() -> Result<bool, Error>;

pub struct Replay<'a> {
    pub counters: &'static Counters,
    pub launch: &'a Launch,
    pub passes: usize,
    pub empties_cache: bool,
    /// Until then the driver is wiping the last copy of memory.
    pub noisy_until: Instant,
}

impl Replay<'_> {
    pub fn run(&mut self, gpu: &mut Gpu, proceed: Proceed) -> Result<Outcome, Error> {
        let buffer = self.empties_cache.then(|| gpu.cache_buffer()).transpose()?;
        let mut saved = Saved::new(self.counters, self.launch.context)?;
        let (has_run, is_idle) = (proceed(), gpu.wait_for_idle());
        let outcome = is_idle.and(has_run).and_then(|has_run| match has_run {
            true => self.all_passes(gpu, &mut saved, buffer.as_ref()),
            false => Ok(Outcome::NotRun),
        });
        if gpu.is_stuck() {
            gpu.keep_until_idle(Box::new((saved, buffer)));
        } else {
            self.noisy_until = saved.free();
        }
        outcome
    }

    fn all_passes(
        &self,
        gpu: &mut Gpu,
        saved: &mut Saved,
        buffer: Option<&Buffer>,
    ) -> Result<Outcome, Error> {
        let Self { counters, launch, .. } = *self;
        std::thread::sleep(self.noisy_until.saturating_duration_since(Instant::now()));
        let mut outcome = Outcome::Pass;
        for _ in 0..self.passes {
            if counters.is_ending() {
                return Err(ENDING.into());
            } else if !saved.is_host_unchanged() {
                return Err(PINNED_CHANGES.into());
            }
            saved.restore()?;
            // The kernel is undone, so it is launched whatever else fails.
            let emptied = buffer.map_or(Ok(()), Buffer::empty_cache);
            let started = emptied.map_err(Error::from).and_then(|()| gpu.start());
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
            outcome = stopped?;
        }
        Ok(outcome)
    }
}
