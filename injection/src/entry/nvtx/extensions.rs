//! NVTX's extensions. That for payloads opens and closes ranges, and tells clients whether a tool
//! is listening. The others describe memory and counters, and no client acts on what they return,
//! so they are accepted and left to the other tool, if there is one.

use super::payload_hooks::*;
use super::slots::table;
use super::{chain, handles};
use crate::os::stderr;
use cupti_sys::nvtx::*;
use std::ffi::CStr;

pub const ENTRY_POINT: &CStr = c"InitializeInjectionNvtxExtension";
/// The versions of the payload extension whose slots and structs are known. NCCL has the first.
const KNOWN_VERSIONS: [u16; 2] = [0x0103, 0x0104];

/// Returns false if `module` is null.
///
/// # Safety
///
/// `module` must be null or what NVTX passes to [`ENTRY_POINT`].
pub unsafe fn install(module: *const nvtxExtModuleInfo_t) -> bool {
    // SAFETY: this function's conditions.
    let Some(info) = (unsafe { module.as_ref() }) else { return false };
    // SAFETY: the same.
    let has_other_tool = unsafe { chain::initialize(ENTRY_POINT, module.cast()) };
    let is_payload = u32::from(info.moduleId) == NVTX_EXT_PAYLOAD_MODULEID;
    if !is_payload || info.segmentsCount == 0 {
        return true;
    }
    if !KNOWN_VERSIONS.contains(&info.compatId) {
        stderr::eprint_line(&format!(
            "a library uses version {:#06x} of NVTX's payload extension, which this kerntally does \
             not know, so its ranges may be missing or stay open",
            info.compatId
        ));
        return true;
    }
    // SAFETY: the payload extension has one segment, whose slots NVTX lets a tool write.
    let slots = unsafe {
        std::slice::from_raw_parts_mut((*info.segments).functionSlots, (*info.segments).slotCount)
    };
    let hooks = if has_other_tool || handles::is_shared() {
        chain::payload::hooks_around(if has_other_tool { slots } else { &[] })
    } else {
        table! {
            NVTX3EXT_CBID_nvtxPayloadSchemaRegister => register_schema,
            NVTX3EXT_CBID_nvtxPayloadEnumRegister => register_enum,
            NVTX3EXT_CBID_nvtxMarkPayload => mark,
            NVTX3EXT_CBID_nvtxRangePushPayload => push,
            NVTX3EXT_CBID_nvtxRangePopPayload => pop,
            NVTX3EXT_CBID_nvtxRangeStartPayload => start,
            NVTX3EXT_CBID_nvtxRangeEndPayload => end,
            NVTX3EXT_CBID_nvtxDomainIsEnabled => is_enabled,
            NVTX3EXT_CBID_nvtxEventSubmit => submit,
            NVTX3EXT_CBID_nvtxEventBatchSubmit => submit,
        }
    };
    for (id, hook) in hooks {
        if let Some(slot) = slots.get_mut(id as usize) {
            *slot = hook.expose_provenance().cast_signed();
        }
    }
    true
}
