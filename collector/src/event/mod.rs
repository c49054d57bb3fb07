//! The one seam between a source of measurements and attribution.
//!
//! A source gives [`Event::Host`] events in time order, and an operation only after its launch.
//! Operations may come in any order and arbitrarily late. Only where two kernels of one stream
//! overlap does their order decide which of them is charged for that time.

pub mod counters;
pub mod hardware;
mod operation;
pub mod source;

pub use operation::{HostMemory, LaunchConfig, LaunchDetails, Memory, Operation, Transfer, Work};

use crate::base::time::{Interval, Nanos};
use counters::Counted;
use hardware::SamplerEvent;
use serde::{Deserialize, Serialize};
use source::Code;

/// How PyTorch names the threads that run backward passes.
pub const HELPER_PREFIX: &str = "pt_autograd_";

/// A thread. Unlike the system's thread ids, these are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

/// An NVTX domain. The default domain is 0 and needs no [`Event::Domain`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DomainId(pub u16);

/// What ties a start/end range's end to its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StartId(pub u64);

/// A graph, or an executable instance of one. Ids are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GraphId(pub u32);

/// A graph's id in the upper half, and the node's number within that graph in the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn graph(self) -> GraphId {
        GraphId((self.0 >> 32) as u32)
    }

    /// The node with this one's number in another graph.
    pub fn in_graph(self, graph: GraphId) -> Self {
        Self(u64::from(graph.0) << 32 | u64::from(self.0 as u32))
    }
}

/// What a graph launch calls its instance. It can be reused once the instance is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InstanceHandle(pub u64);

/// What ties an operation to the call that launched it. It wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Correlation(pub u32);

