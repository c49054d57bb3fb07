//! Under `LD_PRELOAD`, points the driver and NVTX at this library before the program starts.

use crate::guard;
use kerntally_collector::settings::{self, INJECTION_VARIABLES};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn on_load() {
        guard::entry((), crate::interpose::find_originals);
        guard::entry(None, set_variables);
    }
}

fn set_variables() -> Option<()> {
    let library = own_path()?;
    if !crate::is_enabled() || !is_preloaded(&library) {
        return None;
    }
    let library = std::path::absolute(library).ok()?;
    for variable in INJECTION_VARIABLES {
        match settings::variable(variable) {
            // SAFETY: a preloaded library's constructor runs before `main`, with one thread.
            None => unsafe { std::env::set_var(variable, &library) },
            Some(other) if Path::new(&other).file_name() == library.file_name() => {}
            Some(other) => guard::say(&format!(
                "{variable} already names another tool, {other:?}; unset it to use kerntally"
            )),
        }
    }
    Some(())
}

/// When the driver or NVTX loads us instead, other threads may be reading the environment.
fn is_preloaded(library: &Path) -> bool {
    let preloads = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut entries = preloads.as_bytes().split(|byte| b": ".contains(byte));
    entries.any(|entry| Path::new(OsStr::from_bytes(entry)).file_name() == library.file_name())
}

fn own_path() -> Option<PathBuf> {
    // SAFETY: `dladdr` fills the struct, whose name then lives as long as this library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found =
            libc::dladdr(own_path as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
