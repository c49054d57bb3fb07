//! Follows what the program does that a replay could spoil.

use super::pinned::{PinnedBlock, PinnedMemory};
use crate::cupti::api_calls::{self, ApiCalls, Role};
use cupti_sys::cupti::*;
use cupti_sys::driver::{
    CUDA_ERROR_ILLEGAL_STATE, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
    CUDA_SUCCESS, CUresult,
};
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

/// After one of these, something else may write memory that a replay would restore, or the reverse.
const SHARING: [&str; 11] = [
    "cuIpcGetMemHandle",
    "cuIpcOpenMemHandle",
    "cuMemExportToShareableHandle",
    "cuMemImportFromShareableHandle",
    "cuMemPoolExportToShareableHandle",
    "cuMemPoolImportFromShareableHandle",
    "cuMemPoolSetAccess",
    "cuMemGetHandleForAddressRange",
    "cuImportExternalMemory",
    "cuMulticastAddDevice",
    "cuCtxEnablePeerAccess",
];

/// How a CUDA call can make a replay unsafe.
#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    /// It only must not begin during a replay.
    Other,
    /// It changes what there is to save, so a replay also waits for it to end.
    Memory,
    Share,
    Allocate,
    Register,
    Unpin,
    BeginCapture,
    EndCapture,
}

/// What the program has done so far that makes a replay unsafe.
pub struct Hazards {
    /// By callback id. The calls that pass the gate anyway have none.
    kinds: Vec<Option<Hazard>>,
    captures: AtomicI64,
    pub is_shared: AtomicBool,
    pub pinned: PinnedMemory,
}

fn hazard(name: &str) -> Hazard {
    match name {
        "cuMemHostAlloc" | "cuMemAllocHost_v2" => Hazard::Allocate,
        "cuMemHostRegister_v2" => Hazard::Register,
        "cuMemFreeHost" | "cuMemHostUnregister" => Hazard::Unpin,
        _ if SHARING.iter().any(|it| name.starts_with(it)) => Hazard::Share,
        _ if name.starts_with("cuStreamBeginCapture") => Hazard::BeginCapture,
        _ if name.starts_with("cuStreamEndCapture") => Hazard::EndCapture,
        _ if ["cuMem", "cuArray", "cuModule", "cuLibrary"]
            .iter()
            .any(|it| name.starts_with(it)) =>
        {
            Hazard::Memory
        }
        _ => Hazard::Other,
    }
}

impl Hazards {
    pub fn classify(cupti: &Cupti, calls: &ApiCalls) -> Self {
        let kind = |id| {
            // Switching the id of no call switches them all.
            let hazard = hazard(api_calls::name_of(cupti, id).filter(|&name| name != "INVALID")?);
            (!calls.role(id).is_some_and(Role::is_gated)).then_some(hazard)
        };
        Self {
            kinds: (0..api_calls::MAX_IDS).map(kind).collect(),
            captures: 0.into(),
            is_shared: false.into(),
            pinned: PinnedMemory::default(),
        }
    }

    pub fn of(&self, id: CUpti_CallbackId) -> Option<Hazard> {
        *self.kinds.get(id as usize)?
    }

    pub fn tracked(&self) -> impl Iterator<Item = CUpti_CallbackId> {
        (0..api_calls::MAX_IDS).filter(|&id| self.of(id).is_some_and(|it| it != Hazard::Other))
    }

    pub fn others(&self) -> impl Iterator<Item = CUpti_CallbackId> {
        (0..api_calls::MAX_IDS).filter(|&id| self.of(id) == Some(Hazard::Other))
    }

    /// A wait for the GPU would make that capture fail.
    pub fn is_capturing(&self) -> bool {
        self.captures.load(SeqCst) > 0
    }

    /// # Safety
    ///
    /// `call` must be CUPTI's, for the exit of a call of that `hazard`.
    pub unsafe fn note(&self, hazard: Hazard, call: &CUpti_CallbackData) {
        const NO_CAPTURE_ENDED: [CUresult; 3] = [
            CUDA_ERROR_INVALID_VALUE,
            CUDA_ERROR_ILLEGAL_STATE,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
        ];
        // SAFETY: this function's conditions. The two calls that allocate begin with the same two
        // parameters, and the two that unpin with the same one.
        unsafe {
            let (status, parameters) = (*call.functionReturnValue.cast(), call.functionParams);
            let (context, may_vanish) = (call.context.addr(), hazard == Hazard::Register);
            let pin = |start: *mut c_void, bytes| {
                self.pinned
                    .add(start.expose_provenance(), PinnedBlock { bytes, context, may_vanish });
            };
            match hazard {
                Hazard::EndCapture if !NO_CAPTURE_ENDED.contains(&status) => {
                    // It may have begun before this was looking.
                    let _ =
                        self.captures.fetch_update(SeqCst, SeqCst, |count| Some(0.max(count - 1)));
                }
                _ if status != CUDA_SUCCESS => {}
                Hazard::BeginCapture => _ = self.captures.fetch_add(1, SeqCst),
                Hazard::Share => self.is_shared.store(true, SeqCst),
                Hazard::Allocate => {
                    let allocation = &*parameters.cast::<cuMemAllocHost_v2_params>();
                    pin(*allocation.pp, allocation.bytesize);
                }
                Hazard::Register => {
                    let registration = &*parameters.cast::<cuMemHostRegister_v2_params>();
                    pin(registration.p, registration.bytesize);
                }
                Hazard::Unpin => {
                    self.pinned.remove((*parameters.cast::<cuMemFreeHost_params>()).p.addr());
                }
                Hazard::Other | Hazard::Memory | Hazard::EndCapture => {}
            }
        }
    }
}
