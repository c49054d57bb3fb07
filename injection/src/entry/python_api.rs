//! What the Python package needs beyond the C API.

use super::activation;
use super::nvtx::client::{self, ToolFunctions};
use super::python_helpers;
use crate::control::requests::{self, wait_for_kernels};
use crate::counters::benchmark::{self, BenchmarkResponse};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::{panics, variables};
use crate::process::Status;
use crate::repeats;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const IS_RECORDING: c_int = 1;
const IS_SAMPLING: c_int = 2;
/// For the tests and the benchmarks.
const IS_DETACHED: c_int = 4;
const IS_TIMING: c_int = 8;
const IS_IN_REPEAT: c_int = 16;

/// # Safety
///
/// As for [`client::connect`]. `tool` must be a C string, and `functions` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_connect(
    tool: *const c_char,
    functions: *mut ToolFunctions,
) -> bool {
    // SAFETY: this function's conditions.
    panics::catch_panic(false, || unsafe {
        client::connect(CStr::from_ptr(tool)).map(|found| functions.write(found)).is_some()
    })
}

/// Activates. If that starts profiling, it begins paused, and keeps no files unless an output
/// folder is set.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_activate() -> Status {
    panics::catch_panic(Status::Off, activation::activate_for_python)
}

/// Sets an environment variable without endangering threads that read one. This starts nothing.
///
/// # Safety
///
/// Both must be C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_set_variable(name: *const c_char, value: *const c_char) {
    // SAFETY: both are C strings.
    let [name, value] = [name, value].map(|text| unsafe { CStr::from_ptr(text) });
    panics::catch_panic_always(|| {
        variables::set(&name.to_string_lossy(), OsStr::from_bytes(value.to_bytes()))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_state() -> c_int {
    panics::catch_panic(0, || {
        activation::active().map_or(0, |profiler| {
            c_int::from(!profiler.context.pause.request().is_on()) * IS_RECORDING
                + c_int::from(profiler.sampler.is_on()) * IS_SAMPLING
                + c_int::from(DRIVER_CALLS.is_detached.load(Relaxed)) * IS_DETACHED
                + c_int::from(
                    profiler.cupti.get().is_some_and(|it| it.timing.is_timing.load(Relaxed)),
                ) * IS_TIMING
                + c_int::from(repeats::is_repeating()) * IS_IN_REPEAT
        })
    })
}

/// `kerntally_flush` without saving the profile.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_wait(timeout_ms: c_uint) -> Status {
    let timeout = Duration::from_millis(timeout_ms.into());
    let wait = |profiler| Status::in_time(wait_for_kernels(profiler, timeout));
    panics::catch_panic(Status::Off, || activation::active().map_or(Status::Off, wait))
}

/// Serves a request of a benchmark that has counters. It and the response, which is for the caller
/// to `free`, are JSON. CUDA must have been started.
///
/// # Safety
///
/// `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_counters(request: *const c_char) -> *mut c_char {
    for_python(|| {
        // SAFETY: this function's conditions.
        let request = serde_json::from_slice(unsafe { CStr::from_ptr(request) }.to_bytes()).ok()?;
        let profiler = activation::active()?;
        let counters = profiler
            .cupti
            .get()
            .ok_or("CUPTI cannot be used".into())
            .and_then(|cupti| profiler.counters.get_or_start(cupti));
        serde_json::to_string(
            &counters.map_or_else(BenchmarkResponse::Failed, |it| {
                benchmark::request(it.worker, request)
            }),
        )
        .ok()
    })
}

/// Serves a [`python_helpers::HelperRequest`]. It and the response, which is for the caller to
/// `free`, are JSON. This starts nothing.
///
/// # Safety
///
/// `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_help(request: *const c_char) -> *mut c_char {
    // SAFETY: it is a C string.
    let request = unsafe { CStr::from_ptr(request) }.to_bytes();
    // These work on after a panic, since results can still be shown.
    let response = panics::catch_panic_always(|| {
        Some(python_helpers::serve(serde_json::from_slice(request).ok()?)?.to_string())
    });
    copy_for_python(response.flatten())
}

pub fn for_python(text: impl FnOnce() -> Option<String>) -> *mut c_char {
    copy_for_python(panics::catch_panic(None, text))
}

fn copy_for_python(text: Option<String>) -> *mut c_char {
    let Some(Ok(text)) = text.map(CString::new) else { return std::ptr::null_mut() };
    // SAFETY: it copies a C string.
    unsafe { libc::strdup(text.as_ptr()) }
}

/// The operations of a benchmark's annotations since the last call, as JSON for the caller to
/// `free`. It is null if profiling is off, or if they could not be had in time. The next call then
/// has them.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_take_work() -> *mut c_char {
    for_python(|| requests::take_benchmark_work(activation::active()?.context))
}
