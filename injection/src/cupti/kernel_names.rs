//! Names the kernel of a launch whose record may not come, or may have another kernel's name. Names
//! are long, so each thread sends one only once, and then a key for it.

use super::activity::kernel_name;
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::thread_state::ThreadState;
use cupti_sys::driver::Driver;
use std::ffi::{c_char, c_void};

/// The same in every thread, and never 0.
pub fn key_of(name: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), name).max(1)
}

/// Returns the kernel's key, or 0 if it has no name.
///
/// # Safety
///
/// `name` must be null or the driver's name for a kernel that is loaded.
pub unsafe fn announce(state: &mut ThreadState, name: *const c_char, unloads: u32) -> u64 {
    // SAFETY: this function's conditions.
    state
        .call
        .sent
        .key(name, unloads)
        .unwrap_or_else(|| unsafe { send(state, name, name, unloads) })
}

/// The same for a `CUfunction` or a `CUkernel`.
///
/// # Safety
///
/// `kernel` must be null or a handle that is alive.
#[inline]
pub unsafe fn announce_handle(
    state: &mut ThreadState,
    driver: &Driver,
    kernel: *mut c_void,
    unloads: u32,
) -> u64 {
    let known = state.call.sent.key(kernel.cast(), unloads);
    // SAFETY: this function's conditions.
    known.unwrap_or_else(|| unsafe {
        send(state, kernel.cast(), driver.kernel_name(kernel), unloads)
    })
}

/// Its key is kept under `address`.
///
/// # Safety
///
/// As for [`announce`].
#[cold]
unsafe fn send(
    state: &mut ThreadState,
    address: *const c_char,
    name: *const c_char,
    unloads: u32,
) -> u64 {
    // SAFETY: this function's conditions.
    let Some(text) = (unsafe { kernel_name(name) }) else { return 0 };
    let key = key_of(text);
    if state.write(
        RecordHeader { wide: key, ..RecordHeader::new(RecordKind::Function) },
        text,
        IfFull::OverflowIfRoom,
    ) {
        state.call.sent.add(address, unloads, key);
    }
    key
}
