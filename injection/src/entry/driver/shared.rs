//! What all wrappers need: the way into the driver, and to the profiler.

use crate::cupti::CuptiParts;
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::panics;
use crate::thread_state::{self, Seat};
use crate::{profiler, start};
use cupti_sys::driver::CUresult;

/// The arguments of any wrapped function. Those past its own are whatever the caller had left in
/// registers and on its stack, and the upper half of a 32-bit one may be anything.
pub type Arguments = [usize; 12];

/// A function of the driver's as both ABIs let it be called. A thread may be cancelled inside it.
#[rustfmt::skip]
pub type Function = unsafe extern "C-unwind" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> CUresult;

/// # Safety
///
/// `arguments` must suit `function`.
#[inline(always)]
pub unsafe fn forward(function: Function, arguments: &Arguments) -> CUresult {
    let [a, b, c, d, e, f, g, h, i, j, k, l] = *arguments;
    // SAFETY: this function's conditions.
    unsafe { function(a, b, c, d, e, f, g, h, i, j, k, l) }
}

pub fn cupti() -> Option<&'static CuptiParts> {
    profiler::current()?.cupti.get()
}

/// Runs `body` unless profiling is off, or has not begun.
#[inline(always)]
pub fn with_cupti(body: impl FnOnce(&'static CuptiParts)) {
    panics::catch_panic(None, || cupti().map(body));
}

/// Leaves the gate, and wakes a switch that was waiting for that.
#[inline(always)]
pub fn leave(seat: Option<&Seat>) {
    if DRIVER_CALLS.leave(seat) {
        wake_switcher();
    }
}

#[cold]
pub fn wake_switcher() {
    with_cupti(|cupti| cupti.flushes.wake());
}

#[inline(always)]
pub fn own_seat() -> Option<&'static Seat> {
    thread_state::own_seat().or_else(take_seat)
}

#[cold]
fn take_seat() -> Option<&'static Seat> {
    panics::catch_panic(None, || thread_state::with(start::connect_thread, |_| ()));
    thread_state::own_seat()
}

/// Defines a function that takes any wrapped function's arguments, and hands them to `$body`.
macro_rules! with_any_arguments {
    ($(#[$attribute:meta])* fn $name:ident $([$($generics:tt)*])? = $body:expr) => {
        /// # Safety
        ///
        /// As for the driver's function that it stands for.
        $(#[$attribute])*
        #[rustfmt::skip]
        #[allow(clippy::too_many_arguments)]
        unsafe extern "C-unwind" fn $name $(<$($generics)*>)? (
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
            g: usize, h: usize, i: usize, j: usize, k: usize, l: usize,
        ) -> CUresult {
            $body(&[a, b, c, d, e, f, g, h, i, j, k, l])
        }
    };
}
pub(super) use with_any_arguments;
