//! Managed memory. Its migrations are recorded only once the program uses some, since that makes
//! each of CUPTI's flushes take 10 ms longer.

use super::api_calls::{ManagedCall, PrefetchForm, shared_stream};
use super::client::ClientSlot;
use super::driver_calls::context_number;
use super::library::Library;
use super::obstacle::Obstacle;
use super::timing::TimingState;
use crate::queue::host_queues::HostQueues;
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::thread_state::ThreadState;
use cupti_sys::cupti::*;
use kerntally_collector::event::{Prefetch, Timing};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// The switch for records of migrations.
pub struct ManagedMemory {
    library: &'static Library,
    client: &'static ClientSlot,
    queues: &'static HostQueues,
    timing: &'static TimingState,
    is_used: AtomicBool,
    lacks_migrations: AtomicBool,
}

impl ManagedMemory {
    pub fn new(
        library: &'static Library,
        client: &'static ClientSlot,
        queues: &'static HostQueues,
        timing: &'static TimingState,
    ) -> Self {
        Self {
            library,
            client,
            queues,
            timing,
            is_used: false.into(),
            lacks_migrations: false.into(),
        }
    }

    /// Whether the program uses managed memory, and CUPTI has refused to record its migrations.
    pub fn lacks_migrations(&self) -> bool {
        self.lacks_migrations.load(SeqCst)
    }

    /// # Safety
    ///
    /// `call` must be CUPTI's for the entry or the exit of a call of that kind.
    pub unsafe fn on_call(
        &self,
        state: &mut ThreadState,
        kind: ManagedCall,
        call: &CUpti_CallbackData,
        has_succeeded: bool,
    ) {
        let parameters = call.functionParams;
        // SAFETY: this function's conditions. The program's pointers are read only once the driver
        // has accepted them, or are checked for null.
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
        if self.is_used.swap(true, SeqCst) {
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
        self.queues.emit_timing_event(Timing::Migrations);
        self.timing.add_obstacle(Obstacle::ManagedMemory);
        self.client.follow_waits();
        // CUPTI starts a thread for them.
        let outcome = crate::os::thread::with_signals_blocked(|| {
            // SAFETY: the array has that many entries.
            self.library.cupti.check(unsafe {
                self.library.cupti.cuptiActivityConfigureUnifiedMemoryCounter(
                    counters.as_mut_ptr(),
                    counters.len() as u32,
                )
            })?;
            self.client.set_record_kind(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER, true)
        });
        if let Err(reason) = outcome {
            self.lacks_migrations.store(true, SeqCst);
            self.library.warnings.warn(format!(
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
        let (context, stream) =
            (context_number(call.context.addr()), shared_stream(stream.addr(), is_per_thread));
        let request = Prefetch { context, stream, address, bytes: bytes as u64, is_to_host };
        state.write_value(RecordKind::Prefetch, &request, IfFull::Drop);
    };
    // SAFETY: this function's conditions. A batch's arrays have `count` entries, unless they are
    // null.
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
