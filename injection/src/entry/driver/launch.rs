//! Takes a launch through the gate, and counts or skips it while CUPTI is detached.

use super::detached::LaunchArguments;
use super::shared::{Function, leave, own_seat, with_cupti};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::hints::{as_one, rarely};
use crate::os::{clock, panics};
use crate::thread_state::{self, OwnShortcut};
use crate::{python, repeats, start};
use cupti_sys::driver::{CUDA_SUCCESS, CUresult};
use kerntally_collector::event::LaunchKind;
use std::sync::atomic::Ordering::Relaxed;

/// A launch of one kernel in a repeat. It runs straight through, with its arguments in registers.
/// If it declines, it has done nothing.
///
/// # Safety
///
/// `launch` must suit `function`.
#[inline(always)]
pub unsafe fn try_repeat(function: &Function, launch: LaunchArguments) -> Option<CUresult> {
    let seat = thread_state::own_seat()?;
    if rarely(!as_one(repeats::is_in_repeat(seat))) || rarely(!DRIVER_CALLS.try_enter(seat)) {
        return None;
    }
    // SAFETY: this function's conditions.
    let status = unsafe {
        launch.parse().add_to_unit();
        launch.forward(*function)
    };
    if rarely(status != CUDA_SUCCESS) {
        repeats::take_back_launch();
    }
    leave(Some(seat));
    Some(status)
}

/// The same for a transfer in a repeat that only counts those.
///
/// # Safety
///
/// As for [`try_repeat`].
#[inline(always)]
pub unsafe fn try_count_transfer(function: &Function, launch: LaunchArguments) -> Option<CUresult> {
    let seat = thread_state::own_seat()?;
    (repeats::counts_transfers(seat) && DRIVER_CALLS.try_enter(seat)).then_some(())?;
    // SAFETY: this function's conditions.
    let status = unsafe { launch.forward(*function) };
    if status == CUDA_SUCCESS {
        repeats::add_transfer();
    }
    leave(Some(seat));
    Some(status)
}

/// The same for one kernel outside a repeat.
///
/// # Safety
///
/// As for [`try_repeat`].
#[inline(always)]
pub unsafe fn try_follow(function: &Function, launch: LaunchArguments) -> Option<CUresult> {
    let own = OwnShortcut::get()?;
    let is_usual = !DRIVER_CALLS.wants_any() && !repeats::is_in_repeat(own.seat());
    (is_usual && DRIVER_CALLS.try_enter(own.seat())).then_some(())?;
    let is_detached = DRIVER_CALLS.is_detached.load(Relaxed);
    if python::is_on() {
        before_python_launch(is_detached);
    }
    // SAFETY: this function's conditions.
    let status = unsafe {
        if is_detached && DRIVER_CALLS.is_counting.load(Relaxed) {
            // CUPTI's callback too stamps a launch as it begins.
            let (parsed, began) = (launch.parse(), clock::counter());
            let status = launch.forward(*function);
            if status == CUDA_SUCCESS
                && rarely(began.and_then(|at| parsed.try_record_kernel(own, at)).is_none())
            {
                launch.parse().record(began);
            }
            status
        } else {
            let status = launch.forward(*function);
            own.seat().skip(u64::from(is_detached && status == CUDA_SUCCESS));
            status
        }
    };
    leave(Some(own.seat()));
    Some(status)
}

/// Any launch.
///
/// # Safety
///
/// `launch` must suit `function`.
#[inline(never)]
pub unsafe fn call(function: Function, launch: &LaunchArguments) -> CUresult {
    let seat = own_seat();
    // SAFETY: this function's conditions.
    unsafe {
        let parsed = launch.parse();
        if DRIVER_CALLS.wants_any() {
            with_cupti(|cupti| _ = parsed.offer(cupti));
        }
        if !DRIVER_CALLS.enter(seat) {
            return launch.forward(function);
        }
        let is_detached = DRIVER_CALLS.is_detached.load(Relaxed);
        let is_repeat =
            seat.is_some_and(repeats::is_in_repeat) && parsed.kind == LaunchKind::Kernel;
        if is_repeat {
            parsed.add_to_unit();
        } else if python::is_on() {
            before_python_launch(is_detached);
        }
        let is_counted = is_detached && DRIVER_CALLS.is_counting.load(Relaxed);
        let began = is_counted.then(clock::counter);
        let status = launch.forward(function);
        match began {
            _ if is_repeat && status != CUDA_SUCCESS => repeats::take_back_launch(),
            _ if is_repeat || status != CUDA_SUCCESS => {}
            Some(began) => parsed.record(began),
            None if is_detached && parsed.kind != LaunchKind::Transfer => DRIVER_CALLS.skip(seat),
            None => {}
        }
        leave(seat);
        status
    }
}

/// Apart, so that each wrapper need not have its code.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn before_python_launch(is_detached: bool) {
    let has_cupti = DRIVER_CALLS.has_cupti.load(Relaxed);
    panics::catch_panic(
        (),
        #[inline(always)]
        || python::before_launch(start::connect_thread, !is_detached && has_cupti),
    );
}
