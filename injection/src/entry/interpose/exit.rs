//! The ways to exit that run no `atexit` handler. Each saves the results first.

use crate::os::original::{Exit, Original, POSIX_EXIT, QUICK_EXIT};
use crate::os::panics;
use crate::shutdown::exit;
use std::ffi::c_int;

fn exit(original: &Original<Exit>, status: c_int) -> ! {
    panics::catch_panic((), exit::finish_current);
    match original.get() {
        // SAFETY: it takes any status.
        Some(exit) => unsafe { exit(status) },
        None => std::process::abort(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    exit(&POSIX_EXIT, status)
}

/// C's name for `_exit`.
#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    exit(&POSIX_EXIT, status)
}

#[unsafe(no_mangle)]
extern "C" fn quick_exit(status: c_int) -> ! {
    exit(&QUICK_EXIT, status)
}
