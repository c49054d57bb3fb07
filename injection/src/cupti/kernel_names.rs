//! Names the kernel of a launch whose record may not come, or may have another kernel's name. Names
//! are long, so each thread sends one only once, and then a key for it.

use super::activity::kernel_name;
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::thread_state::ThreadState;
use std::ffi::c_char;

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
    if let Some(key) = state.call.sent.key(name, unloads) {
        return key;
    }
    // SAFETY: this function's conditions.
    let Some(text) = (unsafe { kernel_name(name) }) else { return 0 };
    let key = key_of(text);
    if state.write(
        RecordHeader { wide: key, ..RecordHeader::new(RecordKind::Function) },
        text,
        IfFull::OverflowIfRoom,
    ) {
        state.call.sent.add(name, unloads, key);
    }
    key
}
