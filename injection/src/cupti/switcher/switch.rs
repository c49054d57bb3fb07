//! One switch of kernel timing, which holds the program's launches while it is made.

use crate::cupti::CuptiParts;
use crate::cupti::client::Refusal;
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::cupti::guest::Need;
use crate::cupti::launch_gate::LaunchGate;
use crate::cupti::obstacle::Obstacle;
use crate::cupti::subscribe::{Callbacks, subscribe};
use crate::os::wait::wait_closely;
use crate::repeats;
use cupti_sys::idle::ContextEvents;
use kerntally_collector::event::Timing;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

/// While nobody waits at it, a gate may stay closing for this long.
const SHUT_TIMEOUT: Duration = Duration::from_millis(50);
/// How long CUPTI's thread may take to hand over what a flush has released.
const DELIVERY: Duration = Duration::from_millis(5);
/// Attaching takes some tens of megabytes of each GPU, which a full one must keep for the program.
const MIN_FREE_BYTES: usize = 128 << 20;

/// The four ways to change whether kernels are timed.
#[derive(Clone, Copy, PartialEq)]
pub enum Switch {
    Attach,
    Detach,
    Enable,
    Disable,
}

/// Why a switch was not made.
pub enum Failure {
    /// The program's calls or its work did not end in time.
    Busy,
    /// There is no point in trying again soon.
    Refused(String),
    /// From now on, timing is to be switched with CUPTI attached.
    Barred(Obstacle),
}

/// What a switch needs, and how long the program may be held for it.
pub struct Attempt<'a> {
    pub parts: &'a CuptiParts,
    pub callbacks: &'a Callbacks,
    pub patience: Duration,
    /// The user has not asked for what follows to be timed.
    pub is_optional: bool,
    /// Without us, the guest would attach CUPTI whatever the GPU is doing.
    pub is_for_guest: bool,
}

/// A gate that is shut, until this is dropped.
struct Shut<'a>(&'a LaunchGate);

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        self.0.open();
    }
}

