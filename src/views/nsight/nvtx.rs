//! The summaries of ranges, which go by name and not by path.

use super::{Summary, SummaryRow, group, largest_first, statistics};
use kerntally_collector::base::kernel_names::demangle;
use kerntally_collector::base::stats::{Distribution, Merge};
use kerntally_collector::output::Cell;
use kerntally_collector::profile::{self, Profile, Projection, RowKind, Style};
use std::collections::{BTreeMap, BTreeSet};

/// `domain:name`, and its style. `None` stands for no range.
type Range = Option<(String, Style)>;

fn range(row: &profile::Row) -> Range {
    let (label, style) = (&row.label, row.totals.calls.style);
    (label.kind != RowKind::NoRange).then(|| (format!("{}:{}", label.domain, label.name), style))
}

/// The name, then the style.
fn range_cells(range: &Range) -> SummaryRow {
    match range {
        Some((name, style)) => vec![name.clone().into(), format!("{style:?}").into()],
        None => vec![Cell::Empty; 2],
    }
}

pub fn ranges(profile: &Profile) -> Summary {
    const HEADER: &str = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Style,Range";
    let rows = profile.rows.iter().filter(|row| row.totals.calls.host.count() > 0);
    let groups = group(rows.map(|row| (range(row), &row.totals.calls.host)));
    Summary::of_times(HEADER, groups, |range| range_cells(&range).into_iter().rev().collect())
}

pub fn projections(profile: &Profile) -> Summary {
    const HEADER: &str = "Range,Style,Total Proj Time (ns),Total Range Time (ns),Range Instances,Proj Avg (ns),\
        Proj Med (ns),Proj Min (ns),Proj Max (ns),Proj StdDev (ns),Total GPU Ops,Avg GPU Ops,Avg Range Lvl,Avg Num Child";
    /// With the sums of its calls' depths and of their children.
    type Projected = (Projection, u64, u64);

    let mut groups: BTreeMap<Range, Projected> = BTreeMap::new();
    for id in profile.ids() {
        let row = profile.row(id);
        let (projection, calls) =
            (&row.totals.calls.projection, row.totals.calls.projection.span.count());
        let own = groups.entry(range(row)).or_default();
        own.0.merge(projection);
        own.1.merge(&calls.saturating_mul(profile.depth(id) as u64));
        if let Some(parent) = row.parent {
            groups.entry(range(profile.row(parent))).or_default().2.merge(&calls);
        }
    }
    groups.retain(|_, group| group.0.span.count() > 0);

    let row = |(range, (projection, depths, children)): (Range, Projected)| {
        let span = &projection.span;
        let per_call = [projection.operations, depths, children]
            .map(|sum| (sum as f64 / span.count() as f64).into());
        let sums = vec![span.sum().into(), projection.host_ns.into(), span.count().into()];
        [
            range_cells(&range),
            sums,
            statistics(span),
            vec![projection.operations.into()],
            per_call.into(),
        ]
        .concat()
    };
    Summary {
        header: HEADER,
        name: 0,
        rows: largest_first(groups, |group| group.0.span.sum()).map(row).collect(),
    }
}

/// The calls that ran a kernel, and its durations.
type KernelInCalls = (u64, Distribution);

/// Kernels by range name, process and thread. A merge drops threads, so each profile is added
/// first.
#[derive(Default)]
pub struct PerThread {
    /// By range, pid and thread, then by kernel.
    groups: BTreeMap<(Range, u32, u32), BTreeMap<String, KernelInCalls>>,
}

impl PerThread {
    pub fn add(&mut self, profile: &Profile) {
        let names: Vec<_> = profile.names.iter().map(|name| demangle(name)).collect();
        let pid = profile.processes.first().map_or(0, |process| process.pid);
        let mut update =
            |range: &Range, thread, name: &String, change: &dyn Fn(&mut KernelInCalls)| {
                let kernels = self.groups.entry((range.clone(), pid, thread)).or_default();
                change(kernels.entry(name.clone()).or_default());
            };
        for id in profile.ids() {
            let row = profile.row(id);
            for (key, calls) in &row.totals.calls_with_kernel {
                update(&range(row), key.thread, &names[key.name.index()], &|entry| {
                    entry.0.merge(calls)
                });
            }
            // A kernel counts once in a name, however often the name encloses it.
            let enclosing: BTreeSet<_> =
                profile.ancestry(id).map(|id| range(profile.row(id))).collect();
            for (key, times) in row.totals.raw_kernels() {
                for range in &enclosing {
                    update(range, key.thread, &names[key.name.index()], &|entry| {
                        entry.1.merge(times)
                    });
                }
            }
        }
    }

    pub(super) fn summary(&self) -> Summary {
        const HEADER: &str = "NVTX Range,Style,PID,TID,NVTX Inst,Kern Inst,Total Time (ns),Avg (ns),Med (ns),Min (ns),\
            Max (ns),StdDev (ns),Kernel Name";
        let mut rows = Vec::new();
        for ((range, pid, thread), kernels) in &self.groups {
            let kernels = largest_first(kernels.clone(), |entry| entry.1.sum());
            rows.extend(kernels.filter(|(_, entry)| entry.1.count() > 0).map(
                |(name, (calls, times))| {
                    let thread = Some(*thread).filter(|&thread| thread != 0);
                    let sums = vec![
                        (*pid).into(),
                        thread.into(),
                        calls.into(),
                        times.count().into(),
                        times.sum().into(),
                    ];
                    [range_cells(range), sums, statistics(&times), vec![name.into()]].concat()
                },
            ));
        }
        Summary { header: HEADER, name: 0, rows }
    }
}
