//! Reads a name that NVTX passes as a narrow or a wide string, without allocating.

use crate::queue::record::{CUT, RecordHeader};
use cupti_sys::nvtx::*;
use kerntally_collector::base::limits::NAME_BYTES;
use kerntally_collector::base::text::cut_at_character;
use std::ffi::c_char;
use std::mem::MaybeUninit;

/// A C string of bytes.
pub type Narrow = *const c_char;
/// A C string of wide characters.
pub type Wide = *const wchar_t;

/// Where a wide name is turned into UTF-8.
pub type NameBuffer = MaybeUninit<[u8; NAME_BYTES]>;

/// Any of the forms in which NVTX gives a name.
pub trait Message: Copy {
    /// Returns `header`, completed, and the name's bytes. A missing name is empty.
    ///
    /// # Safety
    ///
    /// `self` must be null or valid as NVTX documents it, for as long as the name is used.
    unsafe fn read_name(
        self,
        header: RecordHeader,
        buffer: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]);
}

impl Message for Narrow {
    #[inline(always)]
    unsafe fn read_name(
        self,
        mut header: RecordHeader,
        _: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]) {
        if self.is_null() {
            return (header, &[]);
        }
        // SAFETY: the string ends in a zero, and `strnlen` found that many bytes before it.
        let mut name: &[u8] =
            unsafe { std::slice::from_raw_parts(self.cast(), libc::strnlen(self, NAME_BYTES + 1)) };
        if name.len() > NAME_BYTES {
            name = cut_at_character(name, NAME_BYTES);
            header.flags |= CUT;
        }
        (header, name)
    }
}

impl Message for Wide {
    #[inline(always)]
    unsafe fn read_name(
        self,
        mut header: RecordHeader,
        buffer: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]) {
        if self.is_null() {
            return (header, &[]);
        }
        // SAFETY: reading stops at the zero that ends the string.
        let units = (0..).map(|index| unsafe { self.add(index).cast::<u32>().read() });
        let (name, is_cut) = to_utf8(units.take_while(|&unit| unit != 0), buffer);
        header.flags |= if is_cut { CUT } else { 0 };
        (header, name)
    }
}

/// Also returns whether the name was cut.
#[inline(never)]
pub fn to_utf8(units: impl Iterator<Item = u32>, buffer: &mut NameBuffer) -> (&[u8], bool) {
    let (name, mut length) = (buffer.write([0; NAME_BYTES]), 0);
    for unit in units {
        let character = char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
        if length + character.len_utf8() > NAME_BYTES {
            return (&name[..length], true);
        }
        length += character.encode_utf8(&mut name[length..]).len();
    }
    (&name[..length], false)
}
