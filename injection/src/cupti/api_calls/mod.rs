//! What each driver call is to us.
//!
//! It goes by the names that the loaded CUPTI gives its callbacks, so that it asks only for calls
//! that this version has, and finds variants that are newer than kerntally.

mod graph;
mod managed;

pub use graph::GraphCall;
pub use managed::{ManagedCall, PrefetchForm};

use super::driver_calls::DRIVER_CALLS;
use super::shapes::Dimensions;
use cupti_sys::cupti::*;
use kerntally_collector::event::{Correlation, InstanceHandle, LaunchKind};
use kerntally_collector::settings::Settings;
use std::ffi::{CStr, c_void};
use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Well above the ids of today's driver calls.
pub const MAX_IDS: u32 = 2048;
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

/// What a CUDA call means to kerntally.
#[derive(Clone, Copy)]
pub enum Role {
    Launch(LaunchCall),
    /// A copy or a memset under `--no-memory`, which a switch must still wait for.
    Untraced,
    Graph(GraphCall),
    Managed(ManagedCall),
    /// It frees modules.
    Unload,
    /// It is followed only once something needs to know. See [`ApiCalls::waits`].
    Wait(WaitCall),
    /// True for the start.
    Profiler(bool),
}

impl Role {
    /// Whether timing must not be switched while the call runs.
    pub fn is_gated(self) -> bool {
        match self {
            Self::Launch(_) | Self::Untraced => true,
            Self::Graph(call) => call.is_gated(),
            _ => false,
        }
    }
}

/// A call that waits for a stream or a context.
#[derive(Clone, Copy)]
pub enum WaitCall {
    Stream {
        is_per_thread: bool,
    },
    CurrentContext,
    /// Its parameter is the context, or null for the current one.
    NamedContext,
}

/// Why launches must take the full path. Each is a bit that no call's id has.
#[derive(Clone, Copy)]
pub enum FastPathBlock {
    Counters = 1 << 30,
    DeviceLaunches = 1 << 29,
    Guest = 1 << 28,
}

/// What a launch function runs, and where its stream is among its arguments.
#[derive(Clone, Copy)]
pub struct LaunchCall {
    /// A graph's handle is filled in for each call.
    kind: LaunchKind,
    stream: StreamParameter,
    /// Whether its grid, block and shared memory follow the function.
    has_dimensions: bool,
    /// Stream 0 is the calling thread's own.
    is_per_thread: bool,
}

/// Where a call's parameters name its stream.
#[derive(Clone, Copy)]
enum StreamParameter {
    Default,
    At(usize),
    InLaunchConfig,
    Unknown,
}

/// Keeps correlation ids rising, though CUPTI counts from 1 again each time that it is attached.
#[derive(Default)]
pub struct Correlations {
    base: AtomicU32,
    latest: AtomicU32,
}

impl Correlations {
    /// A record's 0 names no call.
    #[inline(always)]
    pub fn of(&self, id: u32) -> Correlation {
        Correlation(if id == 0 { 0 } else { id.wrapping_add(self.base.load(Relaxed)) })
    }

    pub fn has_restarted(&self) -> bool {
        self.base.load(Relaxed) != 0
    }

    /// Takes that of a recent record.
    pub fn note(&self, correlation: Correlation) {
        self.latest.store(correlation.0, Relaxed);
    }

    /// Call once CUPTI has been finalised.
    pub fn restart(&self) {
        /// For the calls after the latest record.
        const ROOM: u32 = 1 << 20;
        let base = self.latest.load(Relaxed).wrapping_add(ROOM);
        self.base.store(base, SeqCst);
        self.latest.store(base, Relaxed);
    }
}

/// The role of each of the driver's calls, by callback id.
pub struct ApiCalls {
    roles: Vec<Option<Role>>,
    /// The two launch calls that nearly all programs use, unless the settings need the full path.
    fast: [Option<(AtomicU32, LaunchCall)>; 2],
    pub correlations: Correlations,
    /// Whether launches name their kernels once a module has been unloaded.
    pub names_after_unload: bool,
}