/// One thing that a source tells the collector.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Names a domain, before its first use.
    Domain {
        id: DomainId,
        name: &'a str,
    },
    Host {
        at: Nanos,
        thread: ThreadId,
        action: Action<'a>,
    },
    Operation(Operation<'a>),
    DeviceGraph(DeviceGraph),
    /// It follows [`Timing::Migrations`].
    Migration(Migration),
    /// Every launch begun before `before` has had all the operations that it will ever have, and
    /// no later operation starts before `gpu_floor` on the GPU's clock. That is known `now`.
    Settled {
        before: Nanos,
        now: Nanos,
        gpu_floor: u64,
    },
    /// Every operation that starts before this on the GPU's clock has come, those of conditional
    /// bodies too. It suits a source that gives them in order, and takes the place of `Settled`.
    Reached(u64),
    Hardware(SamplerEvent),
    /// It answers [`crate::Collector::wants_counters`].
    Counted(&'a Counted),
    /// That launch has had all its operations. It suits a source that can look ahead.
    Answered(Correlation),
    /// The wall clock was set, and is now this far ahead of the host events' times.
    WallOffset(i64),
    /// The source gave up waiting for records, so a graph launch that has not settled may lack
    /// some.
    Abandoned,
    /// The program is ending. Open ranges end here, and later host events are left out; operations
    /// that were launched earlier still count.
    Ending {
        at: Nanos,
    },
}

/// What a thread of the program did.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Push(Annotation<'a>),
    Pop(DomainId),
    Start(StartId, Annotation<'a>),
    End(StartId),
    /// The followed ranges that it is now in, outermost first: those of the tasks that started its
    /// task, and those that a frame on its stack holds. It has left any others.
    Running {
        inherited: &'a [StartId],
        held: &'a [StartId],
    },
    Code(Code<'a>),
    Mark(Annotation<'a>),
    /// The program reported a value of its own. The name is not always UTF-8.
    Gauge {
        name: &'a [u8],
        value: f64,
    },
    /// A launch call began.
    Launch(Launch),
    /// A launch call succeeded while the source was detached. It has no correlation id.
    DetachedLaunch(Launch),
    /// That launch call failed, so no operation will come.
    LaunchFailed(Correlation),
    Graph(GraphChange),
    Prefetch(Prefetch),
    Waited(Wait),
    Spent(Spent),
    /// A module has been loaded in which that kernel can make that call.
    CallsFromDevice {
        kernel: &'a [u8],
        call: DeviceCall,
    },
    /// A CUDA call that no other CUDA call encloses has returned.
    Api {
        name: &'a str,
        duration_ns: u64,
    },
    /// Which kernel a [`Launch::function`] stands for, from now on.
    Function {
        key: u64,
        name: &'a [u8],
    },
    Timing(Timing),
    /// The program called `cuProfilerStart` (true) or `cuProfilerStop`.
    Profiler(bool),
    /// Some of this thread's events were dropped. Stacks that they did not touch are not listed.
    Gap(&'a [StackAfterGap]),
    /// NVTX named a thread. `os_id` says which, since one thread can name another.
    Named {
        os_id: u32,
        name: &'a [u8],
    },
    /// The thread's first event, with the system's id and name for it.
    Began {
        os_id: u32,
        name: &'a [u8],
    },
    Exited,
}

/// A change in what the source times. No launch call is running at a switch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Timing {
    /// A new window begins. Timing is on at the start too.
    On,
    /// A gap begins. All that was launched in the window has ended.
    Off { is_detached: bool },
    /// Graph launches are timed as one, and always.
    WholeGraphs,
    /// So are the graphs that are launched from the device.
    DeviceGraphs,
    /// The bodies of conditional nodes cannot be relied on to give records.
    NoBodies,
    /// Migrations of managed memory are recorded from now on.
    Migrations,
    /// Launchers waited this many nanoseconds for a switch.
    Waited(u64),
    /// In a pause with the source detached, the program has made so many launches in about that time.
    Skipped { launches: u64, ns: u64 },
    /// The program's own profiler decides whether timing is on, or no longer does.
    Guest(bool),
    /// Recording was paused or resumed.
    Paused(bool),
    /// A stretch of work that is counted as one begins or ends. Nothing in it is timed.
    Counting(bool),
    /// Another tool does the timing, so none of its cost is ours.
    ByAnotherTool,
    /// A unit begins or ends.
    Unit(Unit),
}

/// The edge of a call in a gap whose kernels' launches the source adds to a checksum. One is open
/// at a time, and it covers its thread and that thread's helpers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    /// It is the thread's innermost range. A repeat gives no event for those launches. If it is a
    /// model's pass, it gives none for the modules or the transfers inside either.
    Begin { is_repeat: bool, is_pass: bool },
    /// One that was cut short has no checksum.
    End { launches: u64, transfers: u64, checksum: Option<u64> },
}

/// What NVTX was told about a range or a mark.
#[derive(Clone, Copy, Debug)]
pub struct Annotation<'a> {
    pub domain: DomainId,
    /// Not always UTF-8.
    pub name: &'a [u8],
    pub payload: Option<f64>,
    /// How many ranges of its name the program says that a start/end range is nested in.
    pub recursion: u16,
    /// A start/end range that covers launches only while it is [`Action::Running`].
    pub is_followed: bool,
}

impl<'a> Annotation<'a> {
    #[inline]
    pub fn new(domain: DomainId, name: &'a [u8], payload: Option<f64>) -> Self {
        Self {
            domain,
            name: if name.is_empty() { b"(unnamed)" } else { name },
            payload,
            recursion: 0,
            is_followed: false,
        }
    }
}

/// A change to a graph or an instance. The program names an instance's node by the node that it was
/// made from, and so do these, but for `NodeInstantiated` and `NodeUpdated`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum GraphChange {
    /// The graph was made, or capture into it began. Ranges opened from now on label its nodes.
    Began(GraphId),
    /// A source that learns a graph's id only from its first node began it under a `placeholder`.
    Identified {
        placeholder: GraphId,
        graph: GraphId,
    },
    /// `captured` is the launch call that this node stands for, which will run nothing.
    NodeAdded {
        node: NodeId,
        captured: Option<Correlation>,
    },
    NodeCloned {
        node: NodeId,
        original: NodeId,
    },
    NodeRemoved(NodeId),
    DependencyAdded {
        node: NodeId,
        on: NodeId,
    },
    DependencyRemoved {
        node: NodeId,
        on: NodeId,
    },
    /// `graph` is the node's child graph, or its next body.
    Nested {
        node: NodeId,
        graph: GraphId,
    },
    /// The graphs that are nested in that node may run any number of times in a graph launch.
    Conditional(NodeId),
    /// The node runs a kernel. `function` is as in a [`Launch`].
    KernelSet {
        node: NodeId,
        function: u64,
    },
    /// `node` is the id that the records of `original` will have, in the instance being made.
    NodeInstantiated {
        node: NodeId,
        original: NodeId,
    },
    /// It follows that instance's `NodeInstantiated`s.
    Instantiated {
        instance: GraphId,
        handle: InstanceHandle,
        source: GraphId,
    },
    /// The source must leave that instance's launches untimed, since it has kernels that launch
    /// kernels.
    Untimed(InstanceHandle),
    /// An instance's own node was updated from `source`. A source says this of some nodes, or none.
    NodeUpdated {
        node: NodeId,
        source: NodeId,
    },
    /// The instance, or its child graph in `holder`, was updated from `source`. It follows that
    /// update's `NodeUpdated`s. Unless it `is_certain`, the source has guessed the instance.
    Updated {
        handle: InstanceHandle,
        holder: Option<NodeId>,
        source: GraphId,
        is_certain: bool,
    },
    /// The thread's instantiation or update failed.
    Failed,
    KernelUpdated {
        handle: InstanceHandle,
        node: NodeId,
        function: u64,
    },
    Enabled {
        handle: InstanceHandle,
        node: NodeId,
        is_enabled: bool,
    },
    /// The thread has changed some node's parameters.
    Edited,
    /// The instance was made, changed or destroyed unseen, so nothing is known of it any more.
    Forgotten(InstanceHandle),
    Destroyed(GraphId),
}

