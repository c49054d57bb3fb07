//! The functions that set a signal's action. To the program, our handler is the default action: it
//! is reported as that, and setting that puts it back.
//!
//! A handler that passes a signal on decides by what it replaced. If it found ours there, it would
//! call that in place of whatever it does about the default, be that to die or to live.

use crate::os::original::{self, Original, SetSignal, missing};
use crate::shutdown::signals;
use libc::{SIG_DFL, SIG_ERR, c_int, sighandler_t};

/// # Safety
///
/// As for libc's: each pointer is null or points at an action.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let Some(original) = original::SIGACTION.get() else { return missing() };
    // SAFETY: the pointers are as above. They may be equal, so `new` is read first. All zeros is
    // the default action.
    unsafe {
        let sets_default = !new.is_null() && (*new).sa_sigaction == SIG_DFL;
        let status = original(number, new, old);
        if status == 0 && !old.is_null() && (*old).sa_sigaction == signals::ours() {
            old.write(std::mem::zeroed());
        }
        if status == 0 && sets_default {
            signals::reinstall(number);
        }
        status
    }
}

/// # Safety
///
/// `handler` must be one that `original` takes.
unsafe fn set(
    original: &Original<SetSignal>,
    number: c_int,
    handler: sighandler_t,
) -> sighandler_t {
    let Some(original) = original.get() else {
        missing();
        return SIG_ERR;
    };
    // SAFETY: the condition above.
    let old = unsafe { original(number, handler) };
    if old != SIG_ERR && handler == SIG_DFL {
        signals::reinstall(number);
    }
    if old == signals::ours() { SIG_DFL } else { old }
}

/// Inside libc these reach its own `sigaction` and not ours.
macro_rules! like_signal {
    ($($name:ident = $original:ident;)*) => {$(
        /// # Safety
        ///
        /// As for the C library's function of this name.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the arguments go to the function that the program meant them for.
            unsafe { set(&original::$original, number, handler) }
        }
    )*};
}

like_signal! {
    signal = SIGNAL;
    bsd_signal = SIGNAL;
    sysv_signal = SYSV_SIGNAL;
    // What `signal` becomes in strict ISO C.
    __sysv_signal = SYSV_SIGNAL;
    sigset = SIGSET;
}
