//! Keeps launchers out while kernel timing is switched, which CUPTI does not survive otherwise.
//!
//! ```text
//! open ──close──► closing ──(no call is running)──► shut ──► open
//!                    └──(a launcher has waited long enough)──► open
//! ```
//!
//! A replay for counters, or a launch that needs timing off, also *holds* it. A hold lapses unless
//! it is renewed in time, so a holder that hangs does not keep the program waiting for ever.
//!
//! A thread counts its call in its own [`Seat`] and then reads the flags, while a switch sets a flag
//! and then reads the seats. One of them must see the other, which takes a fence on both sides.
//! With `membarrier`, the switch makes the launchers' fence for them.

use crate::os::hints::rarely;
use crate::os::wait::Deadline;
use crate::thread_state::{self, GateKind, Seat};
use rustix::thread::{MembarrierCommand, membarrier};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The state is these flags over the number of running calls of the threads that have no seat.
const UNFENCED: u64 = 1 << 60;
const HELD: u64 = 1 << 61;
const CLOSING: u64 = 1 << 62;
const SHUT: u64 = 1 << 63;
const BARRED: u64 = HELD | CLOSING | SHUT;
const CALLS: u64 = UNFENCED - 1;

/// A longer step in a wait means that the whole process was stopped, the switch included.
const MAX_STEP: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(2);

/// One hold of the gate, by its number. It tells a holder whose hold has lapsed from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lease(u64);