/// A request to move managed memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Prefetch {
    /// These two are as in a [`Launch`].
    pub context: u32,
    pub stream: Option<u64>,
    /// These two are 0 if the source does not know them.
    pub address: u64,
    pub bytes: u64,
    pub is_to_host: Option<bool>,
}

/// A call that has just waited for all the work of a stream, or of its whole context.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// These two are as in a [`Launch`].
    pub context: u32,
    pub stream: Option<u64>,
    pub is_for_context: bool,
    pub duration_ns: u64,
}

/// The time of a call that launches nothing and may take long.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub on: HostCall,
    pub duration_ns: u64,
    /// Whether the call has just returned, or has just begun.
    pub is_over: bool,
}

/// What such a call does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostCall {
    Wait,
    Allocation,
    /// It may load or compile code, or instantiate a graph.
    Loading,
    /// It loads code that the program has just compiled or read, as Triton and CuPy do.
    LoadingCompiled,
    /// Python collects garbage, which holds up its other threads too.
    Collection,
}

impl HostCall {
    /// By the name of a function of the runtime or the driver, without its version.
    pub fn of(function: &str) -> Option<Self> {
        const LOADERS: [&str; 6] = [
            "ModuleGetFunction",
            "LibraryLoad",
            "LibraryGet",
            "KernelGetFunction",
            "FuncLoad",
            "GraphInstantiate",
        ];
        let name = function.strip_prefix("cuda").or(function.strip_prefix("cu"))?;
        match name {
            "StreamSynchronize" | "CtxSynchronize" | "DeviceSynchronize" | "EventSynchronize" => {
                Some(Self::Wait)
            }
            "Malloc" | "MallocHost" | "MallocPitch" | "HostAlloc" | "Free" | "FreeHost" => {
                Some(Self::Allocation)
            }
            "MemAlloc" | "MemAllocHost" | "MemAllocPitch" | "MemHostAlloc" => {
                Some(Self::Allocation)
            }
            "MemFree" | "MemFreeHost" | "HostRegister" | "MemHostRegister" => {
                Some(Self::Allocation)
            }
            "MemCreate" | "MemRelease" | "MemMap" | "MemUnmap" | "MemSetAccess" => {
                Some(Self::Allocation)
            }
            _ if name.starts_with("ModuleLoad") => Some(Self::LoadingCompiled),
            _ => LOADERS.iter().any(|it| name.starts_with(it)).then_some(Self::Loading),
        }
    }
}

/// What a kernel can do on the device that no record shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceCall {
    LaunchKernel,
    LaunchGraph,
    DisableNode,
}

impl DeviceCall {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::LaunchKernel, Self::LaunchGraph, Self::DisableNode];
}

/// A run of a graph that was launched from the device, from its first node's start to its last
/// one's end.
#[derive(Clone, Copy, Debug)]
pub struct DeviceGraph {
    pub graph: GraphId,
    /// The instance whose kernel launched it.
    pub launcher: GraphId,
    pub device: u32,
    pub time: Option<Interval>,
}

/// A move of some pages of managed memory.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    pub from: Memory,
    pub to: Memory,
    /// The GPU that the pages went to, or else the one that they left.
    pub device: u32,
    pub address: u64,
    pub bytes: u64,
    pub time: Interval,
    pub cause: MigrationCause,
}

/// Why pages were moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationCause {
    /// The program asked for it.
    Prefetch,
    /// The pages were used where they went, or the driver expected them to be.
    Fault,
    /// They made room for others.
    Eviction,
}

impl MigrationCause {
    /// By the number that both CUPTI and Nsight Systems give it.
    pub fn of_number(cause: u32) -> Self {
        match cause {
            1 => Self::Prefetch,
            4 => Self::Eviction,
            _ => Self::Fault,
        }
    }
}

/// A CUDA call that gives the GPU work.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub correlation: Correlation,
    pub kind: LaunchKind,
    pub context: u32,
    /// `None` for a stream that no other thread can use.
    pub stream: Option<u64>,
    /// Says which kernel, where no operation will or its name may be wrong. Otherwise it may be 0.
    pub function: u64,
    /// Only under a budget.
    pub shape: Shape,
}

/// A hash that is the same for launches that should take the same time. That of a kernel is of its
/// name and dimensions, and of those of the thread's kernel before it, since some kernels have one
/// grid for inputs of every size. That of a graph is of its instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape(pub u32);

impl Shape {
    pub const NONE: Self = Self(0);
}

/// What a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchKind {
    /// Exactly one kernel.
    Kernel,
    /// One kernel on each of several devices.
    Kernels,
    /// A graph launch, with any number of operations.
    Graph(InstanceHandle),
    /// Any number of copies or memsets.
    Transfer,
}

/// How deep one of a thread's stacks went while its events were dropped.
#[derive(Clone, Copy, Debug)]
pub struct StackAfterGap {
    pub domain: DomainId,
    /// The least depth reached in the gap. Ranges below it are still the ones from before.
    pub lowest: u32,
    pub depth: u32,
}
