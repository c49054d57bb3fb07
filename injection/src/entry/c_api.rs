//! The functions that `include/kerntally.h` declares and describes.

use super::activation::{self, active};
use crate::control::requests::{self, wait_for_kernels};
use crate::control::{pause, snapshots};
use crate::os::{panics, stderr};
use crate::process::{Status, choices};
use crate::profiler::Profiler;
use crate::queue::producer::IfFull;
use crate::queue::record::{CUT, RecordHeader, RecordKind};
use crate::sampler::Sampler;
use crate::shutdown::signals;
use crate::{repeats, start, thread_state};
use kerntally_collector::base::limits::NAME_BYTES;
use kerntally_collector::base::text::cut_at_character;
use kerntally_collector::environment::ranks;
use kerntally_collector::output::snapshot::folder_of_rank;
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
    // SAFETY: this function's conditions.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
        .filter(|it| !it.is_empty())
}

/// The program may change its working folder before the path is used.
fn absolute(path: Option<&[u8]>) -> Option<PathBuf> {
    std::path::absolute(OsStr::from_bytes(path?)).ok()
}

/// `name` is for a warning, where calling it while off is likely a mistake.
fn while_on(name: Option<&str>, body: impl FnOnce(&'static Profiler) -> Status) -> Status {
    panics::catch_panic(Status::Off, || {
        active().map(body).unwrap_or_else(|| {
            if let Some(name) =
                name.filter(|_| kerntally_collector::settings::is_enabled() != Ok(false))
            {
                stderr::eprint_line(&format!(
                    "{name} does nothing while profiling is off; see kerntally_activate"
                ));
            }
            Status::Off
        })
    })
}

fn invalid(profiler: &Profiler, message: &str) -> Status {
    profiler.context.warnings.warn(message.into());
    Status::Invalid
}

/// # Safety
///
/// `output` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_activate(output: *const c_char) -> Status {
    // SAFETY: this function's conditions.
    let output = unsafe { bytes(output) };
    panics::catch_panic(Status::Off, || activation::activate(absolute(output)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_deactivate() -> Status {
    while_on(None, activation::deactivate)
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_pause() -> Status {
    panics::catch_panic(Status::Off, || activation::set_paused(true))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_resume() -> Status {
    panics::catch_panic(Status::Off, || activation::set_paused(false))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_suspend_budget(suspend: c_int) -> Status {
    while_on(None, |profiler| pause::suspend_budget(profiler, suspend != 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_flush(timeout_ms: c_uint) -> Status {
    while_on(None, |profiler| {
        let has_all = wait_for_kernels(profiler, Duration::from_millis(timeout_ms.into()));
        requests::save_now(profiler.context).and(Status::in_time(has_all))
    })
}

/// # Safety
///
/// `folder` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_snapshot(folder: *const c_char, reset: c_int) -> Status {
    // SAFETY: this function's conditions.
    let folder = unsafe { bytes(folder) };
    while_on(Some("kerntally_snapshot"), |profiler| match absolute(folder) {
        Some(folder) => {
            // If this thread is in a repeat, there is no use in waiting for its end.
            repeats::cut(profiler.queues, Duration::ZERO);
            let folder = folder_of_rank(&folder, ranks::rank());
            snapshots::request(profiler.context, Some(folder), reset != 0)
        }
        None => invalid(profiler, "kerntally_snapshot needs the path of a folder"),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_enable_hardware() -> Status {
    while_on(Some("kerntally_enable_hardware"), |profiler| {
        if profiler.sampler.output.collection().is_some() && !choices::is_unsaved() {
            let warning = "hardware metrics were enabled again, so their figures start from then";
            profiler.context.warnings.warn(warning.into());
        }
        if choices::is_unsaved() {
            // The raw samples are in a temporary folder, which a signal must not leave behind.
            signals::install();
        }
        Status::in_time(profiler.sampler.wait_for(profiler.sampler.start()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kerntally_disable_hardware() -> Status {
    while_on(None, |profiler| {
        if !profiler.sampler.is_on() {
            return Status::Ok;
        }
        let has_all = wait_for_kernels(profiler, profiler.context.settings.exit_timeout);
        Status::in_time(requests::stop_sampling(profiler, Sampler::stop) && has_all)
    })
}

/// # Safety
///
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kerntally_gauge(name: *const c_char, value: f64) -> Status {
    // SAFETY: this function's conditions.
    let name = unsafe { bytes(name) };
    while_on(None, |profiler| {
        let Some(name) = name.filter(|_| value.is_finite()) else {
            return invalid(profiler, "kerntally_gauge needs a name and a finite value");
        };
        let flags = if name.len() > NAME_BYTES { CUT } else { 0 };
        let header =
            RecordHeader { wide: value.to_bits(), flags, ..RecordHeader::new(RecordKind::Gauge) };
        let name = cut_at_character(name, NAME_BYTES);
        match thread_state::with(start::connect_thread, |state| {
            state.write(header, name, IfFull::Drop)
        }) {
            Some(true) => Status::Ok,
            _ => Status::Failed,
        }
    })
}
