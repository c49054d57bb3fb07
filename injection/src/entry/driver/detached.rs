//! What the wrappers record in CUPTI's place while it is detached.

use super::roles::LaunchForm;
use super::shared::{Arguments, Function, forward, with_cupti};
use crate::cupti::api_calls::shared_stream;
use crate::cupti::captures::PER_THREAD_STREAM;
use crate::cupti::driver_calls::{DRIVER_CALLS, context_number};
use crate::cupti::shapes::{Dimensions, Form};
use crate::cupti::{CuptiParts, kernel_names};
use crate::os::hints::rarely;
use crate::os::panics;
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::thread_state::{self, OwnShortcut};
use crate::{repeats, start};
use cupti_sys::driver::*;
use kerntally_collector::event::{
    Correlation, GraphChange, InstanceHandle, Launch, LaunchKind, Shape,
};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

/// The arguments of one launch call.
#[derive(Clone, Copy)]
pub struct LaunchArguments {
    pub form: LaunchForm,
    pub arguments: Arguments,
    pub is_per_thread: bool,
}

/// What they say.
pub struct Parsed {
    pub kind: LaunchKind,
    kernel: usize,
    dimensions: Dimensions,
    stream: Option<usize>,
    is_per_thread: bool,
}

impl LaunchArguments {
    /// # Safety
    ///
    /// They must suit `function`.
    #[inline(always)]
    pub unsafe fn forward(&self, function: Function) -> CUresult {
        // SAFETY: this function's conditions.
        unsafe { forward(function, &self.arguments) }
    }

    /// # Safety
    ///
    /// They must be those of a call of that form.
    #[inline(always)]
    pub unsafe fn parse(&self) -> Parsed {
        let words = self.arguments;
        let (kind, kernel, dimensions, stream) = match self.form {
            LaunchForm::Kernel => {
                let dimensions = std::array::from_fn(|index| words[1 + index] as u32);
                (LaunchKind::Kernel, words[0], dimensions, Some(words[8]))
            }
            // The driver will refuse it.
            LaunchForm::Configured if rarely(words[0] == 0) => {
                (LaunchKind::Kernel, 0, [0; _], Some(0))
            }
            // SAFETY: this function's conditions. The struct begins with the seven numbers.
            LaunchForm::Configured => unsafe {
                let config = with_exposed_provenance::<CUlaunchConfig>(words[0]);
                let dimensions = config.cast::<Dimensions>().read();
                (LaunchKind::Kernel, words[1], dimensions, Some((*config).hStream.addr()))
            },
            LaunchForm::Legacy => (LaunchKind::Kernel, words[0], [0; _], None),
            LaunchForm::OnSeveralDevices => (LaunchKind::Kernels, 0, [0; _], None),
            LaunchForm::Graph => {
                (LaunchKind::Graph(InstanceHandle(words[0] as u64)), 0, [0; _], Some(words[1]))
            }
            LaunchForm::Transfer => (LaunchKind::Transfer, 0, [0; _], None),
        };
        Parsed { kind, kernel, dimensions, stream, is_per_thread: self.is_per_thread }
    }
}

impl Parsed {
    /// Lets a window open at this launch, which has not been made yet. Its kernel's handle may be
    /// invalid, so only one that has been launched before is looked up.
    pub fn offer(&self, cupti: &CuptiParts) -> Option<()> {
        let Self { kind, kernel, dimensions, .. } = *self;
        let shape = thread_state::with(start::connect_thread, |state| {
            let known =
                || state.call.sent.key(with_exposed_provenance(kernel), DRIVER_CALLS.unloads());
            let function = if kernel == 0 { 0 } else { known()? };
            Some(Form::of(kind, function, dimensions).shape(state))
        })??;
        DRIVER_CALLS.offer(shape, cupti.flushes);
        Some(())
    }

    #[inline(always)]
    pub fn add_to_unit(&self) {
        repeats::add_launch(self.kernel, self.dimensions, DRIVER_CALLS.unloads());
    }