impl ApiCalls {
    pub fn classify(cupti: &Cupti, settings: &Settings, names_after_unload: bool) -> Self {
        let role_of = |id| role(name_of(cupti, id)?, !settings.no_memory);
        let fast = ["cuLaunchKernel", "cuLaunchKernelEx"].map(|name| {
            let id = (0..MAX_IDS).find(|&id| name_of(cupti, id) == Some(name))?;
            let Role::Launch(launch_call) = role_of(id)? else { return None };
            (!settings.api && settings.budget.is_none()).then_some((id.into(), launch_call))
        });
        Self {
            roles: (0..MAX_IDS).map(role_of).collect(),
            fast,
            correlations: Correlations::default(),
            names_after_unload,
        }
    }

    #[inline(always)]
    pub fn fast(&self, id: CUpti_CallbackId) -> Option<&LaunchCall> {
        self.fast.iter().flatten().find(|entry| entry.0.load(Relaxed) == id).map(|entry| &entry.1)
    }

    pub fn block_fast_path(&self, reason: FastPathBlock, is_hidden: bool) {
        for (id, _) in self.fast.iter().flatten() {
            if is_hidden {
                id.fetch_or(reason as u32, SeqCst);
            } else {
                id.fetch_and(!(reason as u32), SeqCst);
            }
        }
    }

    /// The calls that are followed from the start.
    pub fn wanted(&self) -> impl Iterator<Item = CUpti_CallbackId> {
        (0..MAX_IDS).filter(|&id| self.role(id).is_some_and(|role| !matches!(role, Role::Wait(_))))
    }

    pub fn waits(&self) -> impl Iterator<Item = CUpti_CallbackId> {
        (0..MAX_IDS).filter(|&id| matches!(self.role(id), Some(Role::Wait(_))))
    }

    /// Whether a record may have the name of a kernel that has been unloaded.
    pub fn records_may_be_misnamed(&self) -> bool {
        self.names_after_unload && DRIVER_CALLS.unloads() != 0
    }

    pub fn role(&self, id: CUpti_CallbackId) -> Option<Role> {
        *self.roles.get(id as usize)?
    }
}

pub fn name_of(cupti: &Cupti, id: CUpti_CallbackId) -> Option<&'static str> {
    let mut name = std::ptr::null();
    // SAFETY: CUPTI stores a static string for an id that it knows.
    let name = unsafe {
        let status = cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name);
        (status == CUPTI_SUCCESS && !name.is_null()).then(|| CStr::from_ptr(name))
    };
    name?.to_str().ok()
}

fn role(name: &str, with_transfers: bool) -> Option<Role> {
    let is_per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
    let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let managed = ManagedCall::of(name, is_per_thread).filter(|_| with_transfers);
    if let Some(role) = GraphCall::of(name).map(Role::Graph).or(managed.map(Role::Managed)) {
        return Some(role);
    }
    let kind = match name.split('_').next()? {
        "cuModuleUnload" | "cuLibraryUnload" => return Some(Role::Unload),
        "cuStreamSynchronize" => return Some(Role::Wait(WaitCall::Stream { is_per_thread })),
        "cuCtxSynchronize" if name.ends_with("_v2") => {
            return Some(Role::Wait(WaitCall::NamedContext));
        }
        "cuCtxSynchronize" => return Some(Role::Wait(WaitCall::CurrentContext)),
        "cuProfilerStart" => return Some(Role::Profiler(true)),
        "cuProfilerStop" => return Some(Role::Profiler(false)),
        "cuGraphLaunch" => LaunchKind::Graph(InstanceHandle(0)),
        "cuLaunchCooperativeKernelMultiDevice" => LaunchKind::Kernels,
        "cuLaunchHostFunc" => return None,
        base if base.starts_with("cuLaunch") => LaunchKind::Kernel,
        base if base.starts_with("cuMemcpy") || base.starts_with("cuMemset") => {
            if !with_transfers {
                return Some(Role::Untraced);
            }
            LaunchKind::Transfer
        }
        _ => return None,
    };
    let has_dimensions = matches!(name, "cuLaunchKernel" | "cuLaunchCooperativeKernel");
    Some(Role::Launch(LaunchCall { kind, stream: stream_of(name), has_dimensions, is_per_thread }))
}

