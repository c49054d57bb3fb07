//! Reads a name from any of the three forms in which NVTX passes one, without allocating.

use crate::record::{CUT, Header, REGISTERED};
use cupti_sys::nvtx::*;
use kerntally_collector::limits::NAME_BYTES;
use std::ffi::c_char;
use std::mem::offset_of;

pub type Narrow = *const c_char;
pub type Wide = *const wchar_t;
pub type Attributes = *const nvtxEventAttributes_t;

pub trait Message: Copy {
    /// Calls `write` with `header`, completed, and the name's bytes. A missing name is empty.
    ///
    /// # Safety
    ///
    /// `self` must be null or valid as NVTX documents it.
    unsafe fn read_name<R>(self, header: Header, write: impl FnOnce(Header, &[u8]) -> R) -> R;
}

impl Message for Narrow {
    #[inline(always)]
    unsafe fn read_name<R>(self, mut header: Header, write: impl FnOnce(Header, &[u8]) -> R) -> R {
        if self.is_null() {
            return write(header, &[]);
        }
        // SAFETY: the string ends in a zero, and `strnlen` found that many bytes before it.
        let mut name: &[u8] =
            unsafe { std::slice::from_raw_parts(self.cast(), libc::strnlen(self, NAME_BYTES + 1)) };
        if name.len() > NAME_BYTES {
            let starts_a_character = |&end: &usize| name[end] & 0xc0 != 0x80;
            name = &name
                [..(NAME_BYTES - 3..=NAME_BYTES).rfind(starts_a_character).unwrap_or(NAME_BYTES)];
            header.flags |= CUT;
        }
        write(header, name)
    }
}

impl Message for Wide {
    // Not inlined, so that only wide names pay for the buffer.
    #[inline(never)]
    unsafe fn read_name<R>(self, mut header: Header, write: impl FnOnce(Header, &[u8]) -> R) -> R {
        let (mut name, mut length) = ([0; NAME_BYTES], 0);
        // SAFETY: reading stops at the zero that ends the string.
        let units = (0..).map(|index| unsafe { self.add(index).cast::<u32>().read() });
        for unit in
            units.take(if self.is_null() { 0 } else { usize::MAX }).take_while(|&unit| unit != 0)
        {
            let character = char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER);
            if length + character.len_utf8() > NAME_BYTES {
                header.flags |= CUT;
                break;
            }
            length += character.encode_utf8(&mut name[length..]).len();
        }
        write(header, &name[..length])
    }
}

impl Message for Attributes {
    #[inline(always)]
    unsafe fn read_name<R>(self, mut header: Header, write: impl FnOnce(Header, &[u8]) -> R) -> R {
        const MESSAGE_END: usize = offset_of!(nvtxEventAttributes_t, message) + size_of::<usize>();
        // SAFETY: the struct starts with its version and size, and no field beyond that size is
        // read. The message's type says which member of its union is set.
        unsafe {
            if self.is_null() || usize::from((*self).size) < MESSAGE_END {
                return write(header, &[]);
            }
            let message = (*self).message;
            match (*self).messageType as nvtxMessageType_t {
                NVTX_MESSAGE_TYPE_ASCII => message.ascii.read_name(header, write),
                NVTX_MESSAGE_TYPE_UNICODE => message.unicode.read_name(header, write),
                NVTX_MESSAGE_TYPE_REGISTERED => {
                    header.flags |= REGISTERED;
                    header.extra = u32::try_from(message.registered.addr()).unwrap_or(0);
                    write(header, &[])
                }
                _ => write(header, &[]),
            }
        }
    }
}
