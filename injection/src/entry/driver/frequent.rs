//! Wrappers for the few functions that a program calls for each kernel. Each has its own copy of
//! the code, with no role to look up, and they lie side by side.

use super::detached::LaunchArguments;
use super::launch;
use super::roles::{LaunchForm, Role};
use super::shared::{Arguments, Function, with_any_arguments};
use super::wrapper::Target;
use crate::os::hints::unlikely;
use cupti_sys::driver::CUresult;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

/// Those of `cuLaunchKernel` and then `cuLaunchKernelEx`, each for the default stream and then for
/// a thread's own.
static LAUNCH_WRAPPERS: [Function; 4] =
    [launch_wrapper::<0>, launch_wrapper::<1>, configured_wrapper::<2>, configured_wrapper::<3>];

macro_rules! query_wrappers {
    ($($index:literal)*) => { [$(query_wrapper::<$index>),*] };
}

static QUERY_WRAPPERS: [Function; 12] = query_wrappers!(0 1 2 3 4 5 6 7 8 9 10 11);

/// What each of those stands for.
#[unsafe(link_section = ".data.hot")]
static LAUNCHES: [OnceLock<Target>; 4] = [const { OnceLock::new() }; _];
#[unsafe(link_section = ".data.hot")]
static QUERIES: [OnceLock<Target>; 12] = [const { OnceLock::new() }; _];

/// Their functions again, side by side for the first stage.
#[unsafe(link_section = ".data.hot")]
static LAUNCH_FUNCTIONS: [AtomicPtr<()>; 4] = [const { AtomicPtr::new(null_mut()) }; _];
#[unsafe(link_section = ".data.hot")]
static QUERY_FUNCTIONS: [AtomicPtr<()>; 12] = [const { AtomicPtr::new(null_mut()) }; _];

/// # Safety
///
/// Its wrapper must have been handed out, which is after it was set.
#[inline(always)]
unsafe fn target(place: &'static OnceLock<Target>) -> &'static Target {
    // SAFETY: this function's conditions.
    unsafe { place.get().unwrap_unchecked() }
}

#[inline(always)]
fn launch_of(index: usize, arguments: &Arguments) -> LaunchArguments {
    let form = if index < 2 { LaunchForm::Kernel } else { LaunchForm::Configured };
    LaunchArguments { form, arguments: *arguments, is_per_thread: index % 2 == 1 }
}

/// Defines a wrapper that hands a call which `$attempt` declines to `$next`. That is a jump, so
/// neither has the other's code or needs its registers. The last of a chain takes any call.
macro_rules! wrapper {
    ($name:ident[$places:ident] = $attempt:expr, else $next:ident) => {
        with_any_arguments! {
            #[inline(never)]
            #[unsafe(link_section = ".text.hot")]
            fn $name[const INDEX: usize] = |arguments: &Arguments| {
                let [a, b, c, d, e, f, g, h, i, j, k, l] = *arguments;
                // SAFETY: the caller takes this for its target.
                unsafe {
                    match $attempt(target(&$places[INDEX]), arguments) {
                        Some(status) => status,
                        None => {
                            unlikely();
                            $next::<INDEX>(a, b, c, d, e, f, g, h, i, j, k, l)
                        }
                    }
                }
            }
        }
    };
    ($name:ident[$places:ident] = $call:expr) => {
        with_any_arguments! {
            #[cold]
            #[inline(never)]
            // SAFETY: the caller takes this for its target.
            fn $name[const INDEX: usize] = |arguments| unsafe {
                $call(target(&$places[INDEX]), arguments)
            }
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
wrapper!(
    repeated_launch[LAUNCHES] =
        |it: &Target, words| launch::try_repeat(&it.function, launch_of(INDEX, words)),
    else followed_launch
);
wrapper!(
    followed_launch[LAUNCHES] =
        |it: &Target, words| launch::try_follow(&it.function, launch_of(INDEX, words)),
    else any_launch
);
wrapper!(
    any_launch[LAUNCHES] = |it: &Target, words| launch::call(it.function, &launch_of(INDEX, words))
);
wrapper!(gated_query[QUERIES] = Target::try_query, else any_query);
wrapper!(any_query[QUERIES] = Target::other);

#[cfg(target_arch = "x86_64")]
mod first_stage {
    use super::super::express::{express_launch, express_query, express_repeat};
    use super::{CUresult, LAUNCH_FUNCTIONS, QUERY_FUNCTIONS, followed_launch, gated_query};

    express_repeat! {
        launch_wrapper[LAUNCH_FUNCTIONS], 6, outside plain_launch, else followed_launch,
        check: [], kernel: "rdi",
        dimensions: ["esi", "edx", "ecx", "r8d", "r9d", "[rsp + 8]", "[rsp + 16]"]
    }
    express_repeat! {
        configured_wrapper[LAUNCH_FUNCTIONS], 0, outside plain_configured, else followed_launch,
        check: ["test rdi, rdi", "jz 3f"], kernel: "rsi",
        dimensions: ["[rdi]", "[rdi + 4]", "[rdi + 8]", "[rdi + 12]", "[rdi + 16]", "[rdi + 20]", "[rdi + 24]"]
    }
    express_launch!(plain_launch[LAUNCH_FUNCTIONS], 6, else followed_launch);
    express_launch!(plain_configured[LAUNCH_FUNCTIONS], 0, else followed_launch);
    express_query!(query_wrapper[QUERY_FUNCTIONS], else gated_query);
}
#[cfg(not(target_arch = "x86_64"))]
use self::{
    gated_query as query_wrapper, repeated_launch as configured_wrapper,
    repeated_launch as launch_wrapper,
};
#[cfg(target_arch = "x86_64")]
use first_stage::{configured_wrapper, launch_wrapper, query_wrapper};

/// `None` if the function is not one of these, or another has its wrapper.
pub fn wrapper_for(name: &CStr, target: Target) -> Option<Function> {
    let base = name.to_str().ok()?.split('_').next()?;
    let hand_out = |index: usize, functions: &[AtomicPtr<()>], wrappers: &[Function]| {
        functions[index].store(target.function as *mut (), Release);
        wrappers[index]
    };
    if target.role == Role::KernelQuery {
        // One of the others has seven arguments.
        let is_short = !base.starts_with("cuOccupancy") || base.starts_with("cuOccupancyMaxActive");
        let index = is_short.then(|| target.claim(&QUERIES))??;
        return Some(hand_out(index, &QUERY_FUNCTIONS, &QUERY_WRAPPERS));
    }
    let row = ["cuLaunchKernel", "cuLaunchKernelEx"].iter().position(|&it| it == base)?;
    let index = 2 * row + usize::from(target.is_per_thread);
    target.claim(&LAUNCHES[index..=index])?;
    Some(hand_out(index, &LAUNCH_FUNCTIONS, &LAUNCH_WRAPPERS))
}
