//! `libkerntally.so`: the part of kerntally that lives inside the profiled program.
//!
//! ```text
//! program's threads       drain thread                         writer thread
//! NVTX hooks ───┐
//! launch hooks ─┴► state (ring) ─┐
//! CUPTI's thread ─► batches ────┴► Collector ─► snapshot ─► profile.tally
//!       ▲
//!   flusher thread
//! ```
//!
//! The program comes first: no panic leaves an entry point, no wait is unbounded, and nothing is
//! written to standard output.

mod clock;
mod control;
mod counting;
mod cupti;
mod cutoff;
mod deadline;
mod drain;
mod guard;
mod hardware;
mod identity;
mod interpose;
mod lane;
mod nvtx;
mod outlet;
mod preload;
mod record;
mod recorder;
mod ring;
mod signals;
mod spool;
mod variables;
mod writer;

use cupti_sys::nvtx::{NvtxGetExportTableFunc_t, nvtxExtModuleInfo_t};
use kerntally_collector::settings;
use std::ffi::c_int;

/// Whether the library is to work in this process. The recorder warns of a bad `KERNTALLY`.
fn is_enabled() -> bool {
    settings::is_enabled() != Ok(false) && !control::is_left_to_parent()
}

/// The CUDA driver calls this from `cuInit`, when `CUDA_INJECTION64_PATH` names this library.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    guard::catch_panic((), || {
        if is_enabled() {
            cupti::attach(recorder::get_or_start());
        }
    });
    // Whatever became of profiling, CUDA must start.
    1
}

/// Each library that was built with NVTX calls this for its own tables, when
/// `NVTX_INJECTION64_PATH` names this library. It may run inside `dlopen`, so it starts nothing.
///
/// # Safety
///
/// `get_export_table` must be NVTX's function of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    get_export_table: NvtxGetExportTableFunc_t,
) -> c_int {
    let argument = get_export_table.map_or(std::ptr::null(), |function| function as _);
    // SAFETY: the caller's promise. With us turned off, the other tool is on its own.
    unsafe {
        let is_ours =
            guard::catch_panic(false, || is_enabled() && nvtx::install(get_export_table).is_some());
        let pass_on = || nvtx::chain::initialize(c"InitializeInjectionNvtx2", argument);
        (is_ours || guard::catch_panic_always(pass_on) == Some(true)).into()
    }
}

/// NVTX calls this for each of its extensions that a library uses, after the function above.
///
/// # Safety
///
/// `module` must be what NVTX passes to this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(
    module: *const nvtxExtModuleInfo_t,
) -> c_int {
    // SAFETY: the caller's promise. With us turned off, the other tool is on its own.
    unsafe {
        let is_ours =
            guard::catch_panic(false, || is_enabled() && nvtx::extensions::install(module));
        let pass_on = || nvtx::chain::initialize(nvtx::extensions::ENTRY_POINT, module.cast());
        (is_ours || guard::catch_panic_always(pass_on) == Some(true)).into()
    }
}
