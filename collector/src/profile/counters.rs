//! What a profile keeps of kernels' hardware counters.

use super::NameId;
use crate::base::stats::{Merge, Payload};
use crate::event::counters::CounterReading;
use serde::{Deserialize, Serialize};

/// What tells one row's counters apart.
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
    /// The sum of the launches' durations, and those of [`CounterReading::parts`].
    pub ns: f64,
    parts: [f64; 2],
}

impl Counter {
    pub fn of(reading: &CounterReading, ns: f64) -> Self {
        let CounterReading { value, parts, .. } = *reading;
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
