//! What the environment says about other tools in the same process.

use super::variable;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const CUDA_VARIABLE: &str = "CUDA_INJECTION64_PATH";
pub const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";
/// Holds what [`NVTX_VARIABLE`] named before kerntally took its place. It is not a setting.
pub const NEXT_NVTX_VARIABLE: &str = "KERNTALLY_NEXT_NVTX";
/// Says that the variables above were set by a process for itself alone. It is not a setting.
pub const ACTIVATED_VARIABLE: &str = "KERNTALLY_ACTIVATED";

pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
/// AddressSanitizer refuses to start behind a preloaded library without this option. Ours replaces
/// nothing that it needs.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";
pub const ASAN_VARIABLE: &str = "ASAN_OPTIONS";

/// The libraries in a value of [`PRELOAD_VARIABLE`].
pub fn preloaded(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty())
}

/// `ours` comes last, but before those of Nsight Systems. Constructors run from last to first, and
/// one of theirs would take the NVTX variable back from us.
pub fn preloads_with<'a>(list: &'a [u8], ours: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let comes_first = |entry: &&[u8]| !is_nsys(OsStr::from_bytes(entry));
    let (before, after) =
        (preloaded(list).take_while(comes_first), preloaded(list).skip_while(comes_first));
    before.chain([ours]).chain(after)
}

/// The library that `name` loads, unless that is `ours` or a copy of it.
pub fn other_tool(name: &str, ours: &Path) -> Option<OsString> {
    variable(name).filter(|library| Path::new(library).file_name() != ours.file_name())
}

/// What to say on taking [`NVTX_VARIABLE`] from `other`.
pub fn sharing_nvtx(other: &OsStr) -> String {
    format!("{NVTX_VARIABLE} named {other:?}; each NVTX call is passed on to that tool")
}

/// Whether it is one of the libraries that Nsight Systems loads into a program.
pub fn is_nsys(library: &OsStr) -> bool {
    let name = Path::new(library).file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"libToolsInjection")
}

/// Whether Nsight Systems traces CUDA, and so must keep CUPTI.
pub fn nsys_has_cuda() -> bool {
    variable(CUDA_VARIABLE).is_some_and(|library| is_nsys(&library))
}

/// The same for all processes under one `nsys`, and `None` outside it.
pub fn nsys_session() -> Option<String> {
    let mut libraries = [CUDA_VARIABLE, NVTX_VARIABLE, NEXT_NVTX_VARIABLE].into_iter();
    let session = variable("NSYS_PROFILING_SESSION_ID").unwrap_or_default();
    libraries
        .any(|name| variable(name).is_some_and(|library| is_nsys(&library)))
        .then(|| session.to_string_lossy().into())
}

/// Whether two entries of a list of preloads name the same file, in whatever folder.
pub fn is_same_library(one: &[u8], other: &[u8]) -> bool {
    let [one, other] = [one, other].map(|path| Path::new(OsStr::from_bytes(path)).file_name());
    one == other
}
