//! What the Python package needs beyond the C API. It may meet a launcher's library of another
//! release, so these keep their meaning too.

use super::{Status, activation};
use crate::guard;
use crate::nvtx::client::{self, Functions};
use std::ffi::{CStr, c_char, c_int};

const IS_RECORDING: c_int = 1;
const IS_SAMPLING: c_int = 2;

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
