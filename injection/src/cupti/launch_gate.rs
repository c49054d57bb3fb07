//! Keeps launchers out while kernel timing is switched, which CUPTI does not survive otherwise.
//!
//! ```text
//! open ──close──► closing ──(no call is running)──► shut ──► open
//!                    └──(a launcher has waited long enough)──► open
//! ```
//!
//! A replay for counters, or a launch that needs timing off, also *holds* it. A hold lapses unless
//! it is renewed in time, so a holder that hangs does not keep the program waiting for ever.

use crate::os::wait::Deadline;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The state is these three flags over the number of calls that are running.
const HELD: u64 = 1 << 61;
const CLOSING: u64 = 1 << 62;
const SHUT: u64 = 1 << 63;
const CALLS: u64 = HELD - 1;

/// A longer step in a wait means that the whole process was stopped, the switch included.
const MAX_STEP: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(2);

/// One hold of the gate, by its number. It tells a holder whose hold has lapsed from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lease(u64);

/// Keeps launch calls out while timing is switched or a kernel is replayed.
pub struct LaunchGate {
    state: AtomicU64,
    /// How long a launcher waits for CUPTI to switch.
    switch_timeout: Duration,
    /// How long a launcher waits for other threads' calls to return.
    patience_ns: AtomicU64,
    /// How long the launcher that came first has waited so far.
    waiting_ns: AtomicU64,
    /// The longest wait that has ended since this was last taken.
    waited_ns: AtomicU64,
    /// Calls that went in during a switch, because it took too long.
    pub breaches: AtomicU64,
    /// The process that holds it. A forked child has no thread that would let go.
    holder: AtomicU32,
    leases: AtomicU64,
    /// The hold that is in force, and when those who wait may end it.
    hold: Mutex<Option<(Lease, Deadline)>>,
}

impl LaunchGate {
    pub const fn new(switch_timeout: Duration) -> Self {
        Self {
            state: AtomicU64::new(0),
            switch_timeout,
            patience_ns: AtomicU64::new(0),
            waiting_ns: AtomicU64::new(0),
            waited_ns: AtomicU64::new(0),
            breaches: AtomicU64::new(0),
            holder: AtomicU32::new(0),
            leases: AtomicU64::new(0),
            hold: Mutex::new(None),
        }
    }

    /// Each call must be followed by one of [`Self::leave`].
    #[inline]
    pub fn enter(&self) {
        if !self.try_enter() {
            self.wait_and_enter();
        }
    }

    #[inline(always)]
    pub fn try_enter(&self) -> bool {
        self.state
            .fetch_update(AcqRel, Acquire, |state| (state <= CALLS).then_some(state + 1))
            .is_ok()
    }

    #[cold]
    fn wait_and_enter(&self) {
        let (mut last_look, mut waited) = (Instant::now(), Duration::ZERO);
        while !self.try_enter() {
            if self.wait_while_held() {
                continue;
            }
            if waited > self.switch_timeout {
                self.breaches.fetch_add(1, Relaxed);
                self.state.fetch_add(1, AcqRel);
                self.open();
                break;
            }
            if waited > Duration::from_nanos(self.patience_ns.load(Relaxed)) {
                self.state.fetch_and(!CLOSING, AcqRel);
            }
            if waited > POLL {
                std::thread::sleep(Duration::from_micros(50));
            }
            std::thread::yield_now();
            let now = Instant::now();
            waited += (now - std::mem::replace(&mut last_look, now)).min(MAX_STEP);
            self.waiting_ns.fetch_max(waited.as_nanos() as u64, Relaxed);
        }
        self.waited_ns.fetch_max(waited.as_nanos() as u64, Relaxed);
        self.waiting_ns.store(0, Relaxed);
    }

    /// Returns whether this was the last call that a switch was waiting for.
    #[inline]
    pub fn leave(&self) -> bool {
        self.state.fetch_sub(1, AcqRel) == CLOSING + 1
    }

    /// Makes launchers wait, for no longer than `patience` unless [`Self::shut`] follows.
    pub fn close(&self, patience: Duration) {
        self.patience_ns.store(patience.as_nanos() as u64, Relaxed);
        let closed = |state| (state & SHUT == 0).then_some(state | CLOSING);
        let _ = self.state.fetch_update(AcqRel, Acquire, closed);
    }

    /// False once a launcher has given up waiting.
    pub fn is_shut(&self) -> bool {
        self.state.load(SeqCst) & SHUT != 0
    }

    /// In a forked child, which has none of the threads that were inside.
    pub fn reset(&self) {
        self.state.store(0, Relaxed);
    }

