//! Takes one of the program's calls through the gate, on its way to the driver.

use super::detached::{self, LaunchArguments};
use super::roles::{LaunchForm, Role, Setup};
use crate::cupti::CuptiParts;
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::{clock, panics, thread};
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::thread_state::{self, Seat};
use crate::{profiler, python, start};
use cupti_sys::driver::*;
use kerntally_collector::event::{HostCall, Spent};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// Past this many, the libraries that have been used are forgotten.
const MAX_LIBRARIES: usize = 1 << 16;

/// A shorter call explains no gap, and is not worth a record.
const MIN_SPENT_NS: u64 = 20_000;

/// The arguments of any wrapped function. Those past its own are whatever the caller had left in
/// registers and on its stack, and the upper half of a 32-bit one may be anything.
pub type Arguments = [usize; 12];

/// A function of the driver's as both ABIs let it be called. A thread may be cancelled inside it.
#[rustfmt::skip]
pub type Function = unsafe extern "C-unwind" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> CUresult;

/// The function that a wrapper stands for.
#[derive(Clone, Copy)]
pub struct Target {
    pub function: Function,
    pub role: Role,
    /// What its time is charged to, if a device waits for it.
    pub host_call: Option<HostCall>,
    /// Stream 0 is the calling thread's own.
    pub is_per_thread: bool,
}

fn cupti() -> Option<&'static CuptiParts> {
    profiler::current()?.cupti.get()
}

/// Runs `body` unless profiling is off, or has not begun.
#[inline(always)]
fn with_cupti(body: impl FnOnce(&'static CuptiParts)) {
    panics::catch_panic(None, || cupti().map(body));
}

/// Apart, so that the launches of other programs do not have its code in their way.
#[inline(never)]
fn before_python_launch(is_timed: bool) {
    panics::catch_panic(
        (),
        #[inline(always)]
        || python::before_launch(start::connect_thread, is_timed),
    );
}

fn wake_switcher() {
    with_cupti(|cupti| cupti.flushes.wake());
}

#[inline(always)]
fn own_seat() -> Option<&'static Seat> {
    thread_state::own_seat().or_else(take_seat)
}

#[cold]
fn take_seat() -> Option<&'static Seat> {
    panics::catch_panic(None, || thread_state::with(start::connect_thread, |_| ()));
    thread_state::own_seat()
}

