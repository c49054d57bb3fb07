//! The change of one range or kernel.

use super::noise::{self, Change, Mean};
use super::side::TimedWork;
use super::{Both, Rules};
use kerntally_collector::base::stats::total;
use serde::Serialize;

/// How a row has changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiffStatus {
    /// Slower by more than the threshold, in a major row.
    Failed,
    Slower,
    Faster,
    WithinNoise,
    TooFewSamples,
    New,
    Vanished,
}

impl DiffStatus {
    pub(super) fn of(change: Change, is_too_large: bool) -> Self {
        match change.interval {
            None => Self::TooFewSamples,
            Some([low, _]) if low > 0.0 && is_too_large => Self::Failed,
            Some([low, _]) if low > 0.0 => Self::Slower,
            Some([_, high]) if high < 0.0 => Self::Faster,
            Some(_) => Self::WithinNoise,
        }
    }
}

/// What a row's means are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Step,
    Call,
    /// Only a kernel has this.
    Launch,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Call => "call",
            Self::Launch => "launch",
        }
    }
}

/// One kernel of a range and of its children, for each of the range's [`Unit`].
#[derive(Default, Serialize)]
pub struct SlowerKernel {
    pub kernel: String,
    pub launches_per_call: Both<f64>,
    pub ns_per_call: Both<f64>,
}

/// One range or kernel on both sides.
pub struct DiffRow {
    pub unit: Unit,
    pub name: String,
    pub counts: Both<u64>,
    /// In nanoseconds.
    pub means: Both<Option<f64>>,
    /// Of each side's GPU time.
    pub shares: Both<f64>,
    pub change: Option<Change>,
    pub is_estimate: bool,
    pub is_major: bool,
    pub status: DiffStatus,
    /// It only repeats the range around it, with which it came or went, or whose time it has.
    pub is_implied: bool,
    /// Only of a range that failed.
    pub causes: Vec<SlowerKernel>,
}

impl DiffRow {
    pub(super) fn repeats(&self, outer: &Self) -> bool {
        const WRAPPED_SHARE: f64 = 0.999;
        let is_wrapped = self.counts == outer.counts
            && [0, 1].iter().all(|&it| self.shares[it] >= WRAPPED_SHARE * outer.shares[it]);
        self.status == outer.status
            && (is_wrapped || matches!(self.status, DiffStatus::New | DiffStatus::Vanished))
    }

    pub(super) fn new(name: String, works: Both<Vec<&TimedWork>>, shares: Both<f64>) -> Self {
        let has_kernels = works.each_ref().map(|it| it.iter().any(|work| work.sum.kernels > 0));
        let counts = works.each_ref().map(|it| total(it.iter().map(|work| work.count)));
        let is_per_step = works.iter().flatten().all(|work| work.calls_per_step.is_some());
        Self {
            unit: if is_per_step { Unit::Step } else { Unit::Launch },
            name,
            counts,
            means: [None; 2],
            shares,
            change: None,
            is_estimate: works.iter().flatten().any(|work| work.sum.is_estimate()),
            is_major: false,
            is_implied: false,
            status: match has_kernels {
                [_, false] => DiffStatus::Vanished,
                [false, _] if counts[0] == 0 => DiffStatus::New,
                _ => DiffStatus::TooFewSamples,
            },
            causes: Vec::new(),
        }
    }

    pub(super) fn judged(mut self, runs: Both<Vec<Mean>>, rules: &Rules) -> Self {
        self.means = runs.each_ref().map(|runs| noise::mean(runs));
        self.is_major = self.share() >= rules.min_share;
        if self.status == DiffStatus::TooFewSamples {
            self.change = Change::between(&runs[0], &runs[1]);
        }
        if let Some(change) = self.change {
            let is_too_large = rules.threshold.is_some_and(|most| change.share > most);
            self.status = DiffStatus::of(change, self.is_major && is_too_large);
        }
        self
    }

    pub(super) fn of_ranges(self) -> Self {
        Self { unit: if self.unit == Unit::Step { Unit::Step } else { Unit::Call }, ..self }
    }

    pub fn is_range(&self) -> bool {
        self.unit != Unit::Launch
    }

    /// Keeps the change, and takes back the judgement.
    pub(super) fn drop_interval(&mut self) {
        if let Some(change) = &mut self.change {
            (change.interval, self.status) = (None, DiffStatus::TooFewSamples);
        }
    }

    /// The most that it may be slower by without having failed.
    pub(super) fn hidden(&self) -> f64 {
        match self.change.and_then(|change| change.interval) {
            Some(_) if self.status == DiffStatus::Failed => 0.0,
            Some([_, high]) => high,
            None => f64::INFINITY,
        }
    }

    pub fn share(&self) -> f64 {
        self.shares[0].max(self.shares[1])
    }

    pub fn has_interval(&self) -> bool {
        self.change.is_some_and(|change| change.interval.is_some())
    }

    /// About how much of the GPU time came or went with it.
    pub(super) fn weight(&self) -> f64 {
        let ratio = self.change.map_or(0.0, |change| 1.0 + change.share);
        if ratio > 1.0 {
            self.shares[1] * (1.0 - 1.0 / ratio)
        } else {
            self.share() * (1.0 - ratio)
        }
    }
}
