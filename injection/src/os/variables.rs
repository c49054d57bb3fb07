//! Sets environment variables beside threads that are reading them.
//!
//! `setenv` may free the array that another thread's `getenv` is going through. Here each change is
//! one store of a pointer, and nothing is ever freed. Only a few variables are set, so little is
//! leaked.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// A place in the environment's array. It holds `NAME=value`, or null at the end.
type VariableSlot = AtomicPtr<c_char>;

unsafe extern "C" {
    /// An atomic pointer has the layout of a plain one.
    safe static environ: AtomicPtr<VariableSlot>;
}

/// Does nothing if either has a zero byte.
pub fn set(name: &str, value: impl AsRef<OsStr>) {
    let prefix = format!("{name}=");
    let Ok(entry) = CString::new([prefix.as_bytes(), value.as_ref().as_bytes()].concat()) else {
        return;
    };
    let entry = entry.into_raw();
    loop {
        let (old, mut entries) = (environ.load(Acquire), Vec::new());
        // SAFETY: the array is read as `getenv` reads it, up to its null, and its entries are C
        // strings.
        while let Some(slot) = unsafe { old.wrapping_add(entries.len()).as_ref() } {
            let text = slot.load(Acquire);
            if text.is_null() {
                break;
            }
            // SAFETY: the same.
            if unsafe { CStr::from_ptr(text) }.to_bytes().starts_with(prefix.as_bytes()) {
                return slot.store(entry, Release);
            }
            entries.push(VariableSlot::new(text));
        }
        entries.extend([entry, null_mut()].map(VariableSlot::new));
        if environ.compare_exchange(old, entries.as_mut_ptr(), AcqRel, Acquire).is_ok() {
            return std::mem::forget(entries);
        }
    }
}