/// Keeps launch calls out while timing is switched or a kernel is replayed.
#[repr(C)]
pub struct LaunchGate {
    state: AtomicU64,
    kind: GateKind,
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

/// The byte of the state that has all of its flags, for assembly.
#[cfg(target_arch = "x86_64")]
impl LaunchGate {
    pub const FLAGS_AT: usize = std::mem::offset_of!(Self, state) + 7;
    pub const UNFENCED_FLAG: u8 = UNFENCED.to_le_bytes()[7];
    pub const CLOSING_FLAG: u8 = CLOSING.to_le_bytes()[7];
}

impl LaunchGate {
    pub const fn new(kind: GateKind, switch_timeout: Duration) -> Self {
        Self {
            state: AtomicU64::new(0),
            kind,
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

    /// Spares launchers their fence, where the kernel can. This may take some milliseconds.
    pub fn take_over_fences(&self) {
        let commands =
            [MembarrierCommand::RegisterPrivateExpedited, MembarrierCommand::PrivateExpedited];
        if commands.into_iter().all(|command| membarrier(command).is_ok()) {
            self.state.fetch_or(UNFENCED, SeqCst);
        }
    }

    /// The number of calls inside, none of which can have been missed if a flag was set before.
    /// `None` if that cannot be told.
    fn calls_inside(&self) -> Option<u64> {
        fence(SeqCst);
        if self.state.load(SeqCst) & UNFENCED != 0 {
            membarrier(MembarrierCommand::PrivateExpedited).ok()?;
        }
        Some(self.seated_calls() + (self.state.load(SeqCst) & CALLS))
    }

    fn seated_calls(&self) -> u64 {
        thread_state::seats().map(|seat| u64::from(seat.calls(self.kind))).sum()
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
        match thread_state::own_seat() {
            // A thread that waits must not keep showing a switch a call.
            Some(seat) => {
                self.state.load(Relaxed) & BARRED == 0
                    && self.try_enter_from(seat, self.kind, seat.calls(self.kind))
            }
            None => self.try_enter_unseated(),
        }
    }

    /// `seat` must be the caller's, with so many `calls` inside. `kind` must be this gate's, which
    /// is cheaper to be told than to read.
    #[inline(always)]
    pub fn try_enter_from(&self, seat: &Seat, kind: GateKind, calls: u32) -> bool {
        seat.set_calls(kind, calls.wrapping_add(1));
        compiler_fence(SeqCst);
        if rarely(self.state.load(Acquire) != UNFENCED) {
            fence(SeqCst);
            if self.state.load(Acquire) & BARRED != 0 {
                seat.set_calls(kind, calls);
                return false;
            }
        }
        true
    }

    #[cold]
    fn try_enter_unseated(&self) -> bool {
        let entered = |state| (state & BARRED == 0).then_some(state + 1);
        self.state.fetch_update(AcqRel, Acquire, entered).is_ok()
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
                self.occupy();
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

    /// Returns whether a switch is waiting for the calls to end.
    #[inline(always)]
    pub fn leave(&self) -> bool {
        // A thread may have got its seat inside.
        match thread_state::own_seat().filter(|seat| seat.calls(self.kind) > 0) {
            Some(seat) => self.leave_from(seat, self.kind, seat.calls(self.kind) - 1),
            None => self.state.fetch_sub(1, AcqRel) & CLOSING != 0,
        }
    }

    /// The way out from [`Self::try_enter_from`], with the same arguments.
    #[inline(always)]
    pub fn leave_from(&self, seat: &Seat, kind: GateKind, calls: u32) -> bool {
        seat.set_calls(kind, calls);
        compiler_fence(SeqCst);
        self.state.load(Relaxed) & CLOSING != 0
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
        while !self.try_shut() {
            if self.state.load(Acquire) & CLOSING == 0 || Instant::now() >= deadline {
                self.open();
                return false;
            }
            std::thread::park_timeout(POLL);
        }
        true
    }

    fn try_shut(&self) -> bool {
        let swap_flags = |mask: u64, from: u64| {
            let swapped = |state| (state & mask == from).then_some(state ^ (CLOSING | SHUT));
            self.state.fetch_update(SeqCst, Acquire, swapped).is_ok()
        };
        if self.seated_calls() > 0 || !swap_flags(!UNFENCED, CLOSING) {
            return false;
        }
        let is_empty = self.calls_inside() == Some(0);
        if !is_empty {
            swap_flags(CLOSING | SHUT, SHUT);
        }
        is_empty
    }

    pub fn open(&self) {
        self.state.fetch_and(!(CLOSING | SHUT), AcqRel);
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
        !self.is_shut() && self.calls_inside().is_some_and(|calls| calls <= parked.load(SeqCst))
    }

    /// [`Self::enter`] for the thread that holds it.
    pub fn occupy(&self) {
        match thread_state::own_seat() {
            Some(seat) => seat.set_calls(self.kind, seat.calls(self.kind) + 1),
            None => _ = self.state.fetch_add(1, AcqRel),
        }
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
        let gate = LaunchGate::new(GateKind::Inner, Duration::from_secs(1));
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
    fn no_thread_is_inside_a_gate_that_is_shut_with_or_without_a_seat_or_a_fence() {
        let gate = LaunchGate::new(GateKind::Outer, Duration::from_secs(600));
        let (inside, calls, is_over) = (AtomicU32::new(0), AtomicU64::new(0), AtomicU32::new(0));
        let launch = |is_seated: bool| {
            if is_seated {
                thread_state::with(|| unreachable!(), |_| ());
            }
            while is_over.load(Relaxed) == 0 {
                gate.enter();
                inside.fetch_add(1, Relaxed);
                calls.fetch_add(1, Relaxed);
                inside.fetch_sub(1, Relaxed);
                gate.leave();
            }
        };
        let met = std::thread::scope(|scope| {
            for is_seated in [true, true, false] {
                scope.spawn(move || launch(is_seated));
            }
            let meets_a_call = |round: &u32| {
                if *round == 50 {
                    gate.take_over_fences();
                }
                let earlier = calls.load(Relaxed);
                while calls.load(Relaxed) == earlier || !gate.shut(POLL, POLL) {
                    std::thread::yield_now();
                }
                let before = (inside.load(Relaxed), calls.load(Relaxed));
                std::thread::yield_now();
                let after = (0, calls.load(Relaxed));
                gate.open();
                before != after
            };
            let met = (0..100).filter(meets_a_call).count();
            is_over.store(1, Relaxed);
            met
        });
        assert_eq!(met, 0);
    }

    #[test]
    fn a_hold_that_has_lapsed_can_neither_renew_nor_end_the_next() {
        let gate = LaunchGate::new(GateKind::Inner, Duration::from_secs(1));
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
