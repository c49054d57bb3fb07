//! Takes a launch through the gate, and counts or skips it while CUPTI is detached.
//!
//! The usual launch runs straight through, with its arguments in registers. Whatever is rare gets a
//! copy of them, since a reference would keep them in memory for all.

use super::detached::LaunchArguments;
use super::roles::LaunchForm;
use super::shared::{Arguments, Function, cupti, forward, leave, own_seat, with_cupti};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::hints::{rarely, unlikely};
use crate::os::{clock, panics};
use crate::{python, start};
use cupti_sys::driver::{CUDA_SUCCESS, CUresult};
use std::sync::atomic::Ordering::Relaxed;

/// # Safety
///
/// `launch` must suit `function`.
#[inline(always)]
pub unsafe fn call(function: Function, launch: LaunchArguments) -> CUresult {
    let seat = own_seat();
    // SAFETY: this function's conditions.
    unsafe {
        if rarely(DRIVER_CALLS.wants_any()) {
            offer(launch.copy());
        }
        if rarely(!DRIVER_CALLS.enter(seat)) {
            return forward_inside(function, launch.copy().arguments);
        }
        let is_detached = DRIVER_CALLS.is_detached.load(Relaxed);
        if rarely(python::is_on()) {
            before_python_launch(is_detached);
        }
        let status = if is_detached && DRIVER_CALLS.is_counting.load(Relaxed) {
            count(function, launch)
        } else {
            let status = launch.forward(function);
            if is_detached && status == CUDA_SUCCESS && launch.form != LaunchForm::Transfer {
                DRIVER_CALLS.skip(seat);
            }
            status
        };
        leave(seat);
        status
    }
}

/// # Safety
///
/// As for [`call`].
#[inline(always)]
unsafe fn count(function: Function, launch: LaunchArguments) -> CUresult {
    // SAFETY: this function's conditions.
    unsafe {
        // CUPTI's callback too stamps a launch as it begins.
        let Some((began, known)) = clock::counter().and_then(|at| Some((at, launch.known()?)))
        else {
            unlikely();
            return count_any(function, launch.copy());
        };
        let status = launch.forward(function);
        if !rarely(status != CUDA_SUCCESS) {
            known.record(began);
        }
        status
    }
}

/// # Safety
///
/// As for [`call`].
#[inline(never)]
unsafe fn count_any(function: Function, launch: LaunchArguments) -> CUresult {
    let began = cupti().map(|cupti| cupti.queues.clock.ticks());
    // SAFETY: this function's conditions.
    unsafe {
        let status = launch.forward(function);
        if let (Some(began), CUDA_SUCCESS) = (began, status) {
            with_cupti(|cupti| _ = launch.record(cupti, began));
        }
        status
    }
}

/// # Safety
///
/// As for [`LaunchArguments::offer`].
#[inline(never)]
unsafe fn offer(launch: LaunchArguments) {
    // SAFETY: this function's conditions.
    with_cupti(|cupti| _ = unsafe { launch.offer(cupti) });
}

/// For a thread that is in a wrapper already.
///
/// # Safety
///
/// `arguments` must suit `function`.
#[inline(never)]
unsafe fn forward_inside(function: Function, arguments: Arguments) -> CUresult {
    // SAFETY: this function's conditions.
    unsafe { forward(function, &arguments) }
}

/// Apart, so that the launches of other programs do not have its code in their way.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn before_python_launch(is_detached: bool) {
    panics::catch_panic(
        (),
        #[inline(always)]
        || python::before_launch(start::connect_thread, !is_detached && cupti().is_some()),
    );
}