impl Target {
    /// # Safety
    ///
    /// `arguments` must suit the function.
    #[inline(always)]
    pub unsafe fn forward(&self, arguments: &Arguments) -> CUresult {
        let [a, b, c, d, e, f, g, h, i, j, k, l] = *arguments;
        // SAFETY: this function's conditions.
        unsafe { (self.function)(a, b, c, d, e, f, g, h, i, j, k, l) }
    }

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(always)]
    pub unsafe fn call(&self, arguments: &Arguments) -> CUresult {
        // SAFETY: this function's conditions.
        unsafe {
            match self.role {
                Role::Launch(form) => self.launch(form, arguments),
                Role::Allocation => self.forward_timed(arguments),
                _ => self.other(arguments),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(always)]
    unsafe fn launch(&self, form: LaunchForm, arguments: &Arguments) -> CUresult {
        let seat = own_seat();
        // SAFETY: this function's conditions.
        unsafe {
            if DRIVER_CALLS.wants_any() {
                with_cupti(|cupti| _ = self.launch_of(form, arguments).offer(cupti));
            }
            let call = || {
                let is_detached = DRIVER_CALLS.is_detached.load(Relaxed);
                if python::is_on() {
                    before_python_launch(!is_detached && cupti().is_some());
                }
                if is_detached && DRIVER_CALLS.is_counting.load(Relaxed) {
                    return self.counted_launch(form, arguments);
                }
                let status = self.forward(arguments);
                if is_detached && status == CUDA_SUCCESS && form != LaunchForm::Transfer {
                    DRIVER_CALLS.skip(seat);
                }
                status
            };
            DRIVER_CALLS.pass(seat, call, wake_switcher).unwrap_or_else(|| self.forward(arguments))
        }
    }

    /// Records the time of a call that a device may have waited for.
    ///
    /// # Safety
    ///
    /// As for [`Self::forward`].
    unsafe fn forward_timed(&self, arguments: &Arguments) -> CUresult {
        let timed = self.host_call.filter(|_| !DRIVER_CALLS.is_detached.load(Relaxed));
        let timed = timed.map(|on| (on, Instant::now()));
        // SAFETY: this function's conditions.
        let status = unsafe { self.forward(arguments) };
        let spent = timed.map(|(on, began)| Spent {
            on,
            duration_ns: began.elapsed().as_nanos() as u64,
            is_over: true,
        });
        if let Some(spent) = spent.filter(|it| it.duration_ns >= MIN_SPENT_NS && !thread::is_ours())
        {
            with_cupti(|_| {
                thread_state::with(start::connect_thread, |state| {
                    state.write_value(RecordKind::Spent, &spent, IfFull::Drop)
                });
            });
        }
        status
    }

    fn launch_of<'a>(&self, form: LaunchForm, arguments: &'a Arguments) -> LaunchArguments<'a> {
        LaunchArguments { form, arguments, is_per_thread: self.is_per_thread }
    }

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(never)]
    unsafe fn counted_launch(&self, form: LaunchForm, arguments: &Arguments) -> CUresult {
        // CUPTI's callback too stamps a launch as it begins.
        let began = clock::counter().or_else(|| Some(cupti()?.queues.clock.ticks()));
        let launch = self.launch_of(form, arguments);
        // SAFETY: this function's conditions.
        unsafe {
            let status = self.forward(arguments);
            if let (Some(began), CUDA_SUCCESS) = (began, status)
                && (panics::has_panicked() || launch.try_record_fast(began).is_none())
            {
                with_cupti(|cupti| _ = launch.record(cupti, began));
            }
            status
        }
    }

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(never)]
    unsafe fn other(&self, arguments: &Arguments) -> CUresult {
        let seat = own_seat();
        if DRIVER_CALLS.is_inside() {
            // SAFETY: this function's conditions.
            return unsafe { self.forward(arguments) };
        }
        let is_setup = match self.role {
            Role::Setup(_) => !thread::is_ours(),
            Role::UseManagedMemory => cupti().is_some_and(|it| !it.context.settings.no_memory),
            Role::UseLibrary(index) => is_first_use(arguments[index]) && !thread::is_ours(),
            Role::RetainContext | Role::CreateContext | Role::DestroyContext | Role::Unload => {
                !thread::is_ours()
                    && cupti().is_some_and(|it| it.guest.subscriber.follows_contexts())
            }
            _ => false,
        };
        if is_setup && self.role == Role::Setup(Setup::BeginCapture) {
            panics::catch_panic((), || python::before_capture(start::connect_thread));
        }
        if is_setup {
            DRIVER_CALLS.begin_setup(cupti().map(|cupti| cupti.flushes));
        }
        // SAFETY: this function's conditions.
        let call = || unsafe {
            let status = self.forward_timed(arguments);
            self.note(arguments, status, is_setup);
            status
        };
        let status = DRIVER_CALLS.pass(seat, call, wake_switcher).unwrap_or(CUDA_ERROR_UNKNOWN);
        if is_setup {
            DRIVER_CALLS.end_setup();
        }
        if self.role == Role::Wait && DRIVER_CALLS.wants_idle_moment.load(Relaxed) {
            with_cupti(|cupti| DRIVER_CALLS.offer_idle_moment(cupti.flushes));
        }
        status
    }

    /// Keeps what a switch must know, and what CUPTI would have told us.
    ///
    /// # Safety
    ///
    /// The function must have returned `status` for `arguments`.
    unsafe fn note(&self, arguments: &Arguments, status: CUresult, is_setup: bool) {
        // SAFETY: only used where the call has stored a handle there.
        let result = || unsafe { std::ptr::with_exposed_provenance::<usize>(arguments[0]).read() };
        match (self.role, status) {
            (Role::Setup(Setup::BeginCapture), CUDA_SUCCESS) => {
                DRIVER_CALLS.captures.set(arguments[0], true)
            }
            (
                Role::Setup(Setup::EndCapture),
                CUDA_SUCCESS
                | CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                | CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
            )
            | (Role::DestroyStream, CUDA_SUCCESS) => DRIVER_CALLS.captures.set(arguments[0], false),
            (Role::RetainContext, CUDA_SUCCESS) => DRIVER_CALLS.note_context(result()),
            (Role::CreateContext, CUDA_SUCCESS) => {
                DRIVER_CALLS.note_context(result());
                DRIVER_CALLS.contexts().push(result());
            }
            (Role::DestroyContext, _) => DRIVER_CALLS.contexts().retain(|&it| it != arguments[0]),
            _ => {}
        }
        if DRIVER_CALLS.is_detached.load(Relaxed) && status == CUDA_SUCCESS && !thread::is_ours() {
            with_cupti(|_| match self.role {
                Role::Setup(Setup::Instantiate) => detached::forget_instance(result()),
                Role::Setup(Setup::EditInstance) => detached::forget_instance(arguments[0]),
                Role::Setup(Setup::Load) | Role::UseLibrary(_) if is_setup => {
                    DRIVER_CALLS.has_unseen_code.store(true, SeqCst)
                }
                Role::Unload | Role::DestroyContext => DRIVER_CALLS.note_unload(),
                Role::Profiler(is_start) => detached::record_profiler_call(is_start),
                _ => {}
            });
        }
        if (self.role, status) == (Role::Setup(Setup::Instantiate), CUDA_SUCCESS)
            && DRIVER_CALLS.has_unseen_code.load(SeqCst)
        {
            with_cupti(|cupti| detached::suspect_instance(cupti, result()));
        }
    }
}

/// A library's code is loaded when its first kernel is used, which may be long after the library.
fn is_first_use(library: usize) -> bool {
    static USED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    let mut used = USED.lock().unwrap_or_else(PoisonError::into_inner);
    if used.len() == MAX_LIBRARIES {
        used.clear();
    }
    used.insert(library)
}
