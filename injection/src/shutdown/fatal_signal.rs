//! A fatal signal that is held back while the results are written. All of this is safe in a signal
//! handler.

use crate::os::original::SIGACTION;
use nix::sys::signal::{SigSet, Signal, raise};
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

/// The signal that the process is to die of, or 0.
static FATAL: AtomicI32 = AtomicI32::new(0);

/// Keeps `signal` to be died of later, unless an earlier one is kept.
pub fn hold_back(signal: c_int) {
    let _ = FATAL.compare_exchange(0, signal, SeqCst, SeqCst);
}

#[inline]
pub fn is_dying() -> bool {
    FATAL.load(SeqCst) != 0
}

/// Carries out a signal that was held back, if there is one.
pub fn die_if_due() {
    if is_dying() {
        die_of(FATAL.load(SeqCst));
    }
}

pub fn die_of(signal: c_int) {
    exchange(signal, Some(&action_of(libc::SIG_DFL)));
    if let Ok(signal) = Signal::try_from(signal) {
        let _ = SigSet::from(signal).thread_unblock();
        let _ = raise(signal);
    }
}

pub fn after_fork() {
    FATAL.store(0, SeqCst);
}

pub fn action_of(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid action.
    let empty = unsafe { std::mem::zeroed() };
    libc::sigaction {
        sa_sigaction: handler,
        sa_flags: libc::SA_RESTART | libc::SA_ONSTACK,
        ..empty
    }
}

/// Sets the action, if one is given, and returns the true one from before, which the `sigaction`
/// that this library exports would hide.
pub fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action_of(libc::SIG_DFL);
    if let Some(sigaction) = SIGACTION.get() {
        // SAFETY: the new handler is the default, the program's own, or ours, which is
        // async-signal-safe.
        unsafe { sigaction(signal, new.map_or(std::ptr::null(), std::ptr::from_ref), &mut old) };
    }
    old
}
