//! Takes one of the program's calls through the gate, on its way to the driver.

use super::detached::{self, LaunchArguments};
use super::launch;
use super::roles::{LaunchForm, Role, Setup};
use super::shared::{Arguments, Function, cupti, forward, leave, own_seat, with_cupti};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::hints::as_one;
use crate::os::{panics, thread};
use crate::queue::producer::IfFull;
use crate::queue::record::RecordKind;
use crate::{python, start, thread_state};
use cupti_sys::driver::*;
use kerntally_collector::event::{HostCall, Spent};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

/// Past this many, the libraries that have been used are forgotten.
const MAX_LIBRARIES: usize = 1 << 16;

/// A shorter call explains no gap, and is not worth a record.
const MIN_SPENT_NS: u64 = 20_000;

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

impl Target {
    /// The index of the place that it has, or now gets.
    pub fn claim(self, places: &[OnceLock<Self>]) -> Option<usize> {
        let address = |target: &Self| target.function as *const ();
        places.iter().position(|place| address(place.get_or_init(|| self)) == address(&self))
    }

    /// # Safety
    ///
    /// `arguments` must suit the function.
    #[inline(always)]
    pub unsafe fn forward(&self, arguments: &Arguments) -> CUresult {
        // SAFETY: this function's conditions.
        unsafe { forward(self.function, arguments) }
    }

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(always)]
    pub unsafe fn call(&self, arguments: &Arguments) -> CUresult {
        // SAFETY: this function's conditions.
        unsafe {
            match self.role {
                Role::Launch(form) => {
                    let Self { function, is_per_thread, .. } = *self;
                    let launch = LaunchArguments { form, arguments: *arguments, is_per_thread };
                    let status = match form {
                        LaunchForm::Kernel | LaunchForm::Configured => {
                            launch::try_repeat(&function, launch)
                                .or_else(|| launch::try_follow(&function, launch))
                        }
                        LaunchForm::Transfer => launch::try_count_transfer(&function, launch),
                        _ => None,
                    };
                    status.unwrap_or_else(|| launch::call(function, &launch))
                }
                Role::Allocation => self.forward_timed(arguments),
                _ => self.other(arguments),
            }
        }
    }

    /// [`Self::call`] for a [`Role::KernelQuery`], which declines if more than the gate is needed.
    ///
    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(always)]
    pub unsafe fn try_query(&self, arguments: &Arguments) -> Option<CUresult> {
        let needs_no_timing =
            as_one(self.host_call.is_none() | DRIVER_CALLS.is_detached.load(Relaxed));
        let seat =
            thread_state::own_seat().filter(|it| needs_no_timing && DRIVER_CALLS.try_enter(it))?;
        // SAFETY: this function's conditions.
        let status = unsafe { self.forward(arguments) };
        leave(Some(seat));
        Some(status)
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

    /// # Safety
    ///
    /// As for [`Self::forward`].
    #[inline(never)]
    pub unsafe fn other(&self, arguments: &Arguments) -> CUresult {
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
        let has_entered = DRIVER_CALLS.enter(seat);
        // SAFETY: this function's conditions.
        let status = unsafe {
            let status = self.forward_timed(arguments);
            self.note(arguments, status, is_setup);
            status
        };
        if has_entered {
            leave(seat);
        }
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
            with_cupti(|cupti| match self.role {
                Role::Setup(Setup::Instantiate) => detached::forget_instance(result()),
                Role::Setup(Setup::EditInstance) => detached::forget_instance(arguments[0]),
                Role::Setup(Setup::Load) | Role::UseLibrary(_) if is_setup => {
                    DRIVER_CALLS.has_unseen_code.store(true, SeqCst)
                }
                Role::Unload | Role::DestroyContext => DRIVER_CALLS.note_unload(),
                Role::Profiler(is_start) => detached::record_profiler_call(cupti, is_start),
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
