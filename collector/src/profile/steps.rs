//! A process's repeating unit of work, and what its time went to. It is stored as JSON.

use super::Cause;
use crate::base::time::Nanos;
use serde::{Deserialize, Serialize};

/// A finding is at least this share of a step.
pub const MIN_FINDING_SHARE: f64 = 0.03;

/// The figures are of the `timed` steps: those after the warm-up in which all work was timed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    /// Of the range whose end ends a step.
    pub name: String,
    pub device: u32,
    /// Which of those in the timeline they are.
    pub series: u64,
    pub count: u64,
    pub warmup: u64,
    pub timed: u64,
    pub wall_mean_ns: u64,
    pub wall_stddev_ns: u64,
    pub wall_p50_ns: u64,
    pub wall_p99_ns: u64,
    pub gpu_mean_ns: u64,
    /// The time with a kernel running.
    pub busy_mean_ns: u64,
    pub idle_mean_ns: u64,
    /// The time in which it waited for the host, pageable copies included, and for our timing.
    pub host_mean_ns: u64,
    pub profiler_mean_ns: u64,
    /// The time in which the device communicated and did not compute.
    pub communication_mean_ns: u64,
    /// Largest first.
    pub findings: Vec<Finding>,
    /// Slowest first.
    pub slowest: Vec<SlowStep>,
}

/// One thing to fix, and the most that fixing it could win.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    /// `None` if no one range holds most of it.
    pub path: Option<String>,
    /// It adds up the host's work in several ranges, none of which has enough to be a finding.
    #[serde(default)]
    pub scattered: bool,
    /// As in `train.py:12`.
    pub location: Option<String>,
    /// The line of the library that `location` called. One such call may run the whole loop.
    pub library_location: Option<String>,
    pub ns_per_step: u64,
    pub share: f64,
}

/// One step, and what its time went to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowStep {
    /// Counted from 1, with the warm-up.
    pub number: u64,
    pub end_unix_ns: Nanos,
    pub wall_ns: u64,
    pub gpu_ns: u64,
    pub idle_ns: u64,
    pub findings: Vec<Finding>,
}

impl Steps {
    /// A step without the time that communication takes, most of which is a wait for other ranks.
    pub fn own_ns(&self) -> u64 {
        self.wall_mean_ns.saturating_sub(self.communication_mean_ns)
    }
}
