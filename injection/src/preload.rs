//! Under `LD_PRELOAD`, points the driver and NVTX at this library before the program starts.

use crate::{guard, variables};
use kerntally_collector::other_tools::*;
use kerntally_collector::python::{SEARCH_PATH, SITE_VARIABLE, search_path};
use kerntally_collector::settings::variable;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn on_load() {
        guard::catch_panic((), crate::interpose::find_originals);
        guard::catch_panic((), || {
            let Some(library) = own_path().filter(|library| is_preloaded(library)) else { return };
            if crate::is_enabled() {
                point_at(&library);
                keep_annotations();
            }
            crate::interpose::remember(&library);
        });
    }
}

/// A script that starts Python often sets its search path anew.
fn keep_annotations() {
    if let Some(paths) = variable(SITE_VARIABLE).and_then(|site| search_path(site.as_ref())) {
        variables::set(SEARCH_PATH, paths);
    }
}

/// Makes the driver and NVTX load `library` when they start.
pub fn point_at(library: &Path) {
    match other_tool(CUDA_VARIABLE, library) {
        None if variable(CUDA_VARIABLE).is_none() => variables::set(CUDA_VARIABLE, library),
        Some(other) if !nsys_has_cuda() => guard::eprint_line(&format!(
            "{CUDA_VARIABLE} already names another tool, {other:?}; unset it to time kernels"
        )),
        _ => {}
    }
    // Nsight Systems puts its own library back at each `exec`, so every process does this again.
    let other = other_tool(NVTX_VARIABLE, library);
    if let Some(other) =
        other.as_ref().filter(|&other| variable(NEXT_NVTX_VARIABLE).as_ref() != Some(other))
    {
        guard::eprint_line(&sharing_nvtx(other));
        variables::set(NEXT_NVTX_VARIABLE, other);
    }
    if other.is_some() || variable(NVTX_VARIABLE).is_none() {
        variables::set(NVTX_VARIABLE, library);
    }
}

/// When the driver or NVTX loads us instead, the variables are as the user chose them.
fn is_preloaded(library: &Path) -> bool {
    let preloads = std::env::var_os(PRELOAD_VARIABLE).unwrap_or_default();
    let mut entries = preloaded(preloads.as_bytes());
    entries.any(|entry| Path::new(OsStr::from_bytes(entry)).file_name() == library.file_name())
}

/// The constructor asks first, while a relative name still means what it did to the loader.
pub fn own_path() -> Option<PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| loaded_name().map(|name| std::path::absolute(&name).unwrap_or(name)))
        .clone()
}

fn loaded_name() -> Option<PathBuf> {
    // SAFETY: this library is running.
    unsafe { cupti_sys::locate::file_of(loaded_name as *const _) }
}
