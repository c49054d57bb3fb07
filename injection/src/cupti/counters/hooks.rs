//! The part that runs in the program's CUDA calls.

use super::super::callbacks::IS_INSIDE;
use super::super::records::kernel_name;
use super::Counters;
use super::effect::STALLED;
use super::hazards::Hazard;
use super::launch::Relaunch;
use super::quiet::{CAPTURING, SHORT_WAIT};
use super::turn::PassTurn;
use super::worker::{WORKER_TIMEOUT, WorkerJob};
use crate::deadline::{self, wait_until};
use crate::lane;
use crossbeam::channel::bounded;
use cupti_sys::cupti::*;
use cupti_sys::driver::{CUDA_ERROR_UNKNOWN, CUresult};
use kerntally_collector::counters::{Counted, Outcome};
use kerntally_collector::event::{Correlation, LaunchKind};
use kerntally_collector::kernel_names::is_communication;
use kerntally_collector::profile::WHOLE_GRAPH;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// Kept with a wanted launch, so that its exit does not take the fast path.
const IS_WANTED: u64 = !IS_INSIDE;

/// A launch that is to get counters, between its entry and its exit.
pub struct CountedLaunch {
    correlation: Correlation,
    kernel: String,
    began: Instant,
    /// Its turn, or what becomes of it without one.
    turn: Result<PassTurn, Outcome>,
    pub is_captured: bool,
}

impl Counters {
    /// For every call of the driver's. Returns `None` if it is the worker's own.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's, for the callback `id`.
    pub unsafe fn on_call(&self, id: CUpti_CallbackId, call: &CUpti_CallbackData) -> Option<()> {
        (!lane::is_excluded()).then_some(())?;
        let is_entry = call.callbackSite == CUPTI_API_ENTER;
        // SAFETY: the caller's promise.
        unsafe {
            match self.hazards.of(id) {
                None => {}
                Some(_) if lane::is_launching() => {}
                Some(Hazard::Other) => _ = is_entry && self.tracer.gate.wait_while_held(),
                Some(_) if is_entry => self.tracer.enter_gate(call, false),
                Some(hazard) => {
                    self.hazards.note(hazard, call);
                    self.tracer.leave_gate(call);
                }
            }
        }
        Some(())
    }

    /// For a launch that is in its thread's ring and inside the gate.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's for the entry of that launch, whose exit must call [`Self::after`].
    pub unsafe fn before(
        &self,
        kind: LaunchKind,
        call: &CUpti_CallbackData,
    ) -> Option<CountedLaunch> {
        let recorder = self.tracer.recorder;
        let name = match kind {
            _ if !self.is_armed.load(SeqCst) || self.is_done.load(SeqCst) => return None,
            LaunchKind::Transfer => return None,
            LaunchKind::Graph(_) => WHOLE_GRAPH.as_bytes(),
            // SAFETY: the caller's promise.
            _ => unsafe { kernel_name(call.symbolName) }.unwrap_or(b"(unnamed)"),
        };
        let (kernel, began) = (String::from_utf8_lossy(name), Instant::now());
        let communicates = is_communication(&kernel);
        if communicates {
            self.hazards.is_shared.store(true, SeqCst);
        }
        let asks = self.asks_always.load(SeqCst) || recorder.counting.may_be_in_range();
        let correlation = Correlation(call.correlationId);
        let answer = (asks && !self.is_ending())
            .then(|| recorder.counting.ask(recorder, correlation, &kernel))?;
        if answer.is_done && !self.is_done.swap(true, SeqCst) {
            self.release_now();
        }
        let kernel = answer.is_wanted.then(|| kernel.into_owned())?;
        // SAFETY: the caller's promise.
        unsafe { replace_mark(call, IS_INSIDE, IS_WANTED) };
        let turn = match kind {
            LaunchKind::Graph(_) => skip("a CUDA graph's kernels cannot be replayed one by one"),
            _ if communicates || kind == LaunchKind::Kernels => {
                skip("a kernel that communicates with other processes or GPUs cannot be replayed")
            }
            _ if self.hazards.is_capturing() => skip(CAPTURING),
            // SAFETY: the caller's promise, and `after` waits for the worker.
            _ => self.wait_for_turn(unsafe { Relaunch::of(call, kernel.clone()) }),
        };
        Some(CountedLaunch { correlation, kernel, began, turn, is_captured: false })
    }

