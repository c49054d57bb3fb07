//! What profiling cost a process.

use serde::{Deserialize, Serialize};

/// A process's estimated loss of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overhead {
    pub total_ns: u64,
    /// The part that comes from timing kernels, which a budget is for.
    pub timing_ns: u64,
    /// The part of that which comes from graph nodes.
    pub graph_ns: u64,
    pub budget: Option<f64>,
    /// The part that comes from `--annotate torch`.
    pub annotation_ns: u64,
}
