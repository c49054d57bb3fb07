//! The part that runs in the program's CUDA calls.

use super::availability::WORKER_TIMEOUT;
use super::effect::STALLED;
use super::exclusive::{CAPTURING, SHORT_WAIT};
use super::hazards::Hazard;
use super::queries::CounterQueries;
use super::relaunch::Relaunch;
use super::shared::Shared;
use super::turn::PassTurn;
use super::worker::{Worker, WorkerJob};
use crate::cupti::activity::kernel_name;
use crate::cupti::api_calls::ApiCalls;
use crate::cupti::flush_requests::FlushRequests;
use crate::cupti::gated_call::{self, IS_INSIDE};
use crate::cupti::launch_gate::LaunchGate;
use crate::os::wait::{self, wait_until};
use crate::thread_state;
use crossbeam::channel::bounded;
use cupti_sys::cupti::*;
use cupti_sys::driver::{CUDA_ERROR_UNKNOWN, CUresult};
use kerntally_collector::base::kernel_names::is_communication;
use kerntally_collector::event::counters::{Counted, CounterOutcome};
use kerntally_collector::event::{Correlation, LaunchKind};
use kerntally_collector::profile::WHOLE_GRAPH;
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// Kept with a wanted launch, so that its exit does not take the fast path.
const IS_WANTED: u64 = !IS_INSIDE;

/// A launch that is to get counters, between its entry and its exit.
struct CountedLaunch {
    correlation: Correlation,
    kernel: String,
    began: Instant,
    /// Its turn, or what becomes of it without one.
    turn: Result<PassTurn, CounterOutcome>,
}

thread_local! {
    /// It is null between launches, so it needs no destructor.
    static COUNTED: Cell<*mut CountedLaunch> = const { Cell::new(std::ptr::null_mut()) };
}

/// What the CUDA callbacks call, once counters have been asked for.
pub struct CounterHooks {
    pub worker: &'static Worker,
    pub(super) queries: &'static CounterQueries,
    pub(super) calls: &'static ApiCalls,
    pub(super) gate: &'static LaunchGate,
    pub(super) flushes: &'static FlushRequests,
}

impl CounterHooks {
    /// For every call of the driver's that the program makes.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's, for the callback `id`.
    pub unsafe fn on_call(&self, id: CUpti_CallbackId, call: &CUpti_CallbackData) {
        let hazards = self.worker.shared.hazards;
        let is_entry = call.callbackSite == CUPTI_API_ENTER;
        // SAFETY: this function's conditions.
        unsafe {
            match hazards.of(id) {
                None => {}
                Some(_) if thread_state::is_launching() => {}
                Some(Hazard::Other) => _ = is_entry && self.gate.wait_while_held(),
                Some(_) if is_entry => gated_call::enter(self.gate, call),
                Some(hazard) => {
                    hazards.note(hazard, call);
                    gated_call::leave(self.gate, self.flushes, call);
                }
            }
        }
    }

    /// For a launch that is in its thread's ring and inside the gate.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's for the entry of that launch, whose exit must call [`Self::after`].
    pub unsafe fn before(&self, kind: LaunchKind, call: &CUpti_CallbackData) {
        // SAFETY: the conditions above.
        if let Some(counted) = unsafe { self.ask(kind, call) } {
            COUNTED.set(Box::into_raw(Box::new(counted)));
        }
    }

    /// `None` if the launch is to get no counters.
    ///
    /// # Safety
    ///
    /// As for [`Self::before`].
    unsafe fn ask(&self, kind: LaunchKind, call: &CUpti_CallbackData) -> Option<CountedLaunch> {
        let (arming, Shared { hazards, availability, .. }) =
            (&self.worker.arming, self.worker.shared);
        let name = match kind {
            _ if !arming.is_looking() => return None,
            LaunchKind::Transfer => return None,
            LaunchKind::Graph(_) => WHOLE_GRAPH.as_bytes(),
            // SAFETY: this function's conditions.
            _ => unsafe { kernel_name(call.symbolName) }.unwrap_or(b"(unnamed)"),
        };
        let (kernel, began) = (String::from_utf8_lossy(name), Instant::now());
        let communicates = is_communication(&kernel);
        if communicates {
            hazards.is_shared.store(true, SeqCst);
        }
        let asks = arming.asks_always.load(SeqCst) || self.queries.may_be_in_range();
        if !asks || availability.is_ending() {
            return None;
        }
        let correlation = self.calls.correlations.of(call.correlationId);
        let answer = self.queries.ask(correlation, &kernel);
        if answer.is_done && !arming.is_done.swap(true, SeqCst) {
            self.release_now();
        }
        if !answer.is_wanted {
            return None;
        }
        let kernel = kernel.into_owned();
        // SAFETY: this function's conditions.
        unsafe { replace_mark(call, IS_INSIDE, IS_WANTED) };
        let turn = match kind {
            LaunchKind::Graph(_) => skip("a CUDA graph's kernels cannot be replayed one by one"),
            _ if communicates || kind == LaunchKind::Kernels => {
                skip("a kernel that communicates with other processes or GPUs cannot be replayed")
            }
            _ if hazards.is_capturing() => skip(CAPTURING),
            // SAFETY: this function's conditions, and `after` waits for the worker.
            _ => PassTurn::wait_for(self.worker, unsafe { Relaunch::of(call, kernel.clone()) }),
        };
        Some(CountedLaunch { correlation, kernel, began, turn })
    }

