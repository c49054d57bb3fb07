//! Running totals per path: what a process saves, and what merging gives.

pub mod file;
mod kernel_sum;
mod merge;
mod parts;
pub mod path_texts;
mod process;
mod slowest;
mod totals;

pub use kernel_sum::KernelSum;
pub use merge::Merger;
pub use parts::Parts;
pub use path_texts::PathTexts;
pub use process::{
    Counts, Cupti, Device, DeviceTotals, NsysReport, Process, Tracing, UntimedLaunch,
};
pub use slowest::{ProcessKey, SlowCall, Slowest};
pub use totals::{CallKey, Calls, KernelKey, Marks, Payload, Projection, Style, Totals, Transfers};

use crate::event::Interval;
use crate::hardware::WholeRun;
use crate::patterns::Patterns;
use crate::stats::{Merge, total};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// The name of whatever did not fit under a limit.
pub const OTHER: &str = "(other)";
/// Stands where a kernel's name would, for a replay that was timed as one.
pub const WHOLE_GRAPH: &str = "(whole graph)";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Parents come before their children. After a merge the order is depth-first.
    pub rows: Vec<Row>,
    /// The kernel that each [`NameId`] stands for.
    pub names: Vec<String>,
    pub processes: Vec<Process>,
    /// Hardware readings.
    pub whole_run: WholeRun,
}

/// An index into [`Profile::rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RangeId(pub u32);

/// An index into [`Profile::names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NameId(pub u32);

impl RangeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub parent: Option<RangeId>,
    pub label: Label,
    pub totals: Totals,
}

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label {
    pub kind: RowKind,
    /// Empty for the default domain.
    pub domain: String,
    pub name: String,
}

/// Keeps the rows that kerntally makes apart from a range that happens to have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RowKind {
    Range,
    /// Stands for all its siblings whose names have it as a pattern.
    Folded,
    /// Paths beyond the limit.
    Other,
    /// Ranges or launches whose events were dropped.
    Lost,
    /// Work outside every range.
    NoRange,
}

impl RowKind {
    /// The name of a row that is not a range of the program.
    pub(crate) fn fixed_name(self) -> &'static str {
        match self {
            Self::Range | Self::Folded => "",
            Self::Other => OTHER,
            Self::Lost => "(lost)",
            Self::NoRange => "(no range)",
        }
    }
}

impl Label {
    /// That of the row for paths beyond a limit.
    pub fn other() -> Self {
        Self { kind: RowKind::Other, domain: String::new(), name: OTHER.into() }
    }

    /// The rows that this one joins if they are among its siblings, the widest first.
    pub fn folds(&self) -> impl DoubleEndedIterator<Item = Self> {
        let Patterns { narrow, wide } = Patterns::of(&self.name);
        let is_joinable = |pattern: &String| match self.kind {
            RowKind::Range => true,
            RowKind::Folded => *pattern != self.name,
            _ => false,
        };
        let fold = |name| Self { kind: RowKind::Folded, domain: self.domain.clone(), name };
        [wide, narrow].into_iter().filter(is_joinable).map(fold)
    }

    /// Its name, after its domain if it has one.
    pub fn qualified(&self) -> Cow<'_, str> {
        if self.domain.is_empty() {
            self.name.as_str().into()
        } else {
            format!("{}:{}", self.domain, self.name).into()
        }
    }
}

impl Profile {
    pub fn ids(&self) -> impl Iterator<Item = RangeId> + use<> {
        (0..self.rows.len() as u32).map(RangeId)
    }

    pub fn row(&self, id: RangeId) -> &Row {
        &self.rows[id.index()]
    }

    /// The row itself, then its parent, and so on.
    pub fn ancestry(&self, id: RangeId) -> impl Iterator<Item = RangeId> {
        std::iter::successors(Some(id), |&id| self.row(id).parent)
    }

    pub fn depth(&self, id: RangeId) -> usize {
        self.ancestry(id).count() - 1
    }

    /// Each row's kernels, children included.
    pub fn inclusive(&self) -> Vec<KernelSum> {
        let mut sums: Vec<_> = self.rows.iter().map(|row| row.totals.own()).collect();
        for (index, row) in self.rows.iter().enumerate().rev() {
            if let Some(parent) = row.parent {
                let child = sums[index];
                sums[parent.index()].merge(&child);
            }
        }
        sums
    }

    pub fn gpu_ns(&self) -> u64 {
        total(self.rows.iter().map(|row| row.totals.own().gpu_ns))
    }

    /// Whether a budget left kernels untimed, so that some figures are estimates.
    pub fn has_estimates(&self) -> bool {
        self.processes.iter().any(|process| process.counts.unsampled > 0)
    }

    pub fn has_hardware(&self) -> bool {
        self.processes.iter().any(|process| process.hardware.is_some())
    }

    /// Whether counters were asked for.
    pub fn has_metrics(&self) -> bool {
        self.processes.iter().any(|process| process.metrics_range().is_some())
    }

    pub fn has_gauges(&self) -> bool {
        self.processes.iter().any(|process| process.has_gauges)
    }

    /// False when the program used CUDA and no process could be traced: GPU figures are then
    /// unknown, not 0.
    pub fn gpu_is_known(&self) -> bool {
        let any = |state| self.processes.iter().any(|process| process.tracing == state);
        any(Tracing::On) || !any(Tracing::Unavailable)
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.processes.iter().for_each(|process| counts.merge(&process.counts));
        counts
    }

    /// A line for each attempt of a job in which some rank left no profile.
    pub fn missing_ranks(&self) -> Vec<String> {
        const MAX_NAMED: usize = 32;
        let mut attempts: BTreeMap<Option<u32>, (u32, BTreeSet<u32>)> = BTreeMap::new();
        for process in &self.processes {
            if let (Some(rank), Some(ranks)) = (process.rank, process.ranks) {
                let (expected, present) = attempts.entry(process.attempt).or_default();
                *expected = ranks.max(*expected);
                present.insert(rank);
            }
        }
        let lines = attempts.iter().filter_map(|(attempt, (expected, present))| {
            let missing = (0..*expected).filter(|rank| !present.contains(rank));
            let named: Vec<_> = missing.take(MAX_NAMED).map(|rank| rank.to_string()).collect();
            let count = *expected as usize - present.range(..expected).count();
            let more = if count > named.len() { ", …" } else { "" };
            let attempt = attempt
                .filter(|_| attempts.len() > 1)
                .map(|n| format!(" in attempt {n}"))
                .unwrap_or_default();
            (count > 0).then(|| {
                format!(
                    "no profile from {count} of {expected} ranks{attempt} ({}{more})",
                    named.join(", ")
                )
            })
        });
        lines.collect()
    }

    /// The time during which any of the processes ran.
    pub fn wall_ns(&self) -> u64 {
        Interval::union_length(
            self.processes.iter().map(|p| Interval { start: p.start.0, end: p.end.0 }),
        )
    }
}
