//! What a source reports of a kernel's hardware counters.

use super::Correlation;
use serde::Serialize;

/// Whether a launch is to get counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterDecision {
    pub is_wanted: bool,
    /// Without this, no launch is wanted until another range opens.
    pub is_call_open: bool,
    /// None will be wanted again.
    pub is_done: bool,
}

/// What became of a launch that was wanted. It comes before the launch call's end.
#[derive(Clone, Debug)]
pub struct Counted {
    pub correlation: Correlation,
    /// Mangled. A graph's launch has [`crate::profile::WHOLE_GRAPH`].
    pub kernel: String,
    pub outcome: CounterOutcome,
    /// Timing was off for it, so no operation will come.
    pub is_replayed: bool,
    /// How long the launching thread was kept.
    pub held_ns: u64,
}

/// What came of reading a launch's counters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CounterOutcome {
    Read(Measurement),
    /// The values come in another call of a benchmark's function.
    Pass,
    Skipped(String),
    /// The launch failed, or was captured.
    NotRun,
}

/// The counters of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Measurement {
    pub device: u32,
    /// The duration in its pass.
    pub ns: f64,
    pub readings: Vec<CounterReading>,
}

/// One metric's value for one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CounterReading {
    pub metric: String,
    pub unit: String,
    pub value: f64,
    /// Over several kernels, a rate or a share is the sum of the first over that of the second.
    pub parts: [f64; 2],
}
