//! NVTX's extensions. That for payloads opens and closes ranges, and tells clients whether a tool is
//! listening. The others describe memory and counters, and no client acts on what they return, so
//! they are accepted and left to the other tool, if there is one.

use super::hooks::{self, Handle};
use super::payload::{Payloads, schema};
use super::{chain, strings, table};
use crate::guard;
use cupti_sys::nvtx::*;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const ENTRY_POINT: &CStr = c"InitializeInjectionNvtxExtension";
/// The versions of the payload extension whose slots and structs are known. NCCL has the first.
const KNOWN_VERSIONS: [u16; 2] = [0x0103, 0x0104];

/// Calls that submitted events with times of their own. Kernels are placed as they are launched, so
/// a range that is told of afterwards can hold none.
pub static DEFERRED_EVENTS: AtomicU64 = AtomicU64::new(0);

/// Returns false if `module` is null.
///
/// # Safety
///
/// `module` must be null or what NVTX passes to [`ENTRY_POINT`].
pub unsafe fn install(module: *const nvtxExtModuleInfo_t) -> bool {
    // SAFETY: the caller's promise.
    let Some(info) = (unsafe { module.as_ref() }) else { return false };
    // SAFETY: the same.
    let has_other_tool = unsafe { chain::initialize(ENTRY_POINT, module.cast()) };
    let is_payload = u32::from(info.moduleId) == NVTX_EXT_PAYLOAD_MODULEID;
    if !is_payload || info.segmentsCount == 0 {
        return true;
    }
    if !KNOWN_VERSIONS.contains(&info.compatId) {
        guard::eprint_line(&format!(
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
    let hooks = if has_other_tool || chain::is_shared() {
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

/// Python's `nvtx` asks once for each domain, and makes no call at all if the answer is no.
pub extern "C" fn is_enabled(_domain: Handle) -> u8 {
    1
}

pub extern "C" fn submit() {
    DEFERRED_EVENTS.fetch_add(1, Relaxed);
}

// The hooks below are unsafe unless their arguments are valid as NVTX documents them.

unsafe extern "C" fn register_schema(
    domain: Handle,
    schema: *const nvtxPayloadSchemaAttr_t,
) -> u64 {
    // SAFETY: NVTX's contract.
    guard::catch_panic(0, || unsafe { schema::register(strings::domain_id(domain), schema, 0) })
}

unsafe extern "C" fn register_enum(domain: Handle, values: *const nvtxPayloadEnumAttr_t) -> u64 {
    // SAFETY: NVTX's contract.
    guard::catch_panic(0, || unsafe {
        schema::register_enum(strings::domain_id(domain), values, 0)
    })
}

unsafe extern "C" fn mark(domain: Handle, data: *const nvtxPayloadData_t, count: usize) {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_mark(domain, Payloads { data, count }) }
}

unsafe extern "C" fn push(domain: Handle, data: *const nvtxPayloadData_t, count: usize) -> c_int {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_push(domain, Payloads { data, count }) }
}

unsafe extern "C" fn start(domain: Handle, data: *const nvtxPayloadData_t, count: usize) -> u64 {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_start(domain, Payloads { data, count }) }
}

/// A range keeps the name that it opened with, since its kernels have been placed under that.
extern "C" fn pop(domain: Handle, _: *const nvtxPayloadData_t, _count: usize) -> c_int {
    hooks::domain_pop(domain)
}

extern "C" fn end(_domain: Handle, id: u64, _: *const nvtxPayloadData_t, _count: usize) {
    hooks::end(id);
}
