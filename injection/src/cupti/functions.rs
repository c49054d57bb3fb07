//! Names the kernel of a launch whose record may not come, or may have another kernel's name. Names
//! are long, so each thread sends one only once, and then a key for it.

use super::records::kernel_name;
use crate::lane::ThreadState;
use crate::outlet::IfFull;
use crate::record::{RecordHeader, RecordKind};
use foldhash::HashMap;
use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A thread that has sent this many forgets them, and sends each again.
const MAX_SENT: usize = 16 << 10;

/// How often the program has unloaded modules. A name's address may then be used for another.
#[derive(Default)]
pub struct Unloads(AtomicU32);

impl Unloads {
    /// Call before the module goes.
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

/// The names that a thread has sent since the last unload.
#[derive(Default)]
pub struct SentNames {
    /// By the name's address.
    keys: HashMap<usize, u64>,
    unloads: u32,
}

impl SentNames {
    pub fn forget(&mut self) {
        self.keys.clear();
    }

    #[inline(always)]
    pub fn key(&self, name: *const c_char, unloads: u32) -> Option<u64> {
        self.keys.get(&name.addr()).filter(|_| self.unloads == unloads).copied()
    }
}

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
    // SAFETY: the caller's promise.
    let Some(text) = (unsafe { kernel_name(name) }) else { return 0 };
    let key = key_of(text);
    if state.write(
        RecordHeader { wide: key, ..RecordHeader::new(RecordKind::Function) },
        text,
        IfFull::OverflowIfRoom,
    ) {
        let sent = &mut state.call.sent;
        if std::mem::replace(&mut sent.unloads, unloads) != unloads || sent.keys.len() == MAX_SENT {
            sent.forget();
        }
        sent.keys.insert(name.addr(), key);
    }
    key
}
