//! What a process's environment says: of other tools, of its launcher, of Python and of its loader.

pub mod loader;
pub mod other_tools;
pub mod python;
pub mod ranks;

use std::ffi::OsString;

/// An environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
