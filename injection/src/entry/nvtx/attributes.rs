//! Reads the name and the payload from NVTX's event attributes, without allocating.

use super::message::{Message, NameBuffer};
use super::payload::{self, Payloads};
use crate::queue::record::{PAYLOAD, REGISTERED, RecordHeader};
use cupti_sys::nvtx::*;
use kerntally_collector::environment::python;
use std::mem::offset_of;

/// The program's description of a range or a mark.
pub type Attributes = *const nvtxEventAttributes_t;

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