    /// [`Self::record`] for one kernel on a stream. It calls nothing and cannot panic; whatever
    /// would need either, it declines.
    #[inline(always)]
    pub fn try_record_kernel(&self, own: OwnShortcut, began: u64) -> Option<()> {
        let context = DRIVER_CALLS.sole_context()?;
        (!DRIVER_CALLS.captures.has_any() && !panics::has_panicked()).then_some(())?;
        own.with(
            #[inline(always)]
            |state| {
                let kernel = with_exposed_provenance(self.kernel);
                let function = state.call.sent.key_in_slot(kernel, DRIVER_CALLS.unloads())?;
                let form = Form::of(LaunchKind::Kernel, function, self.dimensions);
                let launch = self.launch(form.kind, context, function, form.shape(state));
                state.try_write_detached_launch_fast(began, launch)?;
                form.launch(state);
                if repeats::is_in_unit(own.seat()) {
                    self.add_to_unit();
                }
                Some(())
            },
        )
    }

    /// It `began` at those ticks, where the processor has a counter.
    ///
    /// # Safety
    ///
    /// The call must have succeeded.
    #[inline(never)]
    pub unsafe fn record(&self, began: Option<u64>) {
        // SAFETY: this function's conditions.
        with_cupti(|cupti| _ = unsafe { self.record_with(cupti, began) });
    }

    /// # Safety
    ///
    /// As for [`Self::record`].
    unsafe fn record_with(&self, cupti: &CuptiParts, began: Option<u64>) -> Option<()> {
        let Self { kind, kernel, dimensions, .. } = *self;
        if kind == LaunchKind::Transfer && cupti.context.settings.no_memory {
            return None;
        }
        let (driver, mut context) = (cupti.library.driver()?, std::ptr::null_mut());
        // SAFETY: the driver has accepted the stream, and the other call writes one handle.
        let context = unsafe {
            if DRIVER_CALLS.captures.has_any() && self.is_capturing(driver) {
                return None;
            }
            DRIVER_CALLS.sole_context().or_else(|| {
                driver.cuCtxGetCurrent.as_ref().ok()?(&mut context);
                Some(context_number(context.addr()))
            })?
        };
        thread_state::with(start::connect_thread, |state| {
            let (handle, unloads) = (with_exposed_provenance_mut(kernel), DRIVER_CALLS.unloads());
            let function = match kernel {
                0 => 0,
                // SAFETY: the kernel has just been launched.
                _ => unsafe { kernel_names::announce_handle(state, driver, handle, unloads) },
            };
            if kind == LaunchKind::Kernel
                && thread_state::own_seat().is_some_and(repeats::is_in_unit)
            {
                self.add_to_unit();
            }
            let (shape, began) = (
                Form::of(kind, function, dimensions).launch(state),
                began.unwrap_or_else(|| state.ticks()),
            );
            state.write_detached_launch(began, self.launch(kind, context, function, shape))
        })
    }

    #[inline(always)]
    fn launch(&self, kind: LaunchKind, context: u32, function: u64, shape: Shape) -> Launch {
        let stream = self.stream.and_then(|stream| shared_stream(stream, self.is_per_thread));
        Launch { correlation: Correlation(0), kind, context, stream, function, shape }
    }

    /// # Safety
    ///
    /// Its stream must be alive.
    #[cold]
    unsafe fn is_capturing(&self, driver: &Driver) -> bool {
        let (Some(stream), Ok(ask)) = (self.stream, &driver.cuStreamIsCapturing) else {
            return false;
        };
        let stream = if stream == 0 && self.is_per_thread { PER_THREAD_STREAM } else { stream };
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: this function's conditions.
        unsafe { ask(with_exposed_provenance_mut(stream), &mut status) };
        status != CU_STREAM_CAPTURE_STATUS_NONE
    }
}

/// For an instance that was made or changed, though CUPTI could not be brought back to see it.
pub fn forget_instance(handle: usize) {
    write(GraphChange::Forgotten(InstanceHandle(handle as u64)));
}

/// For an instance that was made after a module had been loaded unseen.
pub fn suspect_instance(cupti: &CuptiParts, handle: usize) {
    cupti.device_launches.suspect(InstanceHandle(handle as u64));
    write(GraphChange::Untimed(InstanceHandle(handle as u64)));
}

fn write(change: GraphChange) {
    thread_state::with(start::connect_thread, |state| {
        state.write_value(RecordKind::Graph, &change, IfFull::Overflow)
    });
}

pub fn record_profiler_call(cupti: &CuptiParts, is_start: bool) {
    repeats::suspend(cupti.queues);
    let header = RecordHeader::with_word(RecordKind::Profiler, is_start.into());
    thread_state::with(start::connect_thread, |state| state.write(header, &[], IfFull::Overflow));
}
