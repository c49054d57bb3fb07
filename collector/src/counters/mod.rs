//! Hardware counters of kernels: what a source reports, and what a profile keeps.

mod catalog;
mod roofline;
mod selection;

pub use catalog::{Catalog, nearest, unit, usual_suffix};
pub use roofline::DESCRIBED as ROOFLINE;
pub use selection::Selection;

use crate::event::Correlation;
use crate::profile::{NameId, Payload};
use crate::stats::Merge;
use serde::{Deserialize, Serialize};

/// Whether a launch is to get counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Answer {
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
    pub outcome: Outcome,
    /// Timing was off for it, so no operation will come.
    pub is_replayed: bool,
    /// How long the launching thread was kept.
    pub held_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Read(Measurement),
    /// The values come in another call of a benchmark's function.
    Pass,
    Skipped(String),
    /// The launch failed, or was captured.
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Measurement {
    pub device: u32,
    /// The duration in its pass.
    pub ns: f64,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reading {
    pub metric: String,
    pub unit: String,
    pub value: f64,
    /// Over several kernels, a rate or a share is the sum of the first over that of the second.
    pub parts: [f64; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CounterKey {
    pub name: NameId,
    pub device: u32,
    pub metric: String,
    pub unit: String,
}

/// One metric over the launches of one kernel. A value that is not finite is not in `values`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub values: Payload,
    /// The sum of the launches' durations, and those of [`Reading::parts`].
    pub ns: f64,
    parts: [f64; 2],
}

impl Counter {
    pub fn of(reading: &Reading, ns: f64) -> Self {
        let Reading { value, parts, .. } = *reading;
        let mut values = Payload::default();
        values.add(Some(value));
        Self {
            values,
            ns: if ns.is_finite() { ns } else { 0.0 },
            parts: if parts.iter().all(|part| part.is_finite()) { parts } else { [0.0; 2] },
        }
    }

    pub fn mean(&self, metric: &str) -> Option<f64> {
        let mean = match self.total(metric) {
            Some(total) => total / self.values.count as f64,
            None => self.parts[0] / self.parts[1],
        };
        (self.values.count > 0 && mean.is_finite()).then_some(mean)
    }

    /// `None` for a share or a rate.
    pub fn total(&self, metric: &str) -> Option<f64> {
        let adds_up = [".sum", ".avg", ".min", ".max"].iter().any(|it| metric.ends_with(it));
        (adds_up && self.values.count > 0).then_some(self.values.sum)
    }
}

impl Merge for Counter {
    fn merge(&mut self, other: &Self) {
        self.values.merge(&other.values);
        self.ns += other.ns;
        self.parts = [0, 1].map(|index| self.parts[index] + other.parts[index]);
    }
}
