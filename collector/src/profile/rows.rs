//! A profile: its rows, and what they say together.

use super::hardware::WholeRun;
use super::{Counts, IdleTimes, KernelSum, Label, Process, RangeId, RowKind, Totals, Tracing};
use crate::base::stats::{Merge, total};
use crate::base::time::Interval;
use std::collections::{BTreeMap, BTreeSet};

/// The totals of one process, or of several that have been merged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// Parents come before their children. After a merge the order is depth-first.
    pub rows: Vec<Row>,
    /// The kernel that each [`NameId`] stands for.
    pub names: Vec<String>,
    pub processes: Vec<Process>,
    /// Hardware readings.
    pub whole_run: WholeRun,
    /// The idle time outside every range. Nearly all runs have some, and it alone makes no row.
    pub idle_outside: IdleTimes,
}

/// One path and its totals.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub parent: Option<RangeId>,
    pub label: Label,
    pub totals: Totals,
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
        self.rolled_up(|row| row.totals.own())
    }

    fn rolled_up<T: Merge + Copy>(&self, own: impl Fn(&Row) -> T) -> Vec<T> {
        let mut sums: Vec<_> = self.rows.iter().map(own).collect();
        for (index, row) in self.rows.iter().enumerate().rev() {
            if let Some(parent) = row.parent {
                let child = sums[index];
                sums[parent.index()].merge(&child);
            }
        }
        sums
    }

    /// Each row's idle time, children included.
    pub fn inclusive_idle_ns(&self) -> Vec<u64> {
        self.rolled_up(|row| {
            let outside = self.idle_outside.values().filter(|_| row.label.kind == RowKind::NoRange);
            total(row.totals.idle.values().chain(outside).map(|sum| sum.ns))
        })
    }

    /// The row of what happened outside every range, if there is one.
    pub fn no_range(&self) -> Option<RangeId> {
        self.ids().find(|&id| self.row(id).label.kind == RowKind::NoRange)
    }

    /// False where no kernel was timed, and for what the first release stored.
    pub fn has_idle(&self) -> bool {
        let mut devices = self.processes.iter().flat_map(|process| &process.devices);
        devices.any(|device| device.totals.idle_ns.is_some())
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

    pub fn has_lines(&self) -> bool {
        self.rows.iter().any(|row| !row.totals.lines.is_empty())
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
        for process in &self.processes {
            counts.merge(&process.counts);
        }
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
