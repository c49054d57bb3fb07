//! The environment of a new program: what its parent gave it, with our variables put back if they
//! were cleared, and without the preload if its loader cannot take that.

use crate::os::original::{CText, CTexts};
use crate::os::panics;
use kerntally_collector::base::scratch::{join, on_stack};
use kerntally_collector::environment::loader::Loader;
use kerntally_collector::environment::other_tools::*;
use kerntally_collector::environment::{ranks, variable};
use kerntally_collector::settings;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

const OUTPUT_VARIABLE: &str = "KERNTALLY_OUTPUT";
const NO_PRELOAD_VARIABLE: &str = "KERNTALLY_NO_PRELOAD";

/// What this process was started with.
struct OwnEnvironment {
    library: CString,
    /// Each is `NAME=value`. There are none if profiling is turned off.
    variables: Vec<CString>,
    /// Whether a launcher has set it, so that it is kept up.
    has_asan_option: bool,
}

static OURS: OnceLock<OwnEnvironment> = OnceLock::new();

/// Call it in the constructor, once the variables point at `library`.
pub fn remember(library: &Path) {
    let is_ours = |name: &str| match name {
        CUDA_VARIABLE | NVTX_VARIABLE => other_tool(name, library).is_none(),
        // Another tool goes with the environment that was cleared.
        NEXT_NVTX_VARIABLE | ranks::INHERITED_VARIABLE => false,
        _ => name.starts_with("KERNTALLY_"),
    };
    let own = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours));
    let rank = ranks::to_inherit().map(|rank| (ranks::INHERITED_VARIABLE.into(), rank.into()));
    let entries = own.chain(rank).map(|(name, value)| [name, value].join("=".as_ref()));
    let variables = entries
        .filter_map(|entry| CString::new(entry.as_bytes()).ok())
        .filter(|_| crate::process::choices::is_enabled())
        .collect();
    if let Ok(library) = CString::new(library.as_os_str().as_bytes()) {
        let options = variable(ASAN_VARIABLE).unwrap_or_default();
        let has_asan_option = options.as_bytes().starts_with(ASAN_OPTION.as_bytes());
        let _ = OURS.set(OwnEnvironment { library, variables, has_asan_option });
    }
}

pub fn current() -> CTexts {
    unsafe extern "C" {
        static environ: CTexts;
    }
    // SAFETY: it is read as libc's own `execv` reads it.
    unsafe { environ }
}

/// # Safety
///
/// `array` must be null, or end in null and outlive the result.
pub unsafe fn entries<'a>(array: CTexts) -> &'a [CText] {
    if array.is_null() {
        return &[];
    }
    // SAFETY: nothing past the null is read.
    unsafe {
        let length = (0..).take_while(|&index| !array.add(index).read().is_null()).count();
        std::slice::from_raw_parts(array, length)
    }
}

/// The variables that a parent chose. Each entry ends in a zero.
#[derive(Clone, Copy)]
struct GivenEnvironment<'a>(&'a [CText]);

impl<'a> GivenEnvironment<'a> {
    fn iter(self) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: each ends in a zero.
        self.0.iter().map(|&entry| unsafe { CStr::from_ptr(entry) })
    }

    fn get(self, name: &[u8]) -> Option<&'a [u8]> {
        self.iter().find_map(|entry| entry.to_bytes().strip_prefix(name)?.strip_prefix(b"="))
    }

    /// Empty if it is not set.
    fn list(self, name: &str) -> &'a [u8] {
        self.get(name.as_bytes()).unwrap_or_default()
    }
}

fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

/// What is to become of an environment.
#[derive(Clone, Copy, Default, PartialEq)]
struct EnvironmentPlan {
    restores_variables: bool,
    adds_preload: bool,
    removes_preload: bool,
    adds_asan_option: bool,
}

/// A plan, with the entries that carry it out.
struct Changes<'a> {
    /// The variables that are put back, where they are missing.
    restored: &'a [CString],
    /// New values for lists that are not ours alone. One with nothing after its `=` is removed.
    replaced: [Option<&'a CStr>; 2],
}

impl OwnEnvironment {
    fn plan(&self, given: GivenEnvironment, loader: &dyn Fn() -> Loader) -> EnvironmentPlan {
        let is = |name: &str, wanted| {
            let value = given.get(name.as_bytes()).map(OsStr::from_bytes);
            value.and_then(settings::parse::switch) == Some(wanted)
        };
        // A parent that kept these two has left out any others on purpose.
        let has_lost = |name: &str| {
            let had = self.variables.iter().any(|entry| name_of(entry) == name.as_bytes());
            had && given.get(name.as_bytes()).is_none()
        };
        let is_cleared =
            (has_lost(NVTX_VARIABLE) || has_lost(OUTPUT_VARIABLE)) && !is(settings::SWITCH, false);
        let is_preloaded = preloaded(given.list(PRELOAD_VARIABLE))
            .any(|it| is_same_library(it, self.library.to_bytes()));
        if !is_cleared && !is_preloaded {
            return EnvironmentPlan::default();
        }
        // After `chroot` or a change of user, the loader would print an error.
        let is_readable =
            rustix::fs::access(self.library.as_c_str(), rustix::fs::Access::READ_OK).is_ok();
        let loader = if is_readable { loader() } else { Loader::Foreign };
        let adds_preload =
            !is_preloaded && loader == Loader::Ours && !is(NO_PRELOAD_VARIABLE, true);
        let has_asan_option = given.list(ASAN_VARIABLE).starts_with(ASAN_OPTION.as_bytes());
        let needs_asan_option =
            adds_preload || (is_preloaded && self.has_asan_option && loader == Loader::Ours);
        EnvironmentPlan {
            restores_variables: is_cleared && is_readable,
            adds_preload,
            removes_preload: is_preloaded && loader == Loader::Foreign,
            adds_asan_option: needs_asan_option && !has_asan_option,
        }
    }

