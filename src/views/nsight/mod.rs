//! Seven summaries with the names and columns of `nsys stats`, for scripts that already read those.
//! `docs/nsight-systems.md` lists where they differ.

mod cuda;
mod nvtx;

pub use nvtx::PerThread;

use super::grid::{Grid, Line};
use super::options::{Figures, Format, Options, Report};
use super::page::{Page, Screen};
use super::{json, write_csv};
use crate::results::Results;
use kerntally_collector::base::stats::{Distribution, Merge, total};
use kerntally_collector::output::{Cell, Table};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The cells of one row.
type SummaryRow = Vec<Cell<'static>>;

/// One summary's heading and rows.
struct Summary {
    header: &'static str,
    /// The column that names a row.
    name: usize,
    rows: Vec<SummaryRow>,
}

impl Summary {
    /// The shape that four of them share: share of the total, total, count, statistics, then what
    /// `key_cells` makes of the key. The longest is first.
    fn of_times<K>(
        header: &'static str,
        groups: BTreeMap<K, Distribution>,
        key_cells: impl Fn(K) -> SummaryRow,
    ) -> Self {
        let all = total(groups.values().map(Distribution::sum)).max(1);
        let row = |(key, times): (K, Distribution)| {
            let share = 100.0 * times.sum() as f64 / all as f64;
            [
                vec![share.into(), times.sum().into(), times.count().into()],
                statistics(&times),
                key_cells(key),
            ]
            .concat()
        };
        let rows = largest_first(groups, Distribution::sum).map(row).collect();
        Self { header, name: header.matches(',').count(), rows }
    }
}

fn group<'a, K: Ord, V: Merge + Default + 'a>(
    entries: impl Iterator<Item = (K, &'a V)>,
) -> BTreeMap<K, V> {
    let mut groups: BTreeMap<K, V> = BTreeMap::new();
    for (key, value) in entries {
        groups.entry(key).or_default().merge(value);
    }
    groups
}

fn largest_first<K, V>(
    groups: BTreeMap<K, V>,
    size: impl Fn(&V) -> u64,
) -> impl Iterator<Item = (K, V)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, value)| std::cmp::Reverse(size(value)));
    groups.into_iter()
}

/// The mean of the two middle values.
fn median(values: &Distribution) -> Option<f64> {
    let [low, high] =
        [values.count().div_ceil(2), values.count() / 2 + 1].map(|rank| values.at_rank(rank));
    Some(f64::midpoint(low? as f64, high? as f64))
}

/// Mean, median, minimum, maximum, and a standard deviation that is 0 for one value.
fn statistics(values: &Distribution) -> SummaryRow {
    let stddev = values.stddev().unwrap_or(0.0);
    vec![
        values.mean().into(),
        median(values).into(),
        values.min().into(),
        values.max().into(),
        stddev.into(),
    ]
}

pub fn show(
    results: &Results,
    report: Report,
    per_thread: &PerThread,
    options: &Options,
    screen: Screen,
    mut out: impl Write,
) -> io::Result<()> {
    let profile = &results.profile;
    let Summary { header, name, rows } = match report {
        Report::NvtxSum => nvtx::ranges(profile),
        Report::NvtxKernSum => per_thread.summary(),
        Report::NvtxGpuProjSum => nvtx::projections(profile),
        Report::CudaGpuKernSum => cuda::kernels(profile),
        Report::CudaApiSum => cuda::api(profile),
        Report::CudaGpuMemTimeSum => cuda::transfer_times(profile),
        Report::CudaGpuMemSizeSum => cuda::transfer_sizes(profile),
    };
    // With equal figures, the selection keeps the summary's own order.
    let named =
        |row: SummaryRow| (Figures { name: row[name].plain().into(), ..Figures::default() }, row);
    let selection = options.select_by_name(rows.into_iter().map(named));
    let (shown, matched) = (selection.rows.len(), selection.matched);
    let table = Table::new(header, selection.rows.into_iter().map(|row| row.1));

    let page = match options.format {
        Format::Csv => return write_csv(results, table, &mut out).and_then(|()| out.flush()),
        Format::Json => return json::write(results, table, &mut out).and_then(|()| out.flush()),
        Format::Table | Format::Folded => Page::Terminal(screen),
        Format::Markdown => Page::Markdown,
    };
    // Scripts and people both want every column, so the table may be wider than the screen.
    let columns: Vec<_> = table.columns.iter().map(|&heading| (heading, 0)).collect();
    let lines = table
        .rows
        .map(|row| Line::new("", row.iter().map(|cell| cell.plain().into()).collect::<Vec<_>>()));
    page.grid(&mut out, &Grid::new("", &columns, lines).showing(shown, matched))?;
    page.last_line(&mut out, &results.verdict(), results.run.is_complete(profile))?;
    out.flush()
}
