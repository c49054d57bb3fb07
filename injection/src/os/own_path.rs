//! The file that this library was loaded from.

use std::path::PathBuf;
use std::sync::OnceLock;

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
