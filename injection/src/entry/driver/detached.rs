//! What the wrappers record in CUPTI's place while it is detached.

use super::roles::LaunchForm;
use super::shared::{Arguments, Function, forward, with_cupti};
use crate::cupti::api_calls::shared_stream;
use crate::cupti::captures::PER_THREAD_STREAM;
use crate::cupti::driver_calls::{DRIVER_CALLS, context_number};
use crate::cupti::shapes::{Dimensions, Form};
use crate::cupti::{CuptiParts, kernel_names};
use crate::os::hints::{in_register, rarely};
use crate::os::panics;
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::start;
use crate::thread_state::{self, ThreadState};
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
struct Parsed {
    kind: LaunchKind,
    kernel: usize,
    dimensions: Dimensions,
    stream: Option<usize>,
}

/// All that the record of a launch needs.
#[derive(Clone, Copy)]
pub struct KnownLaunch {
    context: u32,
    stream: Option<u64>,
    function: u64,
    form: Form,
}

impl KnownLaunch {
    /// It `began` at those ticks, and has succeeded.
    #[inline(always)]
    pub fn record(self, began: u64) {
        let written = thread_state::with_either_shortcut(
            #[inline(always)]
            |state| {
                (!panics::has_panicked()).then_some(())?;
                state.try_write_detached_launch_fast(began, self.launch(self.form.shape(state)))?;
                Some(self.form.launch(state))
            },
        );
        if rarely(written.is_none()) {
            // A copy that is made here lets the fields stay in registers until now.
            let Self { context, stream, function, form } = self;
            Self::record_slowly(Self { context, stream, function, form }, began);
        }
    }

    #[inline(never)]
    fn record_slowly(self, began: u64) {
        with_cupti(|_| _ = thread_state::with(start::connect_thread, |it| self.write(it, began)));
    }

    fn write(self, state: &mut ThreadState, began: u64) {
        let launch = self.launch(self.form.launch(state));
        state.write_detached_launch(began, launch)
    }

    #[inline(always)]
    fn launch(self, shape: Shape) -> Launch {
        let Self { context, stream, function, form: Form { kind, .. } } = self;
        Launch { correlation: Correlation(0), kind, context, stream, function, shape }
    }
}

impl LaunchArguments {
    /// With only the words that its form has.
    #[inline(always)]
    pub fn copy(&self) -> Self {
        let count = match self.form {
            LaunchForm::Kernel => 11,
            LaunchForm::Configured => 4,
            _ => return *self,
        };
        let word = |index| if index < count { in_register(self.arguments[index]) } else { 0 };
        // `array::from_fn` is not inlined here, and would keep all of the arguments in memory.
        #[rustfmt::skip]
        let arguments = [
            word(0), word(1), word(2), word(3), word(4), word(5),
            word(6), word(7), word(8), word(9), word(10), word(11),
        ];
        Self { arguments, ..*self }
    }

    /// # Safety
    ///
    /// They must suit `function`.
    #[inline(always)]
    pub unsafe fn forward(&self, function: Function) -> CUresult {
        // SAFETY: this function's conditions.
        unsafe { forward(function, &self.copy().arguments) }
    }

    /// # Safety
    ///
    /// They must be those of a call of that form.
    #[inline(always)]
    unsafe fn parse(&self) -> Option<Parsed> {
        let words = self.arguments;
        let (kind, kernel, dimensions, stream) = match self.form {
            LaunchForm::Kernel => {
                let dimensions = std::array::from_fn(|index| words[1 + index] as u32);
                (LaunchKind::Kernel, words[0], dimensions, Some(words[8]))
            }
            // SAFETY: this function's conditions. The struct begins with the seven numbers.
            LaunchForm::Configured => unsafe {
                let config = with_exposed_provenance::<CUlaunchConfig>(words[0]).as_ref()?;
                let dimensions = std::ptr::from_ref(config).cast::<Dimensions>().read();
                (LaunchKind::Kernel, words[1], dimensions, Some(config.hStream.addr()))
            },
            LaunchForm::Legacy => (LaunchKind::Kernel, words[0], [0; _], None),
            LaunchForm::OnSeveralDevices => (LaunchKind::Kernels, 0, [0; _], None),
            LaunchForm::Graph => {
                (LaunchKind::Graph(InstanceHandle(words[0] as u64)), 0, [0; _], Some(words[1]))
            }
            LaunchForm::Transfer => (LaunchKind::Transfer, 0, [0; _], None),
        };
        Some(Parsed { kind, kernel, dimensions, stream })
    }

