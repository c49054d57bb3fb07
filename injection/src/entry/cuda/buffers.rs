//! CUPTI's calls for a buffer to fill, and to give one back.

use crate::cupti::buffers::{Buffers, SPARE_BYTES};
use crate::os::panics;
use crate::profiler;
use cupti_sys::cupti::CUcontext;

/// These callbacks get no data of ours.
fn buffers() -> Option<&'static Buffers> {
    Some(profiler::current()?.cupti.get()?.buffers)
}

/// # Safety
///
/// The three pointers must be writable.
pub unsafe extern "C" fn on_requested(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    most_records: *mut usize,
) {
    let loan = panics::catch_panic(None, || buffers()?.lend());
    // SAFETY: this function's conditions. 0 records means as many as fit.
    unsafe {
        // After a panic, in a forked child and when memory is short, a refusal could still crash
        // CUPTI.
        (*buffer, *bytes) = loan.unwrap_or_else(|| (libc::malloc(SPARE_BYTES).cast(), SPARE_BYTES));
        *most_records = 0;
    }
}

/// # Safety
///
/// As for [`Buffers::take_back`].
pub unsafe extern "C" fn on_completed(
    context: CUcontext,
    stream: u32,
    buffer: *mut u8,
    bytes: usize,
    valid: usize,
) {
    panics::catch_panic((), || {
        if let Some(buffers) = buffers() {
            // SAFETY: this function's conditions.
            unsafe { buffers.take_back(context, stream, buffer, valid) };
        }
    });
    if bytes == SPARE_BYTES {
        // SAFETY: `on_requested` had it from `malloc`, and CUPTI has finished with it.
        unsafe { libc::free(buffer.cast()) };
    }
}
