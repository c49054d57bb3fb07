//! The variables that load the library into a program, beside whatever tool is there already.

use crate::say;
use kerntally_collector::other_tools::*;
use kerntally_collector::settings::variable;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

/// Another tool keeps its NVTX calls. CUPTI cannot be shared: Nsight Systems keeps it, since its
/// timeline would silently lose its kernels, and any other tool is replaced.
pub fn variables(library: &Path) -> Vec<(String, OsString)> {
    let mut variables = Vec::new();
    if !nsys_has_cuda() {
        if let Some(other) = other_tool(CUDA_VARIABLE, library) {
            say(format!("replacing {CUDA_VARIABLE}={other:?}, so that tool will not be loaded"));
        }
        variables.push((CUDA_VARIABLE.into(), library.into()));
    }
    variables.push((NVTX_VARIABLE.into(), library.into()));
    if let Some(other) = other_tool(NVTX_VARIABLE, library) {
        if nsys_session().is_none() {
            say(sharing_nvtx(&other));
        }
        variables.push((NEXT_NVTX_VARIABLE.into(), other));
    }
    if variable(ACTIVATED_VARIABLE).is_some() {
        variables.push((ACTIVATED_VARIABLE.into(), OsString::new()));
    }
    variables
}

pub fn load_into(command: &mut Command, library: &Path, should_preload: bool) {
    command.envs(variables(library));
    if !should_preload {
        return;
    }
    if library.as_os_str().as_encoded_bytes().iter().any(|byte| b": ".contains(byte)) {
        return say(format!(
            "not preloading {}: LD_PRELOAD cannot hold a space or a colon",
            library.display()
        ));
    }
    command.env("LD_PRELOAD", preloads(library));
    // AddressSanitizer refuses to start behind any preloaded library. Ours replaces nothing that it needs.
    let asan_options =
        ["verify_asan_link_order=0".into()].into_iter().chain(variable("ASAN_OPTIONS"));
    command.env("ASAN_OPTIONS", Vec::from_iter(asan_options).join(":".as_ref()));
}

/// Ours comes last, but before those of Nsight Systems. Constructors run from last to first, and
/// one of theirs would take the NVTX variable back from us.
fn preloads(library: &Path) -> OsString {
    let others = variable("LD_PRELOAD").unwrap_or_default();
    let entries = others.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let mut entries: Vec<_> = entries.filter(|entry| !entry.is_empty()).collect();
    let place = entries.iter().position(|entry| is_nsys(entry)).unwrap_or(entries.len());
    entries.insert(place, library.as_os_str());
    entries.join(":".as_ref())
}