    /// Lets a window open at this launch, which has not been made yet. Its kernel's handle may be
    /// invalid, so only one that has been launched before is looked up.
    ///
    /// # Safety
    ///
    /// As for [`Self::parse`].
    #[cold]
    pub unsafe fn offer(&self, cupti: &CuptiParts) -> Option<()> {
        // SAFETY: this function's conditions.
        let Parsed { kind, kernel, dimensions, .. } = unsafe { self.parse() }?;
        let shape = thread_state::with(start::connect_thread, |state| {
            let known =
                || state.call.sent.key(with_exposed_provenance(kernel), DRIVER_CALLS.unloads());
            let function = if kernel == 0 { 0 } else { known()? };
            Some(Form::of(kind, function, dimensions).shape(state))
        })??;
        DRIVER_CALLS.offer(shape, cupti.flushes);
        Some(())
    }

    /// For a kernel that the thread has launched before. It cannot panic, and declines
    /// whatever would need the driver.
    ///
    /// # Safety
    ///
    /// As for [`Self::parse`].
    #[inline(always)]
    pub unsafe fn known(&self) -> Option<KnownLaunch> {
        let context = DRIVER_CALLS.sole_context().filter(|_| !DRIVER_CALLS.captures.has_any())?;
        matches!(self.form, LaunchForm::Kernel | LaunchForm::Configured).then_some(())?;
        // SAFETY: this function's conditions.
        let Parsed { kind, kernel, dimensions, stream } = unsafe { self.parse() }?;
        let stream = shared_stream(stream?, self.is_per_thread);
        let unloads = DRIVER_CALLS.unloads();
        thread_state::with_either_shortcut(
            #[inline(always)]
            |state| {
                let function = state.call.sent.key(with_exposed_provenance(kernel), unloads)?;
                let form = Form::of(kind, function, dimensions);
                Some(KnownLaunch { context, stream, function, form })
            },
        )
    }

    /// It `began` at those ticks.
    ///
    /// # Safety
    ///
    /// As for [`Self::parse`], and the call must have succeeded.
    #[inline(never)]
    pub unsafe fn record(&self, cupti: &CuptiParts, began: u64) -> Option<()> {
        // SAFETY: this function's conditions.
        let Parsed { kind, kernel, dimensions, stream } = unsafe { self.parse() }?;
        if kind == LaunchKind::Transfer && cupti.context.settings.no_memory {
            return None;
        }
        let (driver, mut context) = (cupti.library.driver()?, std::ptr::null_mut());
        // SAFETY: the driver has accepted the stream, and the other call writes one handle.
        unsafe {
            if DRIVER_CALLS.captures.has_any() && self.is_capturing(driver, stream) {
                return None;
            }
            driver.cuCtxGetCurrent.as_ref().ok()?(&mut context);
        }
        let write = |state: &mut ThreadState| {
            let (handle, unloads) = (with_exposed_provenance_mut(kernel), DRIVER_CALLS.unloads());
            let function = match kernel {
                0 => 0,
                // SAFETY: the kernel has just been launched.
                _ => unsafe { kernel_names::announce_handle(state, driver, handle, unloads) },
            };
            let known = KnownLaunch {
                context: context_number(context.addr()),
                stream: stream.and_then(|stream| shared_stream(stream, self.is_per_thread)),
                function,
                form: Form::of(kind, function, dimensions),
            };
            known.write(state, began)
        };
        thread_state::with(start::connect_thread, write)
    }

    /// # Safety
    ///
    /// `stream` must be alive.
    #[cold]
    unsafe fn is_capturing(&self, driver: &Driver, stream: Option<usize>) -> bool {
        let (Some(stream), Ok(ask)) = (stream, &driver.cuStreamIsCapturing) else { return false };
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

pub fn record_profiler_call(is_start: bool) {
    let header = RecordHeader::with_word(RecordKind::Profiler, is_start.into());
    thread_state::with(start::connect_thread, |state| state.write(header, &[], IfFull::Overflow));
}
