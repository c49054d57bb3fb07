//! The one seam between a source of measurements and attribution.
//!
//! A source gives [`Event::Host`] events in time order, and an operation only after its launch.
//! Operations may come in any order and arbitrarily late.

use serde::{Deserialize, Serialize};

/// A moment on the host, in nanoseconds since the Unix epoch. It never runs backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nanos(pub u64);

impl Nanos {
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A thread. Unlike the system's thread ids, these are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub u32);

/// An NVTX domain. The default domain is 0 and needs no [`Event::Domain`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DomainId(pub u16);

/// What ties a start/end range's end to its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StartId(pub u64);

/// What ties an operation to the call that launched it. It wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Correlation(pub u32);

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
    /// Every launch begun before `before` has had all the operations that it will ever have, and
    /// no later operation starts before `gpu_floor` on the GPU's clock.
    Settled {
        before: Nanos,
        gpu_floor: u64,
    },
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
    Mark(Annotation<'a>),
    /// A launch call began.
    Launch(Launch),
    /// That launch call failed, so no operation will come.
    LaunchFailed(Correlation),
    /// That launch call was captured into a graph, so no operation will come.
    Captured(Correlation),
    /// Some of this thread's events were dropped. Stacks that they did not touch are not listed.
    Gap(&'a [StackAfterGap]),
    /// The thread got a name, from the system or through NVTX. `os_id` says which thread, since
    /// one thread can name another.
    Named {
        os_id: u32,
        name: &'a [u8],
    },
    /// The thread's first event.
    Began {
        os_id: u32,
    },
    Exited,
}

/// What NVTX was told about a range or a mark.
#[derive(Clone, Copy, Debug)]
pub struct Annotation<'a> {
    pub domain: DomainId,
    /// Not always UTF-8.
    pub name: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub correlation: Correlation,
    pub kind: LaunchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchKind {
    /// Exactly one kernel.
    Kernel,
    /// One kernel on each of several devices.
    Kernels,
    /// A replay, with any number of operations.
    Graph,
}

#[derive(Clone, Copy, Debug)]
pub struct StackAfterGap {
    pub domain: DomainId,
    /// The least depth reached in the gap. Ranges below it are still the ones from before.
    pub lowest: u32,
    pub depth: u32,
}

/// Something that ran on a device.
#[derive(Clone, Copy, Debug)]
pub struct Operation<'a> {
    pub correlation: Correlation,
    pub device: u32,
    /// `None` when the source has no time that it trusts.
    pub time: Option<Interval>,
    pub work: Work<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// The name is mangled where the compiler mangled it.
    Kernel { name: &'a str },
}

/// On the GPU's clock, which attribution never compares with the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// How much time `intervals` cover between them.
    pub fn union_length(intervals: impl IntoIterator<Item = Self>) -> u64 {
        let mut intervals: Vec<_> = intervals.into_iter().collect();
        intervals.sort_unstable();
        let mut reached = 0;
        crate::stats::total(intervals.into_iter().map(|Self { start, end }| {
            let fresh = end.saturating_sub(start.max(reached));
            reached = reached.max(end);
            fresh
        }))
    }

    /// The smallest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}
