//! Hands out wrappers in place of the functions that a program looks up by name.

use super::roles::Role;
use super::wrapper::{Arguments, Function, Target};
use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::cupti::search;
use crate::os::panics;
use cupti_sys::driver::{CUDA_SUCCESS, CUresult};
use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD_FLAG: usize = 2;
/// What another profiler calls when it stops.
pub const DISABLE_RECORDS: &CStr = c"cuptiActivityDisable";
/// The oldest version of `dlsym`, which every glibc has.
#[cfg(target_arch = "x86_64")]
const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";
#[cfg(target_arch = "aarch64")]
const DLSYM_VERSION: &CStr = c"GLIBC_2.17";

/// The signature of `dlsym`.
type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

static IS_WRAPPING: AtomicBool = AtomicBool::new(false);
/// What each of [`WRAPPERS`] stands for. PyTorch fills about 200.
static TARGETS: [OnceLock<Target>; 512] = [const { OnceLock::new() }; _];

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

/// The function of that name that a program would be linked with, without us. `libraries` are where
/// it may be, if it came with a plug-in and so is not among those after ours.
#[cold]
pub fn next_function(name: &CStr, libraries: &[&CStr]) -> *mut c_void {
    // SAFETY: nothing is loaded. The handles are kept, so that the function stays.
    unsafe {
        let open =
            |library: &&CStr| libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let handles: Vec<_> = libraries.iter().map(open).filter(|it| !it.is_null()).collect();
        let mut functions =
            [libc::RTLD_NEXT].into_iter().chain(handles).map(|it| next_dlsym()(it, name.as_ptr()));
        functions.find(|function| !function.is_null()).unwrap_or_default()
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
        let stands_for_it = |place: &OnceLock<Target>| {
            place.get_or_init(|| target).function as *mut c_void == function
        };
        let index = TARGETS.iter().position(stands_for_it)?;
        Some(WRAPPERS.as_flattened()[index] as *mut c_void)
    };
    let wrapper = IS_WRAPPING.load(Relaxed).then(|| panics::catch_panic(None, find));
    wrapper.flatten().unwrap_or(function)
}

/// The name of the library that it is in, which must stay loaded while that is used.
fn file_of<'a>(function: *mut c_void) -> Option<&'a [u8]> {
    let mut found = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success it is filled, and names a file.
    let path = unsafe {
        (libc::dladdr(function, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))
    };
    path?.to_bytes().rsplit(|&byte| byte == b'/').next()
}

extern "C" fn finds_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
    std::ptr::null_mut()
}

/// The `dlsym` that ours stands in front of. It may be asked for before any constructor has run.
fn next_dlsym() -> Dlsym {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: both addresses are null or those of a `dlsym`.
    unsafe {
        let as_function = |address| std::mem::transmute::<*mut c_void, Option<Dlsym>>(address);
        if NEXT.load(Relaxed).is_null() {
            // Another preloaded library's has no version, so glibc's is needed to find it.
            let glibcs = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr());
            let next = as_function(glibcs).map(|it| it(libc::RTLD_NEXT, c"dlsym".as_ptr()));
            NEXT.store(next.filter(|next| !next.is_null()).unwrap_or(glibcs), Relaxed);
        }
        as_function(NEXT.load(Relaxed)).unwrap_or(finds_nothing)
    }
}

/// # Safety
///
/// As for `dlsym`.
unsafe extern "C" fn dlsym_and_wrap(library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: this function's conditions, and `wrap` checks whose function it is.
    unsafe { wrap(CStr::from_ptr(name), next_dlsym()(library, name), false) }
}

/// Which function is to serve that call of `dlsym`.
///
/// # Safety
///
/// As for `dlsym`.
unsafe extern "C" fn choose_dlsym(library: *mut c_void, name: *const c_char) -> Dlsym {
    if !IS_WRAPPING.load(Relaxed) {
        return next_dlsym();
    }
    // SAFETY: this function's conditions.
    let name = unsafe { CStr::from_ptr(name) };
    if name == DISABLE_RECORDS && !search::is_searching() {
        DRIVER_CALLS.has_other_profiler.store(true, SeqCst);
    }
    match library {
        _ if name.to_str().ok().and_then(Role::of).is_none() => next_dlsym(),
        // A program that asks whether its driver has a function must not find only our wrapper.
        libc::RTLD_DEFAULT if is_exported_only_by_us(name) => finds_nothing,
        libc::RTLD_DEFAULT | libc::RTLD_NEXT => next_dlsym(),
        _ => dlsym_and_wrap,
    }
}

fn is_exported_only_by_us(name: &CStr) -> bool {
    // SAFETY: it only looks.
    let first = unsafe { next_dlsym()(libc::RTLD_DEFAULT, name.as_ptr()) };
    let is_ours = file_of(first).is_some_and(|file| Some(file) == file_of(finds_nothing as _));
    is_ours && linked_target(name).is_none()
}

/// It jumps to the function that serves the call, since `RTLD_NEXT` and `RTLD_DEFAULT` depend on
/// the address that `dlsym` is to return to.
///
/// # Safety
///
/// As for the C library's function of this name.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi; push rsi; push rax",
        "call {choose}",
        "pop rsi; pop rsi; pop rdi",
        "jmp rax",
        choose = sym choose_dlsym,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {choose}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        choose = sym choose_dlsym,
    );
}
