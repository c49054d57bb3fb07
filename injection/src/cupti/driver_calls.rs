//! What our wrappers of the driver's functions share with the switcher.
//!
//! Attaching and detaching both wait for all work on the GPU, and block every launch meanwhile.
//! CUPTI 13 also crashes if it is finalised while a thread waits in one of its callbacks. So the
//! program's threads must be held before they reach the driver, even while CUPTI is away. Only
//! wrappers can do that, and only a library that is preloaded can have them.

use super::captures::Captures;
use super::flush_requests::FlushRequests;
use super::launch_gate::LaunchGate;
use crate::os::hints::rarely;
use crate::os::thread;
use crate::os::wait::wait_until;
use crate::process::{self, Stage};
use crate::repeats;
use crate::thread_state::{self, GateKind, Seat};
use kerntally_collector::budget::Wanted;
use kerntally_collector::event::Shape;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A launch that goes in during a switch may crash, so this is for a CUPTI that hangs.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call that CUPTI must see waits for the GPU's work to end.
const SETUP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a launch that is to open a window waits for that to begin.
const WANTED_TIMEOUT: Duration = Duration::from_millis(2);

/// No context has either of these for its number.
const NO_CONTEXT: u32 = 0;
const SEVERAL_CONTEXTS: u32 = 1;

