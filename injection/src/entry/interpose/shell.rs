//! `system` and `popen`, which start a shell without passing through our `posix_spawn`. If the
//! program has cleared its own environment, that shell sets our variables and becomes a second one,
//! which is preloaded and runs the command.
//!
//! A thread may be cancelled inside them, so no frame of ours has anything to drop by then.

use super::environment;
use crate::os::original::{CText, POPEN, SYSTEM, missing};
use crate::os::panics;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int};

thread_local! {
    /// The last command that this thread rewrote.
    static COMMAND: RefCell<CString> = RefCell::default();
}

/// # Safety
///
/// `command` must be null or end in a zero.
unsafe fn with_exports(command: CText) -> CText {
    let rewritten = panics::catch_panic(None, || {
        // SAFETY: it ends in a zero.
        let command = unsafe { CStr::from_ptr(command.as_ref()?) };
        let mut text = Vec::new();
        for variable in environment::lost_from_current() {
            let quoted = shlex::bytes::try_quote(&variable).ok()?;
            text.extend([b"export ", &*quoted, b"; "].concat());
        }
        if text.is_empty() {
            return None;
        }
        let quoted = shlex::bytes::try_quote(command.to_bytes()).ok()?;
        text.extend([b"exec /bin/sh -c ", &*quoted, b" sh"].concat());
        let text = CString::new(text).ok()?;
        let keep = |kept: &RefCell<CString>| {
            kept.replace(text);
            kept.borrow().as_ptr()
        };
        COMMAND.try_with(keep).ok()
    });
    rewritten.unwrap_or(command)
}

/// # Safety
///
/// As for the C library's `system`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn system(command: CText) -> c_int {
    let Some(original) = SYSTEM.get() else { return missing() };
    // SAFETY: the argument is passed on.
    unsafe { original(with_exports(command)) }
}

/// # Safety
///
/// As for the C library's `popen`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn popen(command: CText, mode: CText) -> *mut libc::FILE {
    let Some(original) = POPEN.get() else { return std::ptr::null_mut() };
    // SAFETY: the arguments are passed on.
    unsafe { original(with_exports(command), mode) }
}
