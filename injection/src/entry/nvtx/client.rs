//! NVTX's side of its handshake with a tool, for the Python package. NVTX itself looks for a tool
//! only once, while this can be done again after a late activation.

use cupti_sys::nvtx::*;
use libloading::Library;
use std::ffi::{CStr, OsStr, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

const MODULES: usize = NVTX_CB_MODULE_SIZE as usize;
/// More than any module has.
const IDS: usize = 32;

/// As `python/kerntally/_nvtx.py` orders them.
const WANTED: [(NvtxCallbackModule, u32); 7] = [
    (NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA),
    (NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeStartEx),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangeEnd),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePushEx),
    (NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePop),
];
/// The functions that a tool has filled in for one of NVTX's modules.
pub type ToolFunctions = [*mut c_void; WANTED.len()];

/// Something for each function of each of NVTX's modules.
type SlotTable<T> = [[AtomicPtr<T>; IDS]; MODULES];

const fn empty<T>() -> SlotTable<T> {
    [const { [const { AtomicPtr::new(null_mut()) }; IDS] }; MODULES]
}

/// The tool is given the addresses, and writes its functions in the slots. It may keep both.
static SLOTS: SlotTable<c_void> = empty();
static ADDRESSES: SlotTable<*mut c_void> = empty();

static CALLBACKS: NvtxExportTableCallbacks = NvtxExportTableCallbacks {
    struct_size: size_of::<NvtxExportTableCallbacks>(),
    GetModuleFunctionTable: Some(function_table),
};
static VERSION: NvtxExportTableVersionInfo = NvtxExportTableVersionInfo {
    struct_size: size_of::<NvtxExportTableVersionInfo>(),
    version: NVTX_VERSION,
    reserved0: 0,
    SetInjectionNvtxVersion: Some(ignore_version),
};

extern "C" fn ignore_version(_: u32) {}

extern "C" fn export_table(id: u32) -> *const c_void {
    match id {
        NVTX_ETID_CALLBACKS => (&raw const CALLBACKS).cast(),
        NVTX_ETID_VERSIONINFO => (&raw const VERSION).cast(),
        _ => std::ptr::null(),
    }
}

/// # Safety
///
/// `table` and `last_id` must be writable.
unsafe extern "C" fn function_table(
    module: NvtxCallbackModule,
    table: *mut NvtxFunctionTable,
    last_id: *mut c_uint,
) -> c_int {
    let Some(addresses) = ADDRESSES.get(module as usize) else { return 0 };
    // SAFETY: the tool passes null or a place for each. An atomic pointer has a pointer's layout.
    unsafe {
        if let Some(table) = table.as_mut() {
            *table = addresses.as_ptr().cast_mut().cast();
        }
        if let Some(last_id) = last_id.as_mut() {
            *last_id = IDS as c_uint - 1;
        }
    }
    1
}

/// Returns the tool's functions, unless it cannot be loaded, declines, or lacks one of them.
///
/// # Safety
///
/// `tool` must name an NVTX tool if it names a library, and calls must not overlap.
pub unsafe fn connect(tool: &CStr) -> Option<ToolFunctions> {
    type Initialize = unsafe extern "C" fn(NvtxGetExportTableFunc_t) -> c_int;
    for (slot, address) in SLOTS.as_flattened().iter().zip(ADDRESSES.as_flattened()) {
        slot.store(null_mut(), SeqCst);
        address.store(slot.as_ptr(), SeqCst);
    }
    // SAFETY: this function's conditions. It is loaded as NVTX would load it, and never closed.
    let has_accepted = unsafe {
        let library = ManuallyDrop::new(Library::new(OsStr::from_bytes(tool.to_bytes())).ok()?);
        library.get::<Initialize>(c"InitializeInjectionNvtx2").ok()?(Some(export_table)) != 0
    };
    let functions = WANTED.map(|(module, id)| SLOTS[module as usize][id as usize].load(SeqCst));
    (has_accepted && !functions.contains(&null_mut())).then_some(functions)
}