fn stream_of(name: &str) -> StreamParameter {
    macro_rules! by_parameters {
        ($($parameters:ident)*) => { [$((stringify!($parameters), offset_of!($parameters, hStream))),*] };
    }
    let known = by_parameters!(
        cuLaunchKernel_params cuLaunchCooperativeKernel_params cuLaunchGridAsync_params cuGraphLaunch_params
        cuMemcpyAsync_params cuMemcpyPeerAsync_params cuMemcpy3DPeerAsync_params cuMemcpyHtoDAsync_v2_params
        cuMemcpyDtoHAsync_v2_params cuMemcpyDtoDAsync_v2_params cuMemcpyHtoAAsync_v2_params
        cuMemcpyAtoHAsync_v2_params cuMemcpy2DAsync_v2_params cuMemcpy3DAsync_v2_params
        cuMemsetD8Async_params cuMemsetD16Async_params cuMemsetD32Async_params
        cuMemsetD2D8Async_params cuMemsetD2D16Async_params cuMemsetD2D32Async_params
    );
    match known.iter().find(|(parameters, _)| parameters.strip_suffix("_params") == Some(name)) {
        Some(&(_, offset)) => StreamParameter::At(offset),
        None if name == "cuLaunchKernelEx" => StreamParameter::InLaunchConfig,
        None if name.contains("Async") || name.contains("Kernel") || name.contains("Graph") => {
            StreamParameter::Unknown
        }
        None => StreamParameter::Default,
    }
}

impl LaunchCall {
    /// What is launched, and on which stream.
    ///
    /// # Safety
    ///
    /// `parameters` must be those of the call that this was classified from.
    pub unsafe fn read(self, parameters: *const c_void) -> (LaunchKind, Option<u64>) {
        // SAFETY: this function's conditions.
        unsafe {
            let kind =
                self.instance(parameters).map_or(self.kind, |it| LaunchKind::Graph(handle(it)));
            (kind, self.stream(parameters))
        }
    }

    /// `None` if it is not known, or not shared between threads.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    #[inline(always)]
    pub unsafe fn stream(&self, parameters: *const c_void) -> Option<u64> {
        // SAFETY: this function's conditions. The program's own pointer may be null.
        let stream = unsafe {
            match self.stream {
                StreamParameter::Default => 0,
                StreamParameter::At(offset) => parameters.byte_add(offset).cast::<usize>().read(),
                StreamParameter::InLaunchConfig => {
                    (*parameters.cast::<cuLaunchKernelEx_params>()).config.as_ref()?.hStream.addr()
                }
                StreamParameter::Unknown => return None,
            }
        };
        shared_stream(stream, self.is_per_thread)
    }

    /// They are 0 for anything but the usual ways to launch a kernel.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    pub unsafe fn dimensions(&self, parameters: *const c_void) -> Dimensions {
        // SAFETY: this function's conditions. Both structs have the seven numbers in a row.
        unsafe {
            let first: *const Dimensions = match self.stream {
                StreamParameter::InLaunchConfig => {
                    (*parameters.cast::<cuLaunchKernelEx_params>()).config.cast()
                }
                _ if self.has_dimensions => {
                    parameters.byte_add(offset_of!(cuLaunchKernel_params, gridDimX)).cast()
                }
                _ => std::ptr::null(),
            };
            first.as_ref().copied().unwrap_or_default()
        }
    }

    /// # Safety
    ///
    /// As for [`Self::read`].
    pub unsafe fn instance(&self, parameters: *const c_void) -> Option<CUgraphExec> {
        // SAFETY: this function's conditions.
        matches!(self.kind, LaunchKind::Graph(_))
            .then(|| unsafe { (*parameters.cast::<cuGraphLaunch_params>()).hGraph })
    }
}

/// `None` for a stream that is not shared between threads.
#[inline(always)]
pub fn shared_stream(handle: usize, is_per_thread: bool) -> Option<u64> {
    match handle {
        0 if is_per_thread => None,
        PER_THREAD_STREAM => None,
        LEGACY_STREAM => Some(0),
        stream => Some(stream as u64),
    }
}

pub fn handle(instance: CUgraphExec) -> InstanceHandle {
    InstanceHandle(instance.addr() as u64)
}