    /// The GPU has just been idle, and may never be so again.
    fn release_now(&self) {
        let (tell, has_ended) = bounded::<()>(0);
        let job = WorkerJob::Other(Box::new(move |counters| {
            counters.engine().iter_mut().for_each(|engine| _ = engine.release(SHORT_WAIT));
            drop(tell);
        }));
        let ask = || {
            self.jobs.send_timeout(job, SHORT_WAIT).ok()?;
            deadline::receive(&has_ended, WORKER_TIMEOUT)
        };
        self.park(ask, |_| false);
    }

    /// # Safety
    ///
    /// `call` must be CUPTI's, for the exit of that launch.
    pub unsafe fn after(&self, wanted: CountedLaunch, call: &CUpti_CallbackData, has_failed: bool) {
        // SAFETY: the caller's promise.
        unsafe { replace_mark(call, IS_WANTED, IS_INSIDE) };
        let CountedLaunch { correlation, kernel, began, turn, is_captured } = wanted;
        let (recorder, is_replayed) = (self.tracer.recorder, turn.is_ok());
        let outcome = match turn {
            Ok(turn) => {
                let outcome = self.wait_for_passes(&turn, !has_failed);
                if turn.effect.is_undone() {
                    // SAFETY: `call` is for the exit of a launch.
                    unsafe { self.fail_launch(call, &kernel, &outcome) };
                }
                outcome
            }
            Err(_) if has_failed || is_captured => Outcome::NotRun,
            Err(outcome) => outcome,
        };
        // A benchmark says so itself.
        if let (Outcome::Skipped(reason), false) = (&outcome, self.asks_always.load(SeqCst)) {
            recorder.warn(format!("some launches got no counters: {reason}"));
        }
        let held_ns = began.elapsed().as_nanos() as u64;
        recorder.counting.outcomes.push(Counted {
            correlation,
            kernel,
            outcome,
            is_replayed,
            held_ns,
        });
    }

    /// For a replay that has left memory in doubt. An error is all that keeps the program from going on
    /// to wrong results.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's, for the exit of a call of the driver's.
    unsafe fn fail_launch(&self, call: &CUpti_CallbackData, kernel: &str, outcome: &Outcome) {
        // SAFETY: it is null, or the `CUresult` that the driver is about to return.
        if let Some(status) = unsafe { call.functionReturnValue.cast::<CUresult>().as_mut() } {
            *status = CUDA_ERROR_UNKNOWN;
        }
        let recorder = self.tracer.recorder;
        let reason =
            if let Outcome::Skipped(reason) = outcome { reason } else { "no reason given" };
        recorder.counting.spoiled_replays.fetch_add(1, SeqCst);
        recorder.warn_gravely(format!(
            "a replay of {kernel} failed halfway ({reason}), so the GPU's memory may be WRONG and \
             that launch returns CUDA_ERROR_UNKNOWN; metrics that fit in one pass need no replay"
        ));
        self.retire("an earlier replay failed halfway".into());
    }

    /// CUPTI crashes if its profiler outlives the context. So a replay stops at its next pass, and lets
    /// go of the engine. If the worker hangs, the profiler is never used again.
    pub fn context_ends(&self, context: CUcontext) {
        self.hazards.pinned.forget(context.addr());
        let forget = || {
            let Ok(mut engine) = self.engine.try_lock() else { return false };
            if let Some(engine) = engine.as_mut() {
                engine.forget(context.cast());
            }
            true
        };
        self.destroyers.fetch_add(1, SeqCst);
        if !wait_until(self.job_timeout(), forget) {
            self.retire(STALLED.into());
            self.lost_contexts().push(context.addr());
        }
        self.destroyers.fetch_sub(1, SeqCst);
    }
}

fn skip<T>(reason: &str) -> Result<T, Outcome> {
    Err(Outcome::Skipped(reason.into()))
}

/// # Safety
///
/// `call` must come from CUPTI.
unsafe fn replace_mark(call: &CUpti_CallbackData, old: u64, new: u64) {
    // SAFETY: the caller's promise.
    if let Some(kept) = unsafe { call.correlationData.as_mut() }.filter(|kept| **kept == old) {
        *kept = new;
    }
}
