//! Readings added up over time. They are integers, so they merge exactly in any order.

use super::Board;
use super::presence::Presence;
use crate::base::stats::Merge;
use crate::base::time::Interval;
use crate::event::hardware::{HardwareMetric, Uuid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a row's readings are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sensor {
    /// Always over the time that the range was open.
    Host,
    Gpu(Uuid, Basis),
}

/// Which time a range's readings are from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Basis {
    /// While its own kernels ran. Those of its children are in their rows.
    Kernels,
    /// While it was open.
    Host,
}

/// One sensor's readings over one row's time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The samples that fell in the range or its children, and the time that those stand for.
    pub samples: u64,
    pub samples_ns: u64,
    pub processes: u64,
    pub ns: u64,
    pub when: Option<Presence>,
    pub means: BTreeMap<HardwareMetric, TimeMean>,
}

/// One metric's mean over time, and its peak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeMean {
    /// Of each value times the nanoseconds that it held.
    pub sum: u128,
    pub ns: u64,
    pub peak: u64,
}

impl Usage {
    /// Adds `ns` from somewhere `within` that interval.
    pub fn add(&mut self, within: Interval, ns: u64, values: &[(HardwareMetric, u64)]) {
        self.add_time(ns, Some(Presence::of(within)));
        for &(metric, value) in values {
            let mean = TimeMean { sum: u128::from(value) * u128::from(ns), ns, peak: value };
            self.means.entry(metric).or_default().merge(&mean);
        }
    }

    fn add_time(&mut self, ns: u64, when: Option<Presence>) {
        self.ns.merge(&ns);
        self.when = self.when.into_iter().chain(when).reduce(Presence::join);
    }

    /// All but the samples, which a parent counts for itself.
    pub fn add_child(&mut self, child: &Self) {
        self.add_time(child.ns, child.when);
        for (metric, mean) in &child.means {
            self.means.entry(*metric).or_default().merge(mean);
        }
    }

    /// These two are in the unit of the metric's column.
    pub fn mean(&self, metric: HardwareMetric) -> Option<f64> {
        let mean = self.means.get(&metric).filter(|mean| mean.ns > 0)?;
        Some(metric.scaled(mean.sum as f64 / mean.ns as f64))
    }

    pub fn peak(&self, metric: HardwareMetric) -> Option<f64> {
        self.means.get(&metric).map(|mean| metric.scaled(mean.peak as f64))
    }

    pub fn joules(&self) -> Option<f64> {
        self.means
            .get(&HardwareMetric::Power)
            .map(|power| HardwareMetric::Power.scaled(power.sum as f64) / 1e9)
    }
}

impl Merge for Usage {
    fn merge(&mut self, other: &Self) {
        self.samples.merge(&other.samples);
        self.samples_ns.merge(&other.samples_ns);
        self.processes.merge(&other.processes);
        self.add_child(other);
    }
}

impl Merge for TimeMean {
    fn merge(&mut self, other: &Self) {
        self.sum = self.sum.saturating_add(other.sum);
        self.ns.merge(&other.ns);
        self.peak = self.peak.max(other.peak);
    }
}

/// All the recorded time, in ranges or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WholeRun {
    pub usage: BTreeMap<Sensor, Usage>,
    pub boards: BTreeMap<Uuid, Board>,
}

impl Merge for WholeRun {
    fn merge(&mut self, other: &Self) {
        for (sensor, usage) in &other.usage {
            self.usage.entry(*sensor).or_default().merge(usage);
        }
        for (uuid, board) in &other.boards {
            self.boards.entry(*uuid).or_default().merge(board);
        }
    }
}