impl Attempt<'_> {
    pub fn make(&self, switch: Switch) -> Result<(), Failure> {
        let (outer, inner) = (&DRIVER_CALLS.gate, self.parts.gate);
        // CUPTI 13.5 stamps the end of a kernel late if a flush meets it, so where it can, a switch
        // that has to flush first lets the GPU finish.
        let waits_for_gpu = match switch {
            Switch::Attach | Switch::Detach => true,
            // A guest may ask from a callback, and so from inside the outer gate.
            Switch::Disable => DRIVER_CALLS.are_wrapped.load(SeqCst) && !self.is_for_guest,
            Switch::Enable => false,
        };
        let _outer = waits_for_gpu.then(|| self.shut(outer)).transpose()?;
        let _inner = matches!(switch, Switch::Enable | Switch::Disable)
            .then(|| self.shut(inner))
            .transpose()?;
        // What a launcher has waited so far is part of its patience.
        let waited = outer.waiting_for().max(inner.waiting_for());
        let deadline = Instant::now() + self.patience.saturating_sub(waited);
        match switch {
            Switch::Attach => self.attach(deadline),
            Switch::Detach => self
                .parts
                .guest
                .visits
                .excluding(|| self.detach(deadline))
                .unwrap_or(Err(Failure::Busy)),
            Switch::Enable => self.set_timing(true),
            Switch::Disable => {
                let _ = waits_for_gpu.then(|| self.wait_until_idle(deadline));
                self.disable(deadline)
            }
        }?;
        self.parts.timing.switches.fetch_add(1, Relaxed);
        Ok(())
    }

    fn shut<'a>(&self, gate: &'a LaunchGate) -> Result<Shut<'a>, Failure> {
        let is_shut = gate.shut(SHUT_TIMEOUT.max(self.patience), self.patience);
        is_shut.then(|| Shut(gate)).ok_or(Failure::Busy)
    }

    fn attach(&self, deadline: Instant) -> Result<(), Failure> {
        let CuptiParts { queues, timing, .. } = self.parts;
        if !self.is_for_guest
            && self.wait_until_idle(deadline)? < MIN_FREE_BYTES
            && self.is_optional
        {
            return Err(Failure::Refused("a GPU has almost no memory free".into()));
        }
        still_shut()?;
        repeats::suspend(queues);
        // SAFETY: these callbacks served the first client.
        let outcome = unsafe { subscribe(self.parts, self.callbacks, || timing.set_timing(true)) };
        outcome.map_err(|refusal| match refusal {
            Refusal::Taken => {
                timing.add_obstacle(Obstacle::OtherProfiler);
                Failure::Refused("another profiler has taken CUPTI".into())
            }
            Refusal::Unusable(reason) => {
                timing.add_obstacle(Obstacle::Refused);
                Failure::Refused(reason)
            }
        })?;
        queues.emit_timing_event(Timing::On);
        DRIVER_CALLS.is_detached.store(false, SeqCst);
        Ok(())
    }

    fn detach(&self, deadline: Instant) -> Result<(), Failure> {
        let CuptiParts { calls, client, buffers, library, flushes, queues, timing, .. } =
            *self.parts;
        // The last calls may have raised one.
        let is_needed = DRIVER_CALLS.is_setting_up() || self.parts.guest.need() != Need::Nothing;
        if timing.obstacle().is_some() || is_needed {
            return Err(Failure::Busy);
        }
        self.wait_until_idle(deadline)?;
        flushes.flush(library, true, true);
        let has_all = || !buffers.counts().has_loans_out() && buffers.unanswered_graphs.is_empty();
        if !wait_closely(DELIVERY, has_all) {
            return Err(Failure::Barred(Obstacle::MissingRecords));
        }
        still_shut()?;
        // SAFETY: every call that has a callback is held at the gate, and the GPU is idle.
        unsafe { client.finalize() }.map_err(|_| Failure::Barred(Obstacle::Refused))?;
        calls.correlations.restart();
        timing.is_timing.store(false, SeqCst);
        timing.detaches.fetch_add(1, Relaxed);
        queues.emit_timing_event(Timing::Off { is_detached: true });
        DRIVER_CALLS.setups_go_unseen.store(false, SeqCst);
        DRIVER_CALLS.is_detached.store(true, SeqCst);
        Ok(())
    }

    /// An untimed launch of a graph would overwrite the times of a timed one that has not been
    /// delivered, so all must have been.
    fn disable(&self, deadline: Instant) -> Result<(), Failure> {
        let CuptiParts { buffers, library, flushes, timing, .. } = *self.parts;
        let has_all = || {
            flushes.flush(library, false, false);
            !buffers.counts().has_loans_out()
        };
        if flushes.is_cuda_up() && !wait_closely(time_until(deadline), has_all) {
            return Err(Failure::Busy);
        }
        timing.has_stayed_attached.store(true, Relaxed);
        self.set_timing(false)
    }

    fn set_timing(&self, is_on: bool) -> Result<(), Failure> {
        let CuptiParts { flushes, queues, timing, .. } = self.parts;
        // A guest may be flushing.
        let _turn = flushes.turn_within(self.patience).ok_or(Failure::Busy)?;
        if let Err(reason) = timing.set_timing(is_on) {
            timing.stop_switching();
            return Err(Failure::Refused(reason));
        }
        queues.emit_timing_event(if is_on {
            Timing::On
        } else {
            Timing::Off { is_detached: false }
        });
        Ok(())
    }

    /// CUPTI would wait for the GPU itself, but for as long as that takes. Returns the least free
    /// memory of any GPU that is in use.
    fn wait_until_idle(&self, deadline: Instant) -> Result<usize, Failure> {
        let driver = self.parts.library.driver().filter(|it| it.cuCtxRecordEvent.is_ok());
        let driver = driver.ok_or(Failure::Barred(Obstacle::OldDriver))?;
        if DRIVER_CALLS.captures.has_any() {
            return Err(Failure::Busy);
        }
        let contexts = DRIVER_CALLS.contexts().clone();
        let contexts: Vec<_> =
            contexts.into_iter().map(std::ptr::with_exposed_provenance_mut).collect();
        let refused = |error: cupti_sys::DriverError| Failure::Refused(error.to_string());
        // SAFETY: the calls that make or destroy a context, or begin a capture, are held.
        let events = unsafe { ContextEvents::record(driver, &contexts) }.map_err(refused)?;
        // Even on an idle GPU, an event takes a moment.
        let timeout = time_until(deadline).max(Duration::from_micros(500));
        let mut outcome = Ok(false);
        wait_closely(timeout, || {
            outcome = events.have_completed();
            !matches!(outcome, Ok(false))
        });
        outcome.map_err(refused)?.then_some(events.free_bytes).ok_or(Failure::Busy)
    }
}

fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// The driver or a flush may have taken so long that the launchers have gone on.
fn still_shut() -> Result<(), Failure> {
    if DRIVER_CALLS.gate.is_shut() { Ok(()) } else { Err(Failure::Busy) }
}
