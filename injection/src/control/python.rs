//! What the Python package needs beyond the C API. It may meet a launcher's library of another
//! release, so these keep their meaning too.

use super::{Status, activation, wait_for_kernels};
use crate::guard;
use crate::nvtx::client::{self, Functions};
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::time::Duration;

const IS_RECORDING: c_int = 1;
const IS_SAMPLING: c_int = 2;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// # Safety
///
/// As for [`client::connect`]. `tool` must be a C string, and `functions` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_connect(
    tool: *const c_char,
    functions: *mut Functions,
) -> bool {
    // SAFETY: the caller's promise.
    guard::entry(false, || unsafe {
        client::connect(CStr::from_ptr(tool)).map(|found| functions.write(found)).is_some()
    })
}

/// Activates. If that starts profiling, it begins paused, and keeps no files unless an output folder
/// is set.
///
/// # Safety
///
/// No other thread may be using the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_activate() -> Status {
    // SAFETY: the caller's promise.
    guard::entry(Status::Off, || unsafe { activation::activate_for_python() })
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_state() -> c_int {
    guard::entry(0, || {
        activation::active().map_or(0, |recorder| {
            c_int::from(!recorder.pause.wish().is_on()) * IS_RECORDING
                + c_int::from(recorder.sampler.is_on()) * IS_SAMPLING
        })
    })
}

/// `kerntally_flush` without saving the profile.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_wait(timeout_ms: c_uint) -> Status {
    let timeout = Duration::from_millis(timeout_ms.into());
    let wait = |recorder| Status::in_time(wait_for_kernels(recorder, timeout));
    guard::entry(Status::Off, || activation::active().map_or(Status::Off, wait))
}

/// The operations of a benchmark's annotations since the last call, as JSON for the caller to `free`.
/// It is null if profiling is off.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_take_probes() -> *mut c_char {
    let json = guard::entry(None, || {
        let (recorder, (reply, json)) = (activation::active()?, crossbeam::channel::bounded(1));
        recorder.control.probes.push(reply);
        recorder.wake_drain();
        CString::new(json.recv_timeout(REPLY_TIMEOUT).ok()?).ok()
    });
    // SAFETY: it copies a C string.
    json.map_or(std::ptr::null_mut(), |json| unsafe { libc::strdup(json.as_ptr()) })
}
