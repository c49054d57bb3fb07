//! Which of the driver's functions are wrapped, and what each is to us.

use crate::cupti::api_calls::ManagedCall;
use kerntally_collector::event::HostCall;

/// What a wrapper does besides taking its call through the gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Launch(LaunchForm),
    /// Nothing. It gives the GPU other work, or may cause one of CUPTI's callbacks.
    Gated,
    /// The same, for what libraries ask or set before each launch of a kernel. It may load the code.
    KernelQuery,
    /// It waits for the GPU.
    Wait,
    /// CUPTI must see it.
    Setup(Setup),
    /// CUPTI must see it, unless `--no-memory` leaves migrations out.
    UseManagedMemory,
    /// With the index of a library among its arguments. The first such call may load that.
    UseLibrary(usize),
    Unload,
    /// It may make the primary context.
    RetainContext,
    CreateContext,
    DestroyContext,
    DestroyStream,
    /// True for the start.
    Profiler(bool),
    /// It is only timed, and not gated.
    Allocation,
    /// `cuGetProcAddress`, which is not gated.
    Lookup,
}

/// Where a launch has its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchForm {
    /// The function, seven dimensions and the stream.
    Kernel,
    /// A `CUlaunchConfig` and the function.
    Configured,
    /// The function first.
    Legacy,
    OnSeveralDevices,
    /// The instance and the stream.
    Graph,
    Transfer,
}

/// A call that loads code, or builds or changes a graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    Load,
    BeginCapture,
    EndCapture,
    /// The first argument points to the new instance.
    Instantiate,
    /// The first argument is the instance.
    EditInstance,
    Other,
}

impl Role {
    /// Every function that has one takes at most twelve arguments, each an integer or a pointer,
    /// and returns a `CUresult`. This allocates nothing.
    pub fn of(name: &str) -> Option<Self> {
        let base = name.split('_').next()?;
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| base.starts_with(prefix));
        Some(match base {
            "cuGetProcAddress" => Self::Lookup,
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Self::Launch(LaunchForm::Kernel),
            "cuLaunchKernelEx" => Self::Launch(LaunchForm::Configured),
            "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" => Self::Launch(LaunchForm::Legacy),
            "cuLaunchCooperativeKernelMultiDevice" => Self::Launch(LaunchForm::OnSeveralDevices),
            "cuGraphLaunch" => Self::Launch(LaunchForm::Graph),
            "cuStreamSynchronize" | "cuCtxSynchronize" | "cuEventSynchronize" => Self::Wait,
            "cuLibraryGetKernel" | "cuLibraryGetModule" => Self::UseLibrary(1),
            "cuModuleUnload" | "cuLibraryUnload" => Self::Unload,
            "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset" => Self::Unload,
            "cuCtxCreate" => Self::CreateContext,
            "cuCtxDestroy" | "cuCtxDetach" => Self::DestroyContext,
            "cuStreamDestroy" => Self::DestroyStream,
            "cuProfilerStart" => Self::Profiler(true),
            "cuProfilerStop" => Self::Profiler(false),
            "cuLaunchHostFunc" | "cuGraphUpload" | "cuStreamAddCallback" | "cuStreamBatchMemOp" => {
                Self::Gated
            }
            "cuDevicePrimaryCtxRetain" => Self::RetainContext,
            "cuWaitExternalSemaphoresAsync" => Self::Gated,
            // These two may make a pool of managed memory, but programs ask for them all the time.
            "cuMemGetDefaultMemPool" | "cuMemGetMemPool" => Self::Gated,
            // Each may load a library's code.
            "cuFuncLoad" | "cuModuleGetFunction" => Self::Gated,
            "cuModuleGetGlobal" | "cuLibraryGetGlobal" => Self::Gated,
            "cuKernelGetFunction" | "cuKernelGetAttribute" | "cuKernelSetAttribute" => {
                Self::KernelQuery
            }
            "cuFuncGetAttribute" | "cuFuncSetAttribute" => Self::KernelQuery,
            _ if starts(&["cuOccupancy"]) => Self::KernelQuery,
            _ if starts(&["cuStreamWaitValue"]) => Self::Gated,
            _ if starts(&["cuMemcpy", "cuMemset"]) => Self::Launch(LaunchForm::Transfer),
            _ if starts(&["cuStreamBeginCapture", "cuStreamBeginRecapture"]) => {
                Self::Setup(Setup::BeginCapture)
            }
            _ if starts(&["cuStreamEndCapture"]) => Self::Setup(Setup::EndCapture),
            _ if starts(&["cuModuleLoad", "cuLibraryLoad"]) => Self::Setup(Setup::Load),
            _ if ManagedCall::of(base, false).is_some() => Self::UseManagedMemory,
            _ if !starts(&["cuda"]) && HostCall::of(base) == Some(HostCall::Allocation) => {
                Self::Allocation
            }
            _ if !starts(&["cuGraph"]) || starts(&["cuGraphics"]) => return None,
            _ if ["Get", "Find", "Debug"].iter().any(|word| base.contains(word)) => return None,
            _ if starts(&["cuGraphInstantiate"]) => Self::Setup(Setup::Instantiate),
            _ if starts(&["cuGraphExec", "cuGraphNodeSetEnabled"]) => {
                Self::Setup(Setup::EditInstance)
            }
            _ => Self::Setup(Setup::Other),
        })
    }
}
