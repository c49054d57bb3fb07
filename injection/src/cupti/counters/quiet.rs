//! Gives the worker the GPU to itself.

use super::super::Tracer;
use super::Counters;
use crate::recorder::{Stage, wait_until};
use crate::signals;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::SeqCst;

pub const ENDING: &str = "the program is ending";

/// While it lives, the program's threads wait before any CUDA call, and timing is not switched.
pub struct Hold(&'static Tracer);

/// While it lives, nothing is timed. Both ends need a [`Hold`] and an idle GPU.
pub struct Untimed {
    tracer: &'static Tracer,
    was_timing: bool,
}

impl Counters {
    pub(super) fn is_ending(&self) -> bool {
        self.tracer.recorder.has_reached(Stage::Ending) || signals::is_dying()
    }

    /// Returns false if `is_done` did not hold within `--metrics-timeout`.
    pub(super) fn wait(&self, is_done: impl Fn() -> bool) -> bool {
        let timeout = self.tracer.recorder.settings.metrics_timeout;
        wait_until(timeout, || is_done() || self.is_ending()) && is_done()
    }

    pub(super) fn hold(&self) -> Result<Hold, String> {
        let gate = &self.tracer.gate;
        gate.hold();
        let hold = Hold(self.tracer);
        if self.is_ending() {
            Err(ENDING.into())
        } else if !self.wait(|| gate.has_only(self.parked.load(SeqCst))) {
            Err("another thread stayed in a CUDA call for longer than --metrics-timeout".into())
        } else if self.hazards.is_capturing() {
            Err(CAPTURING.into())
        } else {
            Ok(hold)
        }
    }
}

pub const CAPTURING: &str = "a CUDA graph is being captured";

impl Hold {
    /// Keeps the flusher out too, if it lets go in time.
    pub fn stop_flushes(&self, counters: &Counters) -> Option<MutexGuard<'static, ()>> {
        counters.wait(|| self.0.flusher.turn.try_lock().is_ok());
        self.0.flusher.turn.try_lock().ok()
    }

    /// Kernel timing adds instructions of its own to a kernel, which the counters would see.
    pub fn stop_timing(&self) -> Result<Untimed, String> {
        let (tracer, was_timing) = (self.0, self.0.switch.is_timing.load(SeqCst));
        if was_timing {
            tracer
                .set_records(false)
                .map_err(|it| format!("timing cannot be turned off ({it})"))?;
        }
        Ok(Untimed { tracer, was_timing })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.gate.release();
    }
}

impl Drop for Untimed {
    fn drop(&mut self) {
        if let Some(Err(reason)) = self.was_timing.then(|| self.tracer.set_records(true)) {
            self.tracer.recorder.warn(format!("CUPTI refused to time kernels again ({reason})"));
        }
    }
}
