//! The reasons for which CUPTI must stay attached.

/// One of them. Each holds for the rest of the process, since timing is then turned off in a way
/// after which detaching could fault the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    AsAsked,
    NotWrapped,
    OldDriver,
    Version,
    WholeGraphs,
    ApiCalls,
    Counters,
    ManagedMemory,
    DeviceLaunches,
    EndlessSetup,
    TooOften,
    OtherProfiler,
    MissingRecords,
    Refused,
}

impl Obstacle {
    /// It follows "because".
    pub fn reason(self) -> &'static str {
        match self {
            Self::AsAsked => "of --no-detach",
            Self::NotWrapped => "kerntally is not preloaded, or some launches go round it",
            Self::OldDriver => "the driver is older than CUDA 12.5",
            Self::Version => "detaching is not known to be safe with CUPTI 13.6 or later",
            Self::WholeGraphs => "detaching faults the GPU with --graphs whole",
            Self::ApiCalls => "--api needs it",
            Self::Counters => "detaching is not safe after counters",
            Self::ManagedMemory => "the program uses managed memory",
            Self::DeviceLaunches => "the program has kernels that launch kernels",
            Self::EndlessSetup => "the program keeps changing graphs or loading modules",
            Self::TooOften => "it has had to be attached too often, and leaks memory each time",
            Self::OtherProfiler => "another profiler needs it",
            Self::MissingRecords => "some launches gave no record, as beside another profiler",
            Self::Refused => "it has refused to attach or to detach",
        }
    }
}
