//! Managed memory. Its migrations are recorded only once the program uses some, since that makes each
//! of CUPTI's flushes take 10 ms longer.

use super::Tracer;
use super::calls::shared_stream;
use crate::lane::ThreadState;
use crate::outlet::IfFull;
use crate::record::RecordKind;
use cupti_sys::cupti::*;
use kerntally_collector::event::{Prefetch, Timing};
use std::sync::atomic::Ordering::SeqCst;

/// A call that shows that the program uses managed memory.
#[derive(Clone, Copy)]
pub enum ManagedCall {
    Always,
    /// These two make or find a pool, of any type.
    CreatePool,
    GetPool,
    Prefetch {
        form: PrefetchForm,
        is_per_thread: bool,
    },
}

#[derive(Clone, Copy)]
pub enum PrefetchForm {
    ToDevice,
    ToLocation,
    Batch,
}

impl ManagedCall {
    /// `name` is without `_ptsz`.
    pub fn of(name: &str, is_per_thread: bool) -> Option<Self> {
        let form = match name {
            "cuMemAllocManaged" | "cuLibraryGetManaged" | "cuMemAdvise" | "cuMemAdvise_v2" => {
                return Some(Self::Always);
            }
            "cuMemPoolCreate" => return Some(Self::CreatePool),
            "cuMemGetDefaultMemPool" | "cuMemGetMemPool" => return Some(Self::GetPool),
            "cuMemPrefetchAsync" => PrefetchForm::ToDevice,
            "cuMemPrefetchAsync_v2" => PrefetchForm::ToLocation,
            "cuMemPrefetchBatchAsync" | "cuMemDiscardAndPrefetchBatchAsync" => PrefetchForm::Batch,
            _ => return None,
        };
        Some(Self::Prefetch { form, is_per_thread })
    }
}

impl Tracer {
    /// # Safety
    ///
    /// `call` must be CUPTI's for the entry or the exit of a call of that kind.
    pub(super) unsafe fn on_managed(
        &self,
        state: &mut ThreadState,
        kind: ManagedCall,
        call: &CUpti_CallbackData,
        has_succeeded: bool,
    ) {
        let parameters = call.functionParams;
        // SAFETY: the caller's promise. The program's pointers are read only once the driver has
        // accepted them, or are checked for null.
        unsafe {
            let pool_type = match kind {
                ManagedCall::Prefetch { form, is_per_thread }
                    if call.callbackSite == CUPTI_API_ENTER =>
                {
                    self.record_migrations();
                    return write_prefetches(state, form, is_per_thread, call);
                }
                _ if !has_succeeded => return,
                ManagedCall::Prefetch { .. } => return,
                ManagedCall::Always => CU_MEM_ALLOCATION_TYPE_MANAGED,
                ManagedCall::CreatePool => {
                    (*(*parameters.cast::<cuMemPoolCreate_params>()).poolProps).allocType
                }
                ManagedCall::GetPool => (*parameters.cast::<cuMemGetDefaultMemPool_params>()).type_,
            };
            if pool_type == CU_MEM_ALLOCATION_TYPE_MANAGED {
                self.record_migrations();
            }
        }
    }

    fn record_migrations(&self) {
        if self.uses_managed_memory.swap(true, SeqCst) {
            return;
        }
        let mut counters = [
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOD,
        ]
        .map(|kind| CUpti_ActivityUnifiedMemoryCounterConfig {
            scope: CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
            kind,
            deviceId: 0,
            enable: 1,
        });
        self.recorder.emit_timing_event(Timing::Migrations);
        self.follow_waits();
        // CUPTI starts a thread for them.
        let outcome = crate::guard::with_signals_blocked(|| {
            // SAFETY: the array has that many entries.
            self.cupti.check(unsafe {
                self.cupti.cuptiActivityConfigureUnifiedMemoryCounter(
                    counters.as_mut_ptr(),
                    counters.len() as u32,
                )
            })?;
            self.set_record_kind(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, true)
        });
        if let Err(reason) = outcome {
            self.lacks_migrations.store(true, SeqCst);
            self.recorder.warn(format!(
                "CUPTI cannot record the migrations of managed memory here ({reason}); --no-memory \
                 leaves them out, with the copies"
            ));
        }
    }
}

/// # Safety
///
/// `call` must be CUPTI's for the entry of a prefetch of that form.
unsafe fn write_prefetches(
    state: &mut ThreadState,
    form: PrefetchForm,
    is_per_thread: bool,
    call: &CUpti_CallbackData,
) {
    let mut write = |stream: CUstream, address, bytes: usize, is_to_host| {
        let (context, stream) = (call.contextUid, shared_stream(stream.addr(), is_per_thread));
        let request = Prefetch { context, stream, address, bytes: bytes as u64, is_to_host };
        state.write_value(RecordKind::Prefetch, &request, IfFull::Drop);
    };
    // SAFETY: the caller's promise. A batch's arrays have `count` entries, unless they are null.
    unsafe {
        match form {
            PrefetchForm::ToDevice => {
                let it = &*call.functionParams.cast::<cuMemPrefetchAsync_params>();
                write(it.hStream, it.devPtr, it.count, Some(it.dstDevice < 0));
            }
            PrefetchForm::ToLocation => {
                let it = &*call.functionParams.cast::<cuMemPrefetchAsync_v2_params>();
                let is_to_host = (CU_MEM_LOCATION_TYPE_HOST
                    ..=CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT)
                    .contains(&it.location.type_);
                write(it.hStream, it.devPtr, it.count, Some(is_to_host));
            }
            PrefetchForm::Batch => {
                let it = &*call.functionParams.cast::<cuMemPrefetchBatchAsync_params>();
                let count = if it.dptrs.is_null() || it.sizes.is_null() { 0 } else { it.count };
                for index in 0..count {
                    write(it.hStream, *it.dptrs.add(index), *it.sizes.add(index), None);
                }
            }
        }
    }
}
