//! Gives the worker the GPU to itself.

use super::super::Tracer;
use super::super::gate::Lease;
use super::Counters;
use crate::deadline::wait_until;
use crate::recorder::Stage;
use crate::signals;
use cupti_sys::counters::Error;
use std::sync::MutexGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A wait that the program can be made to pay again and again.
pub const SHORT_WAIT: Duration = Duration::from_millis(20);
pub const ENDING: &str = "the program is ending";
pub const CAPTURING: &str = "a CUDA graph is being captured";
const CROWDED: &str = "another thread stayed in a CUDA call for longer than --metrics-timeout";
const LAPSED: &str = "the program's other threads could not be kept out of CUDA";

/// The worker's hold of the gate. Until it lapses, the program's threads wait before any CUDA call, and
/// nobody else switches timing.
pub struct ExclusiveGpu {
    counters: &'static Counters,
    lease: Lease,
    /// The flusher's turn.
    turn: Option<MutexGuard<'static, ()>>,
    /// Timing is turned back on at the end of the hold that has this.
    pub suspended: Option<TimingSuspended>,
}

/// A reminder that timing has been turned off, unknown to the switcher. Dropping it tells the switcher,
/// which turns timing on once that is safe. Launches count as untimed until then.
pub struct TimingSuspended(&'static Tracer);

impl Counters {
    pub(super) fn is_ending(&self) -> bool {
        self.tracer.recorder.has_reached(Stage::Ending) || signals::is_dying()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.tracer.recorder.settings.metrics_timeout
    }

    /// Returns false if `is_done` did not hold in time.
    pub(super) fn wait(&self, timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        let mut was_done = false;
        wait_until(timeout, || {
            was_done = is_done();
            was_done || self.is_ending()
        });
        was_done
    }

    /// Runs `wait` for a call that is inside the gate, which the worker may hold meanwhile. Unless
    /// the call `may_go_on` under that hold, this returns only when there is none.
    pub(super) fn park<R>(&self, wait: impl FnOnce() -> R, may_go_on: impl Fn(&R) -> bool) -> R {
        self.parked.fetch_add(1, SeqCst);
        let result = wait();
        // Either the holder sees that this is not parked, or this sees the hold.
        self.parked.fetch_sub(1, SeqCst);
        while !may_go_on(&result) && self.tracer.gate.is_held() {
            self.parked.fetch_add(1, SeqCst);
            self.tracer.gate.wait_while_held();
            self.parked.fetch_sub(1, SeqCst);
        }
        result
    }

    /// Like [`Self::wait`], but what `was_in_vain` the last time is not waited for in full again.
    fn wait_once(
        &self,
        was_in_vain: &AtomicBool,
        timeout: Duration,
        is_done: impl FnMut() -> bool,
    ) -> bool {
        let patience = if was_in_vain.load(SeqCst) { SHORT_WAIT } else { timeout };
        let is_done = self.wait(patience, is_done);
        if is_done || patience > SHORT_WAIT {
            was_in_vain.store(!is_done, SeqCst);
        }
        is_done
    }

    /// Holds the gate, if no other call stays inside it.
    fn lease_gate(&self, timeout: Duration) -> Result<Lease, &'static str> {
        let (gate, mut lease) = (&self.tracer.gate, None);
        let is_alone = self.wait_once(&self.was_crowded, timeout, || {
            lease = lease.or_else(|| gate.try_hold(self.job_timeout()));
            lease.is_some() && gate.has_only(&self.parked)
        });
        let obstacle = match lease {
            _ if self.is_ending() => ENDING,
            _ if self.tracer.has_failed() => "CUPTI has failed",
            Some(_) if is_alone && self.hazards.is_capturing() => CAPTURING,
            Some(lease) if is_alone => return Ok(lease),
            _ => CROWDED,
        };
        if let Some(lease) = lease {
            gate.release(lease);
        }
        Err(obstacle)
    }

    pub(super) fn hold(&'static self, timeout: Duration) -> Result<ExclusiveGpu, &'static str> {
        Ok(ExclusiveGpu {
            counters: self,
            lease: self.lease_gate(timeout)?,
            turn: None,
            suspended: None,
        })
    }
}

impl ExclusiveGpu {
    /// Allows time for another step. It fails if the program's threads may have made a call since the
    /// hold began, as they do unseen once CUPTI has failed.
    pub fn renew(&self) -> Result<(), &'static str> {
        self.renew_for(self.counters.job_timeout())
    }

    fn renew_for(&self, limit: Duration) -> Result<(), &'static str> {
        let tracer = self.counters.tracer;
        if tracer.gate.renew(self.lease, limit) && !tracer.has_failed() {
            Ok(())
        } else {
            Err(LAPSED)
        }
    }

    /// Runs the program's launch call, which returns whether it succeeded. That may wait for its
    /// kernel, and the kernel for another thread, so the hold lapses sooner meanwhile.
    pub fn let_launch(&mut self, proceed: &mut dyn FnMut() -> bool) -> Result<bool, Error> {
        let timeout = self.counters.timeout();
        self.renew_for(timeout)?;
        let has_run = proceed();
        if self.renew().is_ok() {
            return Ok(has_run);
        }
        // It is too late for counters, but a new hold lets this one clean up.
        self.counters.tracer.gate.release(self.lease);
        self.lease = self.counters.lease_gate(timeout).unwrap_or(self.lease);
        Err("its launch call took longer than --metrics-timeout".into())
    }

    /// Keeps the flusher out too, since a switch of timing must not meet a flush.
    pub fn stop_flushes(&mut self) -> Result<(), &'static str> {
        let counters = self.counters;
        let has_turn = counters.wait_once(&counters.was_flushing, counters.timeout(), || {
            self.turn = self.turn.take().or_else(|| counters.tracer.flusher.turn.try_lock().ok());
            self.turn.is_some()
        });
        if has_turn {
            Ok(())
        } else {
            Err("a flush of CUPTI's records took longer than --metrics-timeout")
        }
    }

    /// Kernel timing adds instructions of its own to a kernel, which the counters would see. The GPU
    /// must be idle.
    pub fn stop_timing(&mut self) -> Result<(), Error> {
        let tracer = self.counters.tracer;
        self.stop_flushes()?;
        self.renew()?;
        if tracer.switch.is_timing.load(SeqCst) {
            tracer
                .set_records(false)
                .map_err(|it| format!("timing cannot be turned off ({it})"))?;
            self.suspended = Some(TimingSuspended(tracer));
        }
        Ok(())
    }
}

impl Drop for ExclusiveGpu {
    fn drop(&mut self) {
        let tracer = self.counters.tracer;
        if let Some(suspended) = self.suspended.take()
            && self.turn.is_some()
            && self.renew().is_ok()
            && tracer.set_records(true).is_ok()
        {
            std::mem::forget(suspended);
        }
        self.turn = None;
        tracer.gate.release(self.lease);
    }
}

impl Drop for TimingSuspended {
    fn drop(&mut self) {
        self.0.switch.is_timing.store(false, SeqCst);
        self.0.flusher.wake();
    }
}
