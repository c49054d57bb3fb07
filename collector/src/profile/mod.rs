//! Running totals per path: what a process saves, and what merging gives.

mod counters;
mod diagnosis;
mod estimate;
pub mod hardware;
mod idle;
mod kernel_sum;
mod labels;
mod lines;
mod merge;
mod overhead;
mod parts;
pub mod path_texts;
mod process;
mod rows;
mod slowest;
mod steps;
mod totals;

pub use counters::{Counter, CounterKey};
pub use diagnosis::{Diagnosis, FAR_SLOWER, Limit, MIN_SIBLINGS};
pub use estimate::{Estimate, Sampled, Stratum, TimingWindow};
pub use idle::{Cause, IdleKey, IdleSum, IdleTimes};
pub use kernel_sum::KernelSum;
pub use labels::{Label, NameId, OTHER, RangeId, RowKind, WHOLE_GRAPH};
pub use lines::{Line, LineSum, Lines};
pub use merge::Merger;
pub use overhead::Overhead;
pub use parts::SnapshotParts;
pub use path_texts::PathTexts;
pub use process::{
    Counts, Cupti, Device, DeviceTotals, NsysReport, Process, Tracing, UntimedLaunch,
};
pub use rows::{Profile, Row};
pub use slowest::{ProcessKey, SlowCall, Slowest};
pub use steps::{Finding, MIN_FINDING_SHARE, SlowStep, Steps};
pub use totals::{CallKey, Calls, KernelKey, Marks, Projection, Style, Totals, Transfers};
