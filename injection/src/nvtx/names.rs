//! Reads a name from any of the three forms in which NVTX passes one, without allocating.

use super::payload::{self, Payloads};
use crate::record::{CUT, PAYLOAD, REGISTERED, RecordHeader};
use cupti_sys::nvtx::*;
use kerntally_collector::limits::NAME_BYTES;
use kerntally_collector::python;
use kerntally_collector::text::cut_at_character;
use std::ffi::c_char;
use std::mem::{MaybeUninit, offset_of};

pub type Narrow = *const c_char;
pub type Wide = *const wchar_t;
pub type Attributes = *const nvtxEventAttributes_t;

/// Where a wide name is turned into UTF-8.
pub type NameBuffer = MaybeUninit<[u8; NAME_BYTES]>;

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

/// `None` if the struct is null, or too short to have a message.
///
/// # Safety
///
/// As for [`Message::read_name`].
#[inline(always)]
pub unsafe fn message_type(attributes: Attributes) -> Option<nvtxMessageType_t> {
    const MESSAGE_END: usize = offset_of!(nvtxEventAttributes_t, message) + size_of::<usize>();
    // SAFETY: the struct starts with its version and size, and no field beyond that size is read.
    unsafe {
        let is_whole = !attributes.is_null() && usize::from((*attributes).size) >= MESSAGE_END;
        is_whole.then(|| (*attributes).messageType as nvtxMessageType_t)
    }
}

impl Message for Attributes {
    #[inline(always)]
    unsafe fn read_name(
        self,
        mut header: RecordHeader,
        buffer: &mut NameBuffer,
    ) -> (RecordHeader, &[u8]) {
        // SAFETY: a struct with a message is whole. The two types say which member of each union
        // is set.
        unsafe {
            let Some(message_type) = message_type(self) else { return (header, &[]) };
            let payload = (*self).payload;
            let scalar = match (*self).payloadType as nvtxPayloadType_t {
                NVTX_PAYLOAD_TYPE_UNSIGNED_INT64 => Some(payload.ullValue as f64),
                NVTX_PAYLOAD_TYPE_INT64 => Some(payload.llValue as f64),
                NVTX_PAYLOAD_TYPE_DOUBLE => Some(payload.dValue),
                NVTX_PAYLOAD_TYPE_UNSIGNED_INT32 => Some(payload.uiValue.into()),
                NVTX_PAYLOAD_TYPE_INT32 => Some(payload.iValue.into()),
                NVTX_PAYLOAD_TYPE_FLOAT => Some(payload.fValue.into()),
                payload::EXTENDED => {
                    if let Some(message) = Payloads::of(self).message(header.domain) {
                        return message.read_name(header, buffer);
                    }
                    None
                }
                _ => None,
            };
            if let Some(scalar) = scalar {
                header.flags |= PAYLOAD;
                header.wide = scalar.to_bits();
            }
            let message = (*self).message;
            match message_type {
                NVTX_MESSAGE_TYPE_ASCII => {
                    header.extra = python::recursion((*self).category).into();
                    message.ascii.read_name(header, buffer)
                }
                NVTX_MESSAGE_TYPE_UNICODE => message.unicode.read_name(header, buffer),
                NVTX_MESSAGE_TYPE_REGISTERED => {
                    header.flags |= REGISTERED;
                    header.extra = u32::try_from(message.registered.addr()).unwrap_or(0);
                    (header, &[])
                }
                _ => (header, &[]),
            }
        }
    }
}
