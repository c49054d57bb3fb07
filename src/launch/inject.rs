//! The variables that load the library into a program, beside whatever tool is there already.

use crate::errors::say;
use kerntally_collector::environment::loader::Loader;
use kerntally_collector::environment::other_tools::*;
use kerntally_collector::environment::variable;
use std::ffi::{CString, OsStr, OsString};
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
    if !should_preload || loader_of(command) == Loader::Foreign {
        return;
    }
    if library.as_os_str().as_encoded_bytes().iter().any(|byte| b": ".contains(byte)) {
        return say(format!(
            "not preloading {}: LD_PRELOAD cannot hold a space or a colon",
            library.display()
        ));
    }
    let others = variable(PRELOAD_VARIABLE).unwrap_or_default();
    let preloads = Vec::from_iter(preloads_with(others.as_bytes(), library.as_os_str().as_bytes()));
    command.env(PRELOAD_VARIABLE, OsStr::from_bytes(&preloads.join(&b':')));
    let asan_options = [ASAN_OPTION.into()].into_iter().chain(variable(ASAN_VARIABLE));
    command.env(ASAN_VARIABLE, Vec::from_iter(asan_options).join(":".as_ref()));
}

fn loader_of(command: &Command) -> Loader {
    let search_path = std::env::var_os("PATH");
    CString::new(command.get_program().as_bytes()).map_or(Loader::Unknown, |name| {
        Loader::by_search(&name, search_path.as_ref().map(|path| path.as_bytes()))
    })
}
