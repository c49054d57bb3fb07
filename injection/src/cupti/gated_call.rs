//! Takes one of the program's CUDA calls through the launch gate, from its entry callback to its
//! exit.

use super::flush_requests::FlushRequests;
use super::launch_gate::LaunchGate;
use cupti_sys::cupti::CUpti_CallbackData;

/// Kept with a call that went through the gate. One that began before we attached did not.
pub const IS_INSIDE: u64 = u64::from_ne_bytes(*b"kerntaly");

/// # Safety
///
/// `call` must come from CUPTI, which keeps its `correlationData` until the exit.
#[inline]
pub unsafe fn enter(gate: &LaunchGate, call: &CUpti_CallbackData) {
    // SAFETY: it is null or CUPTI's place for our use.
    if let Some(kept) = unsafe { call.correlationData.as_mut() } {
        gate.enter();
        *kept = IS_INSIDE;
    }
}

/// # Safety
///
/// As for [`enter`].
#[inline]
pub unsafe fn leave(gate: &LaunchGate, flushes: &FlushRequests, call: &CUpti_CallbackData) {
    // SAFETY: it is null or CUPTI's place for our use.
    let kept = unsafe { call.correlationData.as_mut() };
    if kept.is_some_and(|kept| std::mem::take(kept) == IS_INSIDE) && gate.leave() {
        flushes.wake();
    }
}
