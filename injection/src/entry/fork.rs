//! All that happens around a `fork`, in its order.
//!
//! Our threads do not exist in the child, and its copies of their locks may be held. So it abandons
//! everything but the names that the program has handles for, and starts afresh if it uses NVTX or
//! CUDA itself.

use super::nvtx::{handles, hooks};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::{panics, thread};
use crate::sampler::forks;
use crate::shutdown::{fatal_signal, signals};
use crate::{process, profiler, python, repeats, thread_state};

/// Call it once, when the library is loaded. A forked child inherits the handlers.
pub fn install_handlers() {
    // SAFETY: the handlers stay mapped, and wait a bounded time.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

extern "C" fn before() {
    forks::before_fork();
    handles::lock_for_fork();
}

extern "C" fn in_parent() {
    handles::unlock_after_fork();
    forks::after_fork_in_parent();
}

extern "C" fn in_child() {
    // The other tool needs these after a panic too.
    handles::unlock_after_fork();
    panics::catch_panic((), || {
        profiler::after_fork();
        process::after_fork();
        thread::after_fork();
        forks::after_fork_in_child();
        DRIVER_CALLS.after_fork();
        thread_state::after_fork();
        repeats::after_fork();
        python::after_fork();
        hooks::after_fork();
        signals::after_fork();
        fatal_signal::after_fork();
    });
}
