//! What profiling cost a process.

use serde::{Deserialize, Serialize};

/// A process's estimated loss of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overhead {
    pub total_ns: u64,
    /// The part that comes from timing kernels, and from switching that on and off.
    pub timing_ns: u64,
    /// The part of that which comes from graph nodes.
    pub graph_ns: u64,
    pub budget: Option<f64>,
    /// The part that comes from `--annotate torch`.
    pub annotation_ns: u64,
    /// The time in which the program used the GPU. The first release did not keep it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use_ns: Option<u64>,
    /// Whether most of `timing_ns` was measured, and not taken from the model.
    pub is_measured: bool,
    /// The longest that a launch has waited for a switch.
    pub longest_stall_ns: u64,
}
