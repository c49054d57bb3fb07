//! Hands out wrappers in place of the functions that a program looks up by name.

use super::frequent;
use super::roles::Role;
use super::shared::{Arguments, Function, with_any_arguments};
use super::wrapper::Target;
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::os::loader::*;
use crate::os::panics;
use cupti_sys::driver::{CUDA_SUCCESS, CUresult};
use kerntally_collector::event::HostCall;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_FLAG: usize = 2;

static IS_WRAPPING: AtomicBool = AtomicBool::new(false);

/// What each of [`WRAPPERS`] stands for. PyTorch fills about 200.
static TARGETS: [OnceLock<Target>; 512] = [const { OnceLock::new() }; _];

with_any_arguments! {
    fn wrapper[const ROW: usize, const COLUMN: usize] = |arguments| {
        // SAFETY: the caller takes this for its target, which was set before this was handed out.
        unsafe { call(TARGETS[16 * ROW + COLUMN].get().unwrap_unchecked(), arguments) }
    }
}

macro_rules! wrappers {
    ($($row:literal)*) => { [$(wrappers!($row; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal; $($column:literal)*) => { [$(wrapper::<$row, $column>),*] };
}

static WRAPPERS: [[Function; 16]; 32] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

/// Call from the constructor of a library that is preloaded.
pub fn begin_wrapping() {
    IS_WRAPPING.store(true, SeqCst);
    DRIVER_CALLS.are_wrapped.store(true, SeqCst);
}

/// # Safety
///
/// `arguments` must suit the target's function.
#[inline(never)]
pub unsafe fn call(target: &Target, arguments: &Arguments) -> CUresult {
    // SAFETY: this function's conditions. `cuGetProcAddress` takes a name, the place for the
    // function, a version and flags.
    unsafe {
        if target.role != Role::Lookup {
            return target.call(arguments);
        }
        let status = target.forward(arguments);
        if status == CUDA_SUCCESS {
            let name = std::ptr::with_exposed_provenance(arguments[0]);
            let place = std::ptr::with_exposed_provenance_mut::<*mut c_void>(arguments[1]);
            *place = wrap(CStr::from_ptr(name), *place, arguments[3] & PER_THREAD_FLAG != 0);
        }
        status
    }
}

pub fn linked_target(name: &CStr) -> Option<Target> {
    // SAFETY: it is the driver's, or that of a library that stands in front of the driver.
    unsafe { target(name, next_function(name, &[c"libcuda.so.1"]), false) }
}

/// # Safety
///
/// `function` must be null or the driver's function of that name.
unsafe fn target(name: &CStr, function: *mut c_void, is_per_thread: bool) -> Option<Target> {
    let name = name.to_str().ok()?;
    Some(Target {
        role: Role::of(name)?,
        host_call: name.split('_').next().and_then(HostCall::of),
        // SAFETY: this function's conditions, and see `Role::of`.
        function: unsafe { std::mem::transmute::<*mut c_void, Option<Function>>(function) }?,
        is_per_thread: is_per_thread || name.ends_with("_ptsz") || name.ends_with("_ptds"),
    })
}

/// Returns `function` itself if it needs no wrapper, or if none is left.
///
/// # Safety
///
/// As for [`target`].
unsafe fn wrap(name: &CStr, function: *mut c_void, is_per_thread: bool) -> *mut c_void {
    let find = || {
        // SAFETY: this function's conditions.
        let target = unsafe { target(name, function, is_per_thread) }?;
        // Any other library's function stands in front of the driver, as ours do.
        file_of(function).filter(|file| file.starts_with(b"libcuda.so"))?;
        let any = || Some(WRAPPERS.as_flattened()[target.claim(&TARGETS)?]);
        Some(frequent::wrapper_for(name, target).or_else(any)? as *mut c_void)
    };
    let wrapper = IS_WRAPPING.load(Relaxed).then(|| panics::catch_panic(None, find));
    wrapper.flatten().unwrap_or(function)
}

/// # Safety
///
/// As for `dlsym`.
unsafe extern "C" fn dlsym_and_wrap(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: this function's conditions, and `wrap` checks whose function it is.
    unsafe { wrap(CStr::from_ptr(name), next_dlsym()(library, name), false) }
}

/// Which function is to serve a call of `dlsym` for that name, if it is one that we wrap.
pub fn dlsym_for(library: *mut c_void, name: &CStr) -> Option<Dlsym> {
    name.to_str().ok().filter(|_| IS_WRAPPING.load(Relaxed)).and_then(Role::of)?;
    match library {
        // A program that asks whether its driver has a function must not find only our wrapper.
        libc::RTLD_DEFAULT if is_ours(first_function(name)) && linked_target(name).is_none() => {
            Some(finds_nothing)
        }
        libc::RTLD_DEFAULT | libc::RTLD_NEXT => None,
        _ => Some(dlsym_and_wrap),
    }
}