thread_local! {
    /// For a thread that has no seat to show it.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The driver is loaded before profiling starts, so this is no part of a profiler.
#[unsafe(link_section = ".data.hot")]
pub static DRIVER_CALLS: DriverCalls = DriverCalls {
    gate: LaunchGate::new(GateKind::Outer, SWITCH_TIMEOUT),
    are_wrapped: AtomicBool::new(false),
    has_cupti: AtomicBool::new(false),
    is_detached: AtomicBool::new(false),
    is_counting: AtomicBool::new(false),
    wants_idle_moment: AtomicBool::new(false),
    skipped: AtomicU64::new(0),
    sole_context: AtomicU32::new(NO_CONTEXT),
    unloads: AtomicU32::new(0),
    wanted: [const { AtomicU32::new(0) }; _],
    has_met_wanted: AtomicBool::new(false),
    is_idle_moment: AtomicBool::new(false),
    setups: AtomicU64::new(0),
    setups_running: AtomicU32::new(0),
    setups_go_unseen: AtomicBool::new(false),
    has_unseen_code: AtomicBool::new(false),
    captures: Captures::new(),
    contexts: Mutex::new(Vec::new()),
};

/// The gate in front of the driver, and what the wrappers know of the calls that pass it. All that
/// a launch reads is in the first cache line.
#[repr(C, align(64))]
pub struct DriverCalls {
    /// False once any launch has been seen to go round the wrappers.
    pub are_wrapped: AtomicBool,
    /// CUPTI has been attached at some time in this process. The profiler knows that too, but behind
    /// pointers that a launch would find cold.
    pub has_cupti: AtomicBool,
    /// It changes only while the gate is shut.
    pub is_detached: AtomicBool,
    /// Whether launches are recorded while CUPTI is detached. If not, they are skipped.
    pub is_counting: AtomicBool,
    /// A switch waits for the end of one of the program's own waits for the GPU, and one has ended.
    pub wants_idle_moment: AtomicBool,
    pub is_idle_moment: AtomicBool,
    /// The shapes that a window is to open at, and whether one has come.
    pub has_met_wanted: AtomicBool,
    wanted: [AtomicU32; 8],
    sole_context: AtomicU32,
    unloads: AtomicU32,
    pub gate: LaunchGate,
    /// Those of the threads that have no seat.
    skipped: AtomicU64,
    /// Calls that CUPTI must see, such as those that load a module or build a graph.
    pub setups: AtomicU64,
    setups_running: AtomicU32,
    /// One has waited for CUPTI in vain, so no more do until it is back.
    pub setups_go_unseen: AtomicBool,
    /// A module was loaded unseen, so its kernels may launch kernels.
    pub has_unseen_code: AtomicBool,
    pub captures: Captures,
    /// The addresses of those that are not primary.
    contexts: Mutex<Vec<usize>>,
}

impl DriverCalls {
    #[cfg(target_arch = "x86_64")]
    pub const GATE_FLAGS_AT: usize = std::mem::offset_of!(Self, gate) + LaunchGate::FLAGS_AT;
    #[cfg(target_arch = "x86_64")]
    pub const UNLOADS_AT: usize = std::mem::offset_of!(Self, unloads);

    /// Goes through the gate, or returns false if this thread is inside already. Otherwise
    /// [`Self::leave`] must follow. `seat` must be the caller's.
    #[inline(always)]
    pub fn enter(&self, seat: Option<&Seat>) -> bool {
        seat.is_some_and(|seat| self.try_enter(seat)) || self.enter_slowly(seat.is_some())
    }

    /// The same, but it also declines where it would have to wait.
    #[inline(always)]
    pub fn try_enter(&self, seat: &Seat) -> bool {
        !rarely(seat.calls(GateKind::Outer) > 0)
            && self.gate.try_enter_from(seat, GateKind::Outer, 0)
    }

    /// Returns whether a switch is waiting for the calls to end.
    #[inline(always)]
    pub fn leave(&self, seat: Option<&Seat>) -> bool {
        seat.map_or_else(
            || self.leave_unseated(),
            |seat| self.gate.leave_from(seat, GateKind::Outer, 0),
        )
    }

    #[cold]
    fn enter_slowly(&self, is_seated: bool) -> bool {
        if self.is_inside() {
            return false;
        }
        IS_INSIDE.set(!is_seated);
        // The switcher's own calls go through the gate that it has shut.
        if thread::is_ours() {
            self.gate.occupy()
        } else {
            self.gate.enter()
        }
        true
    }

    #[cold]
    fn leave_unseated(&self) -> bool {
        IS_INSIDE.set(false);
        self.gate.leave()
    }

    /// Whether this thread is in a wrapper, as it is where another library's stands between two.
    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        thread_state::own_seat().is_some_and(|seat| seat.calls(GateKind::Outer) > 0)
            || is_inside_unseated()
    }

    /// Call from CUPTI's callback for a launch.
    #[inline(always)]
    pub fn check_wrapped(&self) {
        if self.are_wrapped.load(Relaxed) && !self.is_inside() {
            self.are_wrapped.store(false, SeqCst);
        }
    }

    /// Counts a launch that a pause leaves out.
    #[inline(always)]
    pub fn skip(&self, seat: Option<&Seat>) {
        match seat {
            Some(seat) => seat.skip(1),
            None => _ = self.skipped.fetch_add(1, Relaxed),
        }
    }

    pub fn skipped(&self) -> u64 {
        self.skipped.load(Relaxed) + thread_state::seats().map(Seat::skipped).sum::<u64>()
    }

    /// Brings CUPTI back if it is away and that can be done soon, and keeps it until
    /// [`Self::end_setup`]. The caller must be outside the gate.
    pub fn begin_setup(&self, flushes: Option<&FlushRequests>) {
        self.setups.fetch_add(1, Relaxed);
        self.setups_running.fetch_add(1, SeqCst);
        // A captured launch runs nothing, which a checksum would not show.
        repeats::halt();
        // A switch that has not seen this call ends first.
        self.gate.enter();
        let is_detached = self.is_detached.load(SeqCst);
        let was_awaited = self.gate.leave();
        let Some(flushes) = flushes.filter(|_| is_detached || was_awaited) else { return };
        flushes.wake();
        let is_over = || {
            let is_ending =
                process::current().is_none_or(|it| it.lifecycle.has_reached(Stage::Ending));
            !self.is_detached.load(SeqCst) || self.setups_go_unseen.load(SeqCst) || is_ending
        };
        if !wait_until(SETUP_TIMEOUT, is_over) {
            self.setups_go_unseen.store(true, SeqCst);
        }
    }

    pub fn end_setup(&self) {
        self.setups_running.fetch_sub(1, SeqCst);
    }

    pub fn is_setting_up(&self) -> bool {
        self.setups_running.load(SeqCst) > 0
    }

    pub fn want(&self, wanted: Wanted) {
        for (place, shape) in self.wanted.iter().zip(wanted.shapes) {
            place.store(shape.0, Relaxed);
        }
    }

    #[inline(always)]
    pub fn wants_any(&self) -> bool {
        self.wanted[0].load(Relaxed) != 0
    }

    /// If a window is to open at that launch, it waits at the gate until then. The caller must be
    /// outside the gate.
    pub fn offer(&self, shape: Shape, flushes: &FlushRequests) {
        if self.wanted.iter().any(|wanted| wanted.load(Relaxed) == shape.0)
            && self.wanted[0].swap(0, SeqCst) != 0
        {
            self.has_met_wanted.store(true, SeqCst);
            self.gate.close(WANTED_TIMEOUT);
            flushes.wake();
        }
    }

    /// Call when one of the program's waits for the GPU has ended.
    pub fn offer_idle_moment(&self, flushes: &FlushRequests) {
        if self.wants_idle_moment.swap(false, SeqCst) {
            self.is_idle_moment.store(true, SeqCst);
            self.gate.close(WANTED_TIMEOUT);
            flushes.wake();
        }
    }

    /// Call before a module goes. The address of a kernel's name may then be used for another.
    pub fn note_unload(&self) {
        self.unloads.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn unloads(&self) -> u32 {
        self.unloads.load(Relaxed)
    }

    /// For one that the program has made or retained.
    pub fn note_context(&self, handle: usize) {
        let number = context_number(handle);
        let next = |known| {
            Some(if [NO_CONTEXT, number].contains(&known) { number } else { SEVERAL_CONTEXTS })
        };
        let _ = self.sole_context.fetch_update(SeqCst, SeqCst, next);
    }

    /// Its number, if the program has only ever had one. A launch then need not ask for its own.
    #[inline(always)]
    pub fn sole_context(&self) -> Option<u32> {
        Some(self.sole_context.load(Relaxed)).filter(|&it| it > SEVERAL_CONTEXTS)
    }

    pub fn contexts(&self) -> MutexGuard<'_, Vec<usize>> {
        self.contexts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn after_fork(&self) {
        self.gate.reset();
        self.has_cupti.store(false, Relaxed);
        self.is_detached.store(false, Relaxed);
        self.wants_idle_moment.store(false, Relaxed);
        self.setups_running.store(0, Relaxed);
        self.skipped.store(0, Relaxed);
        self.want(Wanted::default());
    }
}

/// It tells the contexts apart. CUPTI has numbers too, but a launch in a gap could not know those.
pub fn context_number(handle: usize) -> u32 {
    ((handle ^ handle >> 32) as u32).max(SEVERAL_CONTEXTS + 1)
}

/// Apart, so that the compiler does not look the variable up ahead of need.
#[cold]
#[inline(never)]
fn is_inside_unseated() -> bool {
    IS_INSIDE.get()
}
