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
use std::sync::OnceLock;

/// Those of `cuLaunchKernel` and then `cuLaunchKernelEx`, each for the default stream and then for
/// a thread's own.
static LAUNCH_WRAPPERS: [Function; 4] =
    [launch_wrapper::<0>, launch_wrapper::<1>, launch_wrapper::<2>, launch_wrapper::<3>];

macro_rules! query_wrappers {
    ($($index:literal)*) => { [$(query_wrapper::<$index>),*] };
}

static QUERY_WRAPPERS: [Function; 12] = query_wrappers!(0 1 2 3 4 5 6 7 8 9 10 11);

/// What each of those stands for.
#[unsafe(link_section = ".data.hot")]
static LAUNCHES: [OnceLock<Target>; 4] = [const { OnceLock::new() }; _];
#[unsafe(link_section = ".data.hot")]
static QUERIES: [OnceLock<Target>; 12] = [const { OnceLock::new() }; _];

with_any_arguments! {
    #[unsafe(link_section = ".text.hot")]
    fn launch_wrapper[const INDEX: usize] = |arguments: &Arguments| {
        let form = if INDEX < 2 { LaunchForm::Kernel } else { LaunchForm::Configured };
        let launch = LaunchArguments { form, arguments: *arguments, is_per_thread: INDEX % 2 == 1 };
        // SAFETY: the caller takes this for its target, which was set before this was handed out.
        unsafe { launch::call(LAUNCHES[INDEX].get().unwrap_unchecked().function, launch) }
    }
}

with_any_arguments! {
    #[unsafe(link_section = ".text.hot")]
    fn query_wrapper[const INDEX: usize] = |&[a, b, c, d, e, f, g, h, i, j, k, l]: &Arguments| {
        // SAFETY: as for `launch_wrapper`.
        unsafe {
            let target = QUERIES[INDEX].get().unwrap_unchecked();
            target.try_query(&[a, b, c, d, e, f, g, h, i, j, k, l]).unwrap_or_else(|| {
                unlikely();
                target.other(&[a, b, c, d, e, f, g, h, i, j, k, l])
            })
        }
    }
}

/// `None` if the function is not one of these, or another has its wrapper.
pub fn wrapper_for(name: &CStr, target: Target) -> Option<Function> {
    if target.role == Role::KernelQuery {
        return Some(QUERY_WRAPPERS[target.claim(&QUERIES)?]);
    }
    let base = name.to_str().ok()?.split('_').next()?;
    let row = ["cuLaunchKernel", "cuLaunchKernelEx"].iter().position(|&it| it == base)?;
    let index = 2 * row + usize::from(target.is_per_thread);
    target.claim(&LAUNCHES[index..=index]).map(|_| LAUNCH_WRAPPERS[index])
}