    /// The GPU has just been idle, and may never be so again.
    fn release_now(&self) {
        let (tell, has_ended) = bounded::<()>(0);
        let job = WorkerJob::Other(Box::new(move |worker| {
            if let Some(engine) = worker.engine().as_mut() {
                engine.release(SHORT_WAIT);
            }
            drop(tell);
        }));
        let ask = || {
            self.worker.jobs.send_timeout(job, SHORT_WAIT).ok()?;
            wait::receive(&has_ended, WORKER_TIMEOUT)
        };
        self.worker.shared.lock.park(ask, |_| false);
    }

    /// # Safety
    ///
    /// `call` must be CUPTI's, for the exit of a launch.
    pub unsafe fn after(&self, call: &CUpti_CallbackData, has_failed: bool, is_captured: bool) {
        let counted = COUNTED.replace(std::ptr::null_mut());
        if counted.is_null() {
            return;
        }
        // SAFETY: `before` made the box, and the only pointer to it has just been taken.
        let CountedLaunch { correlation, kernel, began, turn } = *unsafe { Box::from_raw(counted) };
        // SAFETY: this function's conditions.
        unsafe { replace_mark(call, IS_WANTED, IS_INSIDE) };
        let is_replayed = turn.is_ok();
        let outcome = match turn {
            Ok(turn) => {
                let outcome = turn.wait_for_passes(!has_failed);
                if turn.effect.is_undone() {
                    // SAFETY: `call` is for the exit of a launch.
                    unsafe { self.fail_launch(call, &kernel, &outcome) };
                }
                outcome
            }
            Err(_) if has_failed || is_captured => CounterOutcome::NotRun,
            Err(outcome) => outcome,
        };
        // A benchmark says so itself.
        if let (CounterOutcome::Skipped(reason), false) =
            (&outcome, self.worker.arming.asks_always.load(SeqCst))
        {
            self.worker
                .shared
                .context
                .warnings
                .warn(format!("some launches got no counters: {reason}"));
        }
        let held_ns = began.elapsed().as_nanos() as u64;
        self.queries.outcomes.push(Counted { correlation, kernel, outcome, is_replayed, held_ns });
    }

    /// For a replay that has left memory in doubt. An error is all that keeps the program from
    /// going on to wrong results.
    ///
    /// # Safety
    ///
    /// `call` must be CUPTI's, for the exit of a call of the driver's.
    unsafe fn fail_launch(
        &self,
        call: &CUpti_CallbackData,
        kernel: &str,
        outcome: &CounterOutcome,
    ) {
        // SAFETY: it is null, or the `CUresult` that the driver is about to return.
        if let Some(status) = unsafe { call.functionReturnValue.cast::<CUresult>().as_mut() } {
            *status = CUDA_ERROR_UNKNOWN;
        }

        let reason =
            if let CounterOutcome::Skipped(reason) = outcome { reason } else { "no reason given" };
        self.queries.spoiled_replays.fetch_add(1, SeqCst);
        self.worker.shared.context.warnings.warn_gravely(format!(
            "a replay of {kernel} failed halfway ({reason}), so the GPU's memory may be WRONG and \
             that launch returns CUDA_ERROR_UNKNOWN; metrics that fit in one pass need no replay"
        ));
        self.worker.shared.availability.retire("an earlier replay failed halfway".into());
    }

    /// CUPTI crashes if its profiler outlives the context. So a replay stops at its next pass, and
    /// lets go of the engine. If the worker hangs, the profiler is never used again.
    pub fn context_ends(&self, context: CUcontext) {
        let Shared { hazards, availability, .. } = self.worker.shared;
        hazards.pinned.forget(context.addr());
        let forget = || {
            let Ok(mut engine) = self.worker.engine.try_lock() else { return false };
            if let Some(engine) = engine.as_mut() {
                engine.forget(context.cast());
            }
            true
        };
        availability.destroyers.fetch_add(1, SeqCst);
        if !wait_until(availability.job_timeout(), forget) {
            availability.retire(STALLED.into());
            availability.lost_contexts().push(context.addr());
        }
        availability.destroyers.fetch_sub(1, SeqCst);
    }
}

fn skip<T>(reason: &str) -> Result<T, CounterOutcome> {
    Err(CounterOutcome::Skipped(reason.into()))
}

/// # Safety
///
/// `call` must come from CUPTI.
unsafe fn replace_mark(call: &CUpti_CallbackData, old: u64, new: u64) {
    // SAFETY: this function's conditions.
    if let Some(kept) = unsafe { call.correlationData.as_mut() }.filter(|kept| **kept == old) {
        *kept = new;
    }
}
