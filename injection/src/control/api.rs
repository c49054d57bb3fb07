//! The functions that `include/kerntally.h` declares and describes.

use super::activation::{self, active};
use super::{Status, wait_for_kernels};
use crate::hardware::Sampler;
use crate::outlet::IfFull;
use crate::record::{CUT, RecordHeader, RecordKind};
use crate::recorder::Recorder;
use crate::{guard, lane, signals};
use kerntally_collector::limits::NAME_BYTES;
use kerntally_collector::output::snapshot::folder_of_rank;
use kerntally_collector::ranks;
use kerntally_collector::text::cut_at_character;
use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

/// `None` for null and for an empty string.
///
/// # Safety
///
/// `text` must be null or a C string that outlives the result.
unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
        .filter(|it| !it.is_empty())
}

/// The program may change its working folder before the path is used.
fn absolute(path: Option<&[u8]>) -> Option<PathBuf> {
    std::path::absolute(OsStr::from_bytes(path?)).ok()
}

/// `name` is for a warning, where calling it while off is likely a mistake.
fn while_on(name: Option<&str>, body: impl FnOnce(&'static Recorder) -> Status) -> Status {
    guard::catch_panic(Status::Off, || {
        active().map(body).unwrap_or_else(|| {
            if let Some(name) =
                name.filter(|_| kerntally_collector::settings::is_enabled() != Ok(false))
            {
                guard::eprint_line(&format!(
                    "{name} does nothing while profiling is off; see kerntally_activate"
                ));
            }
            Status::Off
        })
    })
}

fn invalid(recorder: &Recorder, message: &str) -> Status {
    recorder.warn(message.into());
    Status::Invalid
}

/// # Safety
///
/// `output` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_activate(output: *const c_char) -> Status {
    // SAFETY: the caller's promise.
    let output = unsafe { bytes(output) };
    guard::catch_panic(Status::Off, || activation::activate(absolute(output)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_deactivate() -> Status {
    while_on(None, activation::deactivate)
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_pause() -> Status {
    guard::catch_panic(Status::Off, || activation::set_paused(true))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_resume() -> Status {
    guard::catch_panic(Status::Off, || activation::set_paused(false))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_suspend_budget(suspend: c_int) -> Status {
    while_on(None, |recorder| recorder.suspend_budget(suspend != 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_flush(timeout_ms: c_uint) -> Status {
    while_on(None, |recorder| {
        let has_all = wait_for_kernels(recorder, Duration::from_millis(timeout_ms.into()));
        recorder.save_now().and(Status::in_time(has_all))
    })
}

/// # Safety
///
/// `folder` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_snapshot(folder: *const c_char, reset: c_int) -> Status {
    // SAFETY: the caller's promise.
    let folder = unsafe { bytes(folder) };
    while_on(Some("kerntally_snapshot"), |recorder| match absolute(folder) {
        Some(folder) => recorder.snapshot(Some(folder_of_rank(&folder, ranks::rank())), reset != 0),
        None => invalid(recorder, "kerntally_snapshot needs the path of a folder"),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_enable_hardware() -> Status {
    while_on(Some("kerntally_enable_hardware"), |recorder| {
        if recorder.sampler.collection().is_some() && !activation::is_unsaved() {
            let warning = "hardware metrics were enabled again, so their figures start from then";
            recorder.warn(warning.into());
        }
        if activation::is_unsaved() {
            // The raw samples are in a temporary folder, which a signal must not leave behind.
            signals::install();
        }
        Status::in_time(recorder.sampler.start(recorder).wait())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_disable_hardware() -> Status {
    while_on(None, |recorder| {
        if !recorder.sampler.is_on() {
            return Status::Ok;
        }
        let has_all = wait_for_kernels(recorder, recorder.settings.exit_timeout);
        Status::in_time(recorder.stop_sampling(Sampler::stop) && has_all)
    })
}

/// # Safety
///
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_gauge(name: *const c_char, value: f64) -> Status {
    // SAFETY: the caller's promise.
    let name = unsafe { bytes(name) };
    while_on(None, |recorder| {
        let Some(name) = name.filter(|_| value.is_finite()) else {
            return invalid(recorder, "kerntally_gauge needs a name and a finite value");
        };
        let flags = if name.len() > NAME_BYTES { CUT } else { 0 };
        let header =
            RecordHeader { wide: value.to_bits(), flags, ..RecordHeader::new(RecordKind::Gauge) };
        let name = cut_at_character(name, NAME_BYTES);
        match lane::with(|state| state.write(header, name, IfFull::Drop)) {
            Some(true) => Status::Ok,
            _ => Status::Failed,
        }
    })
}
