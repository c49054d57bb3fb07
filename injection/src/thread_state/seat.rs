//! What a thread shows the others of its calls to the driver, with plain stores.
//!
//! A locked instruction on a shared counter waits for the driver's own stores, and launching
//! threads would take its cache line from each other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Where a call is stopped.
#[derive(Clone, Copy)]
pub enum GateKind {
    /// In our wrapper, before the driver.
    Outer,
    /// In CUPTI's callback.
    Inner,
}

/// Only the thread that has it writes to it.
pub struct Seat {
    /// The calls that the thread has inside each gate.
    calls: [AtomicU32; 2],
    /// The launches that a pause has left out, of all the threads that have had it.
    skipped: AtomicU64,
    /// Its launches belong to the thread that it works for.
    is_helper: AtomicBool,
}

#[cfg(target_arch = "x86_64")]
impl Seat {
    pub(super) const OUTER_CALLS_AT: usize =
        std::mem::offset_of!(Self, calls) + GateKind::Outer as usize * size_of::<AtomicU32>();
    pub(super) const SKIPPED_AT: usize = std::mem::offset_of!(Self, skipped);
    pub(super) const IS_HELPER_AT: usize = std::mem::offset_of!(Self, is_helper);
}

impl Seat {
    pub(super) const fn new() -> Self {
        Self {
            calls: [const { AtomicU32::new(0) }; _],
            skipped: AtomicU64::new(0),
            is_helper: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn calls(&self, gate: GateKind) -> u32 {
        self.calls[gate as usize].load(Acquire)
    }

    #[inline(always)]
    pub fn set_calls(&self, gate: GateKind, count: u32) {
        self.calls[gate as usize].store(count, Release);
    }

    #[inline(always)]
    pub fn is_helper(&self) -> bool {
        self.is_helper.load(Relaxed)
    }

    pub(super) fn set_helper(&self, is_helper: bool) {
        self.is_helper.store(is_helper, Relaxed);
    }

    pub fn skipped(&self) -> u64 {
        self.skipped.load(Relaxed)
    }

    #[inline(always)]
    pub fn skip(&self, launches: u64) {
        self.skipped.store(self.skipped().wrapping_add(launches), Relaxed);
    }

    /// A thread that is cancelled inside the driver never leaves the gates.
    pub(super) fn vacate(&self) {
        self.set_calls(GateKind::Outer, 0);
        self.set_calls(GateKind::Inner, 0);
        self.set_helper(false);
    }

    pub(super) fn after_fork(&self) {
        self.skipped.store(0, Relaxed);
    }
}
