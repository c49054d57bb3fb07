//! Runs one kernel again for each pass, from the memory that it began with.
//!
//! The program's own launch comes first and is in no pass. So a kernel that waits for the program
//! is found out before CUPTI could hang on it, and a replay can be given up between any two passes.
//! Only from the start of a restore to the next launch has the kernel not had its effect.

use super::checkpoint::MemoryCheckpoint;
use super::effect::KernelEffect;
use super::exclusive::ExclusiveGpu;
use super::gpu_context::GpuContext;
use super::l2_flush::L2Buffer;
use super::relaunch::Relaunch;
use super::shared::Shared;
use cupti_sys::counters::Error;
use kerntally_collector::event::counters::CounterOutcome;
use std::time::Instant;

/// The passes over one launch.
pub struct Replay<'a> {
    pub shared: &'static Shared,
    pub hold: &'a mut ExclusiveGpu,
    pub launch: &'a Relaunch,
    pub effect: &'a KernelEffect,
    pub passes: usize,
    pub empties_cache: bool,
    /// Until then the driver is wiping the last copy of memory.
    pub noisy_until: Instant,
}

impl Replay<'_> {
    /// `proceed` lets the program make its launch call, and returns whether that succeeded.
    pub fn run(
        &mut self,
        gpu: &mut GpuContext,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<CounterOutcome, Error> {
        let buffer = self.empties_cache.then(|| gpu.cache_buffer()).transpose()?;
        let mut saved = MemoryCheckpoint::new(self.shared, self.launch.context, !gpu.has_restored)?;
        let outcome = self.run_saved(gpu, &mut saved, buffer.as_ref(), proceed);
        if gpu.is_stuck() || gpu.is_lost() || self.hold.renew().is_err() {
            gpu.keep_until_idle(Box::new((saved, buffer)));
        } else {
            self.noisy_until = saved.free();
        }
        outcome
    }

    fn run_saved(
        &mut self,
        gpu: &mut GpuContext,
        saved: &mut MemoryCheckpoint,
        buffer: Option<&L2Buffer>,
        proceed: &mut dyn FnMut() -> bool,
    ) -> Result<CounterOutcome, Error> {
        // A trial: before the kernel has run, a restore changes nothing, however far it gets.
        if !gpu.has_restored {
            self.check_restore_is_harmless(saved)?;
            saved.restore()?;
            gpu.wait_for_idle()?;
            gpu.has_restored = true;
        }
        let has_run = self.hold.let_launch(proceed);
        // Without a hold, the wait could spoil another thread's capture.
        if self.hold.renew().is_ok() {
            gpu.wait_for_idle()?;
        }
        if !has_run? {
            return Ok(CounterOutcome::NotRun);
        }
        std::thread::sleep(self.noisy_until.saturating_duration_since(Instant::now()));
        let mut outcome = CounterOutcome::Pass;
        for _ in 0..self.passes {
            outcome = self.pass(gpu, saved, buffer)?;
        }
        Ok(outcome)
    }

    fn check_restore_is_harmless(&self, saved: &MemoryCheckpoint) -> Result<(), Error> {
        self.shared.availability.check_may_count()?;
        saved.check_host_is_unchanged()?;
        Ok(self.hold.renew()?)
    }

    fn pass(
        &self,
        gpu: &mut GpuContext,
        saved: &mut MemoryCheckpoint,
        buffer: Option<&L2Buffer>,
    ) -> Result<CounterOutcome, Error> {
        let Self { shared, launch, effect, .. } = *self;
        self.check_restore_is_harmless(saved)?;
        effect.step(true)?;
        saved.restore()?;
        // The restore may have undone other threads' work too.
        self.hold.renew()?;

        // The kernel is undone, so it is launched whatever else fails.
        let emptied = buffer.map_or(Ok(()), L2Buffer::empty_cache);
        let started = emptied.map_err(Error::from).and_then(|()| gpu.start());
        effect.step(true)?;
        let repeated = launch.repeat(&shared.driver);
        if repeated.is_ok() {
            effect.step(false)?;
        }
        let stopped = started.and_then(|()| gpu.stop());
        if repeated.is_err() {
            effect.step(true)?;
            launch.repeat(&shared.driver)?;
            effect.step(false)?;
        }
        self.hold.renew()?;
        gpu.wait_for_idle()?;
        repeated?;
        stopped
    }
}
