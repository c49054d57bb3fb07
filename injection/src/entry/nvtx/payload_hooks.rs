//! The functions that NVTX's payload extension calls.

use super::hooks::{self, Handle};
use super::payload::{Payloads, schema};
use crate::os::panics;
use crate::queue::losses::DEFERRED_EVENTS;
use crate::queue::strings;
use cupti_sys::nvtx::*;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

/// Python's `nvtx` asks once for each domain, and makes no call at all if the answer is no.
pub extern "C" fn is_enabled(_domain: Handle) -> u8 {
    1
}

pub extern "C" fn submit() {
    DEFERRED_EVENTS.fetch_add(1, Relaxed);
}

/// # Safety
///
/// `schema` must be null or filled in as `nvToolsExtPayload.h` requires.
pub unsafe extern "C" fn register_schema(
    domain: Handle,
    schema: *const nvtxPayloadSchemaAttr_t,
) -> u64 {
    // SAFETY: NVTX's contract.
    panics::catch_panic(0, || unsafe { schema::register(strings::domain_id(domain), schema, 0) })
}

/// # Safety
///
/// `values` must be null or filled in as `nvToolsExtPayload.h` requires.
pub unsafe extern "C" fn register_enum(
    domain: Handle,
    values: *const nvtxPayloadEnumAttr_t,
) -> u64 {
    // SAFETY: NVTX's contract.
    panics::catch_panic(0, || unsafe {
        schema::register_enum(strings::domain_id(domain), values, 0)
    })
}

/// # Safety
///
/// `data` must be null or point to `count` payloads that match their schemas.
pub unsafe extern "C" fn mark(domain: Handle, data: *const nvtxPayloadData_t, count: usize) {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_mark(domain, Payloads { data, count }) }
}

/// # Safety
///
/// `data` must be null or point to `count` payloads that match their schemas.
pub unsafe extern "C" fn push(
    domain: Handle,
    data: *const nvtxPayloadData_t,
    count: usize,
) -> c_int {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_push(domain, Payloads { data, count }) }
}

/// # Safety
///
/// `data` must be null or point to `count` payloads that match their schemas.
pub unsafe extern "C" fn start(
    domain: Handle,
    data: *const nvtxPayloadData_t,
    count: usize,
) -> u64 {
    // SAFETY: NVTX's contract.
    unsafe { hooks::domain_start(domain, Payloads { data, count }) }
}

/// A range keeps the name that it opened with, since its kernels have been placed under that.
pub extern "C" fn pop(domain: Handle, _: *const nvtxPayloadData_t, _count: usize) -> c_int {
    hooks::domain_pop(domain)
}

pub extern "C" fn end(_domain: Handle, id: u64, _: *const nvtxPayloadData_t, _count: usize) {
    hooks::end(id);
}
