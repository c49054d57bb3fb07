//! Notices a profiler that is linked with CUPTI, after which detaching could fault the GPU. One that
//! loads CUPTI itself is noticed by `dlsym`.

use super::lookup::{DISABLE_RECORDS, next_function};
use crate::cupti::driver_calls::DRIVER_CALLS;
use cupti_sys::cupti::{CUPTI_ERROR_NOT_INITIALIZED, CUpti_ActivityKind, CUptiResult};
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;

/// The signature of `cuptiActivityDisable`.
type Disable = extern "C" fn(CUpti_ActivityKind) -> CUptiResult;

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityDisable(kind: CUpti_ActivityKind) -> CUptiResult {
    DRIVER_CALLS.has_other_profiler.store(true, SeqCst);
    let function = next_function(
        DISABLE_RECORDS,
        &[c"libcupti.so.13", c"libcupti.so.12", c"libcupti.so.11.8"],
    );
    // SAFETY: it is null or CUPTI's function of this name.
    let disable = unsafe { std::mem::transmute::<*mut c_void, Option<Disable>>(function) };
    disable.map_or(CUPTI_ERROR_NOT_INITIALIZED, |disable| disable(kind))
}