    /// Returns false, with the gate open, if some call did not return within `timeout`, or kept a
    /// launcher waiting beyond `patience`. `leave`'s caller must unpark this thread.
    pub fn shut(&self, timeout: Duration, patience: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        self.close(patience);
        while let Err(state) = self.state.compare_exchange(CLOSING, SHUT, AcqRel, Acquire) {
            if state & CLOSING == 0 || Instant::now() >= deadline {
                self.open();
                return false;
            }
            std::thread::park_timeout(POLL);
        }
        true
    }

    pub fn open(&self) {
        self.state.fetch_and(CALLS | HELD, AcqRel);
    }

    /// Holds it for up to `limit`, unless another thread does. Those inside may still be there.
    pub fn try_hold(&self, limit: Duration) -> Option<Lease> {
        self.end_lapsed_hold();
        let mut hold = self.hold();
        if self.is_held() {
            return None;
        }
        let lease = Lease(self.leases.fetch_add(1, Relaxed));
        *hold = Some((lease, Deadline::after(limit)));
        self.holder.store(std::process::id(), Relaxed);
        self.state.fetch_or(HELD, SeqCst);
        Some(lease)
    }

    /// Makes the hold last for `limit` from now. Returns false if it has already ended.
    pub fn renew(&self, lease: Lease, limit: Duration) -> bool {
        let mut hold = self.hold();
        let is_in_force = hold.as_ref().is_some_and(|(current, _)| *current == lease);
        if is_in_force {
            *hold = Some((lease, Deadline::after(limit)));
        }
        is_in_force
    }

    pub fn release(&self, lease: Lease) {
        self.end_hold_if(|(current, _)| *current == lease);
    }

    /// For a holder that is known to hang.
    pub fn break_hold(&self) {
        self.end_hold_if(|_| true);
    }

    fn end_lapsed_hold(&self) {
        if self.is_held() && self.holder.load(Relaxed) != std::process::id() {
            self.state.fetch_and(!HELD, AcqRel);
        } else {
            self.end_hold_if(|(_, deadline)| deadline.has_passed());
        }
    }

    fn end_hold_if(&self, is_over: impl FnOnce(&mut (Lease, Deadline)) -> bool) {
        let mut hold = self.hold();
        if hold.take_if(is_over).is_some() {
            self.state.fetch_and(!HELD, AcqRel);
        }
    }

    pub fn is_held(&self) -> bool {
        self.state.load(SeqCst) & HELD != 0
    }

    /// Returns whether it was held.
    pub fn wait_while_held(&self) -> bool {
        let was_held = self.is_held();
        while self.is_held() {
            std::thread::sleep(Duration::from_micros(200));
            self.end_lapsed_hold();
        }
        was_held
    }

    /// Whether no switch is under way, and only `parked` calls are inside. Those are read second,
    /// since one may leave in between.
    pub fn has_only(&self, parked: &AtomicU64) -> bool {
        self.state.load(SeqCst) & (SHUT | CALLS) <= parked.load(SeqCst)
    }

    /// [`Self::enter`] for the thread that holds it.
    pub fn occupy(&self) {
        self.state.fetch_add(1, AcqRel);
    }

    fn hold(&self) -> MutexGuard<'_, Option<(Lease, Deadline)>> {
        self.hold.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The longest wait so far, since [`Self::take_waited_ns`].
    pub fn waiting_for(&self) -> Duration {
        Duration::from_nanos(self.waiting_ns.load(Relaxed).max(self.waited_ns.load(Relaxed)))
    }

    pub fn take_waited_ns(&self) -> u64 {
        self.waited_ns.swap(0, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_stops_the_switch_and_not_the_other_launchers() {
        let gate = LaunchGate::new(Duration::from_secs(1));
        gate.enter();
        std::thread::scope(|scope| {
            let switch = scope.spawn(|| gate.shut(Duration::from_secs(600), POLL));
            while !switch.is_finished() {
                gate.enter();
                gate.leave();
            }
            assert!(!switch.join().unwrap());
        });
        gate.leave();
        assert!(gate.shut(Duration::ZERO, POLL));
        assert_eq!(gate.breaches.load(Relaxed), 0);
    }

    #[test]
    fn a_hold_that_has_lapsed_can_neither_renew_nor_end_the_next() {
        let gate = LaunchGate::new(Duration::from_secs(1));
        let first = gate.try_hold(POLL).unwrap();
        assert!(gate.wait_while_held());
        let second = gate.try_hold(Duration::from_secs(600)).unwrap();

        assert!(!gate.renew(first, POLL));
        gate.release(first);
        assert!(gate.try_hold(POLL).is_none());
        gate.release(second);
        assert!(!gate.is_held());
    }
}
