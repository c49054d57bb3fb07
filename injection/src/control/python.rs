//! What the Python package needs beyond the C API. It may meet a launcher's library of another
//! release, so these keep their meaning too.

use super::{Status, activation, wait_for_kernels};
use crate::cupti::{BenchmarkResponse, Tracer};
use crate::nvtx::client::{self, ToolFunctions};
use crate::{guard, variables};
use kerntally_collector::kernel_names;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const IS_RECORDING: c_int = 1;
const IS_SAMPLING: c_int = 2;

/// # Safety
///
/// As for [`client::connect`]. `tool` must be a C string, and `functions` writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_connect(
    tool: *const c_char,
    functions: *mut ToolFunctions,
) -> bool {
    // SAFETY: the caller's promise.
    guard::catch_panic(false, || unsafe {
        client::connect(CStr::from_ptr(tool)).map(|found| functions.write(found)).is_some()
    })
}

/// Activates. If that starts profiling, it begins paused, and keeps no files unless an output folder
/// is set.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_activate() -> Status {
    guard::catch_panic(Status::Off, activation::activate_for_python)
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
    guard::catch_panic_always(|| {
        variables::set(&name.to_string_lossy(), OsStr::from_bytes(value.to_bytes()))
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_state() -> c_int {
    guard::catch_panic(0, || {
        activation::active().map_or(0, |recorder| {
            c_int::from(!recorder.pause.request().is_on()) * IS_RECORDING
                + c_int::from(recorder.sampler.is_on()) * IS_SAMPLING
        })
    })
}

/// `kerntally_flush` without saving the profile.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_wait(timeout_ms: c_uint) -> Status {
    let timeout = Duration::from_millis(timeout_ms.into());
    let wait = |recorder| Status::in_time(wait_for_kernels(recorder, timeout));
    guard::catch_panic(Status::Off, || activation::active().map_or(Status::Off, wait))
}

/// Serves a request of a benchmark that has counters. It and the response, which is for the caller to
/// `free`, are JSON. CUDA must have been started.
///
/// # Safety
///
/// `request` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_counters(request: *const c_char) -> *mut c_char {
    for_python(|| {
        // SAFETY: the caller's promise.
        let request = serde_json::from_slice(unsafe { CStr::from_ptr(request) }.to_bytes()).ok()?;
        let tracer = activation::active()?.tracer();
        let counters = tracer.ok_or("CUPTI cannot be used".into()).and_then(Tracer::counters);
        serde_json::to_string(
            &counters.map_or_else(BenchmarkResponse::Failed, |it| it.request(request)),
        )
        .ok()
    })
}

/// A command line with its secrets masked. Both are JSON lists, and the result is for the caller to
/// `free`. This starts nothing.
///
/// # Safety
///
/// `words` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_mask(words: *const c_char) -> *mut c_char {
    for_python(|| {
        // SAFETY: it is a C string.
        let words: Vec<String> =
            serde_json::from_slice(unsafe { CStr::from_ptr(words) }.to_bytes()).ok()?;
        serde_json::to_string(&kerntally_collector::secrets::Masker::default().command(&words)).ok()
    })
}

/// The short and the full name of each kernel in a JSON list, as JSON for the caller to `free`. This
/// starts nothing.
///
/// # Safety
///
/// `mangled` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_python_kernel_names(mangled: *const c_char) -> *mut c_char {
    /// Demangling recurses deeply.
    const STACK_BYTES: usize = 16 << 20;
    for_python(|| {
        // SAFETY: the caller's promise.
        let mangled: Vec<String> =
            serde_json::from_slice(unsafe { CStr::from_ptr(mangled) }.to_bytes()).ok()?;
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let names = thread.spawn(move || kernel_names::readable(&mangled)).ok()?.join().ok()?;
        serde_json::to_string(&Vec::from_iter(names.into_iter().map(|it| (it.short, it.full)))).ok()
    })
}

fn for_python(text: impl FnOnce() -> Option<String>) -> *mut c_char {
    let text = guard::catch_panic(None, || CString::new(text()?).ok());
    // SAFETY: it copies a C string.
    text.map_or(std::ptr::null_mut(), |text| unsafe { libc::strdup(text.as_ptr()) })
}

/// The operations of a benchmark's annotations since the last call, as JSON for the caller to `free`.
/// It is null if profiling is off, or if they could not be had in time. The next call then has them.
#[unsafe(no_mangle)]
pub extern "C" fn kerntally_python_take_probes() -> *mut c_char {
    for_python(|| activation::active()?.take_probes())
}