    /// How large a buffer [`Self::changes`] needs.
    fn list_bytes(&self, given: GivenEnvironment) -> usize {
        let names = [PRELOAD_VARIABLE, ASAN_VARIABLE];
        let lists = names.iter().map(|name| name.len() + given.list(name).len() + "=:\0".len());
        lists.sum::<usize>() + self.library.count_bytes() + ASAN_OPTION.len()
    }

    fn changes<'a>(
        &'a self,
        given: GivenEnvironment,
        plan: EnvironmentPlan,
        buffer: &'a mut [u8],
    ) -> Changes<'a> {
        let (library, preloads) = (self.library.to_bytes(), given.list(PRELOAD_VARIABLE));
        let options = [ASAN_OPTION.as_bytes(), given.list(ASAN_VARIABLE)];
        let option_bytes = ASAN_VARIABLE.len() + options[0].len() + options[1].len() + "=:\0".len();
        let (for_options, for_preloads) = buffer.split_at_mut(option_bytes.min(buffer.len()));
        let mut replaced = [None; 2];
        if plan.removes_preload {
            let others = preloaded(preloads).filter(|entry| !is_same_library(entry, library));
            replaced[0] = list(for_preloads, PRELOAD_VARIABLE, others);
        } else if plan.adds_preload {
            replaced[0] = list(for_preloads, PRELOAD_VARIABLE, preloads_with(preloads, library));
        }
        if plan.adds_asan_option {
            replaced[1] =
                list(for_options, ASAN_VARIABLE, options.into_iter().filter(|it| !it.is_empty()));
        }
        Changes { restored: if plan.restores_variables { &self.variables } else { &[] }, replaced }
    }
}

/// `name=first:second`, if it fits.
fn list<'a, 'b>(
    buffer: &'a mut [u8],
    name: &str,
    items: impl Iterator<Item = &'b [u8]>,
) -> Option<&'a CStr> {
    let mut length = join(buffer, &[name.as_bytes(), b"="])?.count_bytes();
    for (index, item) in items.enumerate() {
        let separator: &[u8] = if index == 0 { b"" } else { b":" };
        length += join(&mut buffer[length..], &[separator, item])?.count_bytes();
    }
    CStr::from_bytes_until_nul(buffer).ok()
}

impl<'a> Changes<'a> {
    fn added(&self, given: GivenEnvironment<'a>) -> impl Iterator<Item = &'a CStr> {
        let restored = self.restored.iter().map(CString::as_c_str);
        let lists = self
            .replaced
            .into_iter()
            .flatten()
            .filter(|it| it.count_bytes() > name_of(it).len() + 1);
        restored.filter(move |entry| given.get(name_of(entry)).is_none()).chain(lists)
    }

    /// The new environment, without the null that ends it.
    fn apply(&self, given: GivenEnvironment<'a>) -> impl Iterator<Item = &'a CStr> {
        let is_replaced =
            |entry| self.replaced.iter().flatten().any(|it| name_of(it) == name_of(entry));
        given.iter().filter(move |&entry| !is_replaced(entry)).chain(self.added(given))
    }
}

/// Calls `start` with the environment that a program should get in place of `variables`.
///
/// # Safety
///
/// `variables` must be null or an environment.
pub unsafe fn with_ours<R>(
    variables: CTexts,
    loader: &dyn Fn() -> Loader,
    start: &dyn Fn(CTexts) -> R,
) -> R {
    let Some(ours) = OURS.get() else { return start(variables) };
    // SAFETY: it is an environment, and the caller's own until the call returns.
    let given = GivenEnvironment(unsafe { entries(variables) });
    let plan = panics::catch_panic(EnvironmentPlan::default(), || ours.plan(given, loader));
    if plan == EnvironmentPlan::default() {
        return start(variables);
    }
    let rewritten = on_stack(0, ours.list_bytes(given), &mut |buffer| {
        let changes = ours.changes(given, plan, buffer);
        on_stack(std::ptr::null(), changes.apply(given).count() + 1, &mut |array| {
            for (place, entry) in array.iter_mut().zip(changes.apply(given)) {
                *place = entry.as_ptr();
            }
            start(array.as_ptr())
        })
    });
    rewritten.flatten().unwrap_or_else(|| start(variables))
}

/// The variables that a shell started by this process would need, each as `NAME=value`.
pub fn lost_from_current() -> Vec<Vec<u8>> {
    let Some(ours) = OURS.get() else { return Vec::new() };
    // SAFETY: it is read as `system` is about to read it.
    let given = GivenEnvironment(unsafe { entries(current()) });
    let mut buffer = vec![0; ours.list_bytes(given)];
    let changes = ours.changes(given, ours.plan(given, &|| Loader::Ours), &mut buffer);
    changes.added(given).map(|entry| entry.to_bytes().into()).collect()
}
