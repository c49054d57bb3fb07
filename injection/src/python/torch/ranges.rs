//! The NVTX ranges themselves, in kerntally or any other tool.
//!
//! They have a domain of their own, and so a stack that the program's pushes and pops cannot upset.

use super::places::Name;
use crate::os::hints::rarely;
use crate::process::WATCHES_RANGES;
use crate::python::tasks;
use crate::thread_state;
use cupti_sys::nvtx::*;
use serde::Deserialize;
use std::ffi::c_int;
use std::mem::transmute;
use std::ptr::with_exposed_provenance;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

type Push = unsafe extern "C" fn(usize, *const nvtxEventAttributes_t) -> c_int;
type Pop = unsafe extern "C" fn(usize) -> c_int;

/// The addresses of a tool's `nvtxDomainRangePushEx` and `nvtxDomainRangePop`, and its handle for
/// the domain.
#[derive(Deserialize)]
pub struct Tool {
    push: usize,
    pop: usize,
    pub domain: usize,
}

static TOOL: AtomicPtr<Tool> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(link_section = ".data.hot")]
static OWN_DOMAIN: AtomicU16 = AtomicU16::new(0);

/// `own_domain` is the domain's id if no tool but kerntally takes part, and otherwise 0.
///
/// # Safety
///
/// `tool` must be right, and stay loaded.
pub unsafe fn connect(tool: Tool, own_domain: u16) {
    OWN_DOMAIN.store(own_domain, Relaxed);
    TOOL.store(Box::into_raw(Box::new(tool)), Release);
}

#[inline]
fn tool() -> Option<&'static Tool> {
    // SAFETY: it is null or from `connect`, and never freed.
    unsafe { TOOL.load(Acquire).as_ref() }
}

pub fn are_only_ours() -> bool {
    OWN_DOMAIN.load(Relaxed) != 0
}

pub fn is_connected() -> bool {
    tool().is_some()
}

/// One thread's open ranges, outermost first.
#[derive(Default)]
pub struct Ranges(Vec<Name>);

impl Ranges {
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn push(&mut self, name: Name) {
        self.replace(self.0.len(), &[name]);
    }

    #[inline(always)]
    pub fn pop_to(&mut self, depth: usize) {
        self.replace(depth, &[]);
    }

    /// Whether those from `depth` on begin with `path`.
    pub fn has(&self, depth: usize, path: &[Name]) -> bool {
        self.0.get(depth..).is_some_and(|open| open.starts_with(path))
    }

    /// Makes `path` the ranges from `depth` on, and leaves open those that it shares with them.
    #[inline(always)]
    pub fn move_to(&mut self, depth: usize, path: &[Name]) {
        let mut shared = 0;
        while path.get(shared).is_some_and(|name| self.0.get(depth + shared) == Some(name)) {
            shared += 1;
        }
        self.replace(depth + shared, &path[shared..]);
    }

    /// Our own hooks would read each name and the clock again, so it goes round them where it can.
    #[inline(always)]
    fn replace(&mut self, depth: usize, names: &[Name]) {
        let pops = self.0.len().saturating_sub(depth) as u32;
        if pops == 0 && names.is_empty() {
            return;
        }
        let needs_hooks = tasks::has_any() || WATCHES_RANGES.load(Relaxed);
        let written = match rarely(needs_hooks) {
            true => None,
            false => thread_state::with_either_shortcut(
                #[inline(always)]
                |state| state.try_move_fast(OWN_DOMAIN.load(Relaxed), pops, names),
            ),
        };
        if written.or_else(|| call_tool(pops, names)).is_some() {
            self.0.truncate(depth);
            // Copying them would call `memcpy`.
            for &name in names {
                self.0.push(name)
            }
        }
    }
}

#[cold]
fn call_tool(pops: u32, names: &[Name]) -> Option<()> {
    let Tool { push, pop, domain } = *tool()?;
    // SAFETY: see `connect`. Zeros are valid for all of the attributes.
    unsafe {
        let mut it: nvtxEventAttributes_t = std::mem::zeroed();
        (it.version, it.size) = (NVTX_VERSION as u16, size_of_val(&it) as u16);
        it.messageType = NVTX_MESSAGE_TYPE_ASCII as i32;
        for _ in 0..pops {
            transmute::<*const (), Pop>(with_exposed_provenance(pop))(domain);
        }
        for name in names {
            it.message.ascii = name.as_ptr();
            transmute::<*const (), Push>(with_exposed_provenance(push))(domain, &it);
        }
    }
    Some(())
}
