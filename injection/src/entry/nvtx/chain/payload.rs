//! The payload extension's hooks that call both tools, in the manner of [`super::hooks`]. All are
//! unsafe unless their arguments are valid as NVTX documents them.

use super::hooks::{add_range, end_ours, forward};
use super::{Functions, theirs};
use crate::entry::nvtx::payload::{Payloads, schema};
use crate::entry::nvtx::slots::table;
use crate::entry::nvtx::{handles, hooks as ours, payload_hooks};
use crate::os::panics;
use crate::queue::strings;
use cupti_sys::nvtx::*;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

/// The program's array of payloads.
type Data = *const nvtxPayloadData_t;

/// What a slot holds if it has no function: nothing yet, or NVTX's sign that it is turned off.
const EMPTY_SLOTS: [isize; 2] = [0, 1];

static PAYLOAD: Functions = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

/// Keeps the functions that the other tool has put in `slots`, and returns the hooks to put there.
pub fn hooks_around(slots: &[isize]) -> [(u32, *const ()); 10] {
    for (slot, function) in slots.iter().zip(&PAYLOAD) {
        if !EMPTY_SLOTS.contains(slot) {
            function.store(std::ptr::with_exposed_provenance_mut(slot.cast_unsigned()), Release);
        }
    }
    macro_rules! with_ids {
        ($($id:ident => $hook:ident,)*) => { table! { $($id => $hook::<$id>,)* } };
    }
    with_ids! {
        NVTX3EXT_CBID_nvtxPayloadSchemaRegister => register_schema,
        NVTX3EXT_CBID_nvtxPayloadEnumRegister => register_enum,
        NVTX3EXT_CBID_nvtxMarkPayload => mark,
        NVTX3EXT_CBID_nvtxRangePushPayload => push,
        NVTX3EXT_CBID_nvtxRangePopPayload => pop,
        NVTX3EXT_CBID_nvtxRangeStartPayload => start,
        NVTX3EXT_CBID_nvtxRangeEndPayload => end,
        NVTX3EXT_CBID_nvtxDomainIsEnabled => is_enabled,
        NVTX3EXT_CBID_nvtxEventSubmit => submit,
        NVTX3EXT_CBID_nvtxEventBatchSubmit => submit_batch,
    }
}

/// The program gets the other tool's id, since that tool reads it from each payload.
///
/// # Safety `schema` must be null or filled in as `nvToolsExtPayload.h` requires. The arguments
/// must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn register_schema<const ID: u32>(
    domain: usize,
    schema: *const nvtxPayloadSchemaAttr_t,
) -> u64 {
    let domain = handles::DOMAINS.get(domain);
    let id = forward!(PAYLOAD(domain.theirs => usize, schema.cast() => *const c_void) -> u64);
    // SAFETY: NVTX's contract.
    panics::catch_panic(id, || unsafe {
        schema::register(strings::domain_id(domain.ours), schema, id)
    })
}

/// # Safety `values` must be null or filled in as `nvToolsExtPayload.h` requires. The arguments
/// must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn register_enum<const ID: u32>(
    domain: usize,
    values: *const nvtxPayloadEnumAttr_t,
) -> u64 {
    let domain = handles::DOMAINS.get(domain);
    let id = forward!(PAYLOAD(domain.theirs => usize, values.cast() => *const c_void) -> u64);
    let domain = strings::domain_id(domain.ours);
    // SAFETY: NVTX's contract.
    panics::catch_panic(id, || unsafe { schema::register_enum(domain, values, id) })
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn mark<const ID: u32>(domain: usize, data: Data, count: usize) {
    let domain = handles::DOMAINS.get(domain);
    forward!(PAYLOAD(domain.theirs => usize, data => Data, count => usize));
    // SAFETY: NVTX's contract.
    unsafe { ours::domain_mark(domain.ours, Payloads { data, count }) }
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn push<const ID: u32>(domain: usize, data: Data, count: usize) -> c_int {
    let domain = handles::DOMAINS.get(domain);
    forward!(PAYLOAD(domain.theirs => usize, data => Data, count => usize) -> c_int);
    // SAFETY: NVTX's contract.
    unsafe { ours::domain_push(domain.ours, Payloads { data, count }) }
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn pop<const ID: u32>(domain: usize, data: Data, count: usize) -> c_int {
    let domain = handles::DOMAINS.get(domain);
    let depth = ours::domain_pop(domain.ours);
    forward!(PAYLOAD(domain.theirs => usize, data => Data, count => usize) -> c_int);
    depth
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn start<const ID: u32>(domain: usize, data: Data, count: usize) -> u64 {
    let domain = handles::DOMAINS.get(domain);
    let id = forward!(PAYLOAD(domain.theirs => usize, data => Data, count => usize) -> u64);
    // SAFETY: NVTX's contract.
    add_range(id, unsafe { ours::domain_start(domain.ours, Payloads { data, count }) })
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn end<const ID: u32>(domain: usize, id: u64, data: Data, count: usize) {
    let (id, domain) = (end_ours(id), handles::DOMAINS.get(domain));
    forward!(PAYLOAD(domain.theirs => usize, id => u64, data => Data, count => usize));
}

/// We want the domain whatever the other tool says. It is still asked, in case it takes note.
///
/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn is_enabled<const ID: u32>(domain: usize) -> u8 {
    let domain = handles::DOMAINS.get(domain);
    forward!(PAYLOAD(domain.theirs => usize) -> u8).max(payload_hooks::is_enabled(domain.ours))
}

/// # Safety `data` must be null or point to `count` payloads that match their schemas. The
/// arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn submit<const ID: u32>(domain: usize, data: Data, count: usize) {
    let domain = handles::DOMAINS.get(domain);
    forward!(PAYLOAD(domain.theirs => usize, data => Data, count => usize));
    payload_hooks::submit();
}

/// # Safety
///
/// The arguments must be valid for NVTX's function `ID`, since the other tool gets them.
unsafe extern "C" fn submit_batch<const ID: u32>(domain: usize, batch: *const c_void) {
    let domain = handles::DOMAINS.get(domain);
    forward!(PAYLOAD(domain.theirs => usize, batch => *const c_void));
    payload_hooks::submit();
}
