//! One row for each process.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::base::stats::total;
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::{Process, Tracing};

const HEADER: &str = "host,pid,rank,command,wall_ns,launches,kernels,gpu_ns,busy_ns,untimed,dropped,complete,attempt,estimated";
const COLUMNS: [Column; 6] =
    [("GPU %", 0), ("kernels", 2), ("GPU total", 0), ("busy", 4), ("wall", 3), ("complete", 1)];

fn busy_ns(process: &Process) -> u64 {
    total(process.devices.iter().map(|device| device.totals.busy_ns))
}

/// `value`, unless this process's kernels could not be timed.
fn known(process: &Process, value: u64) -> Option<u64> {
    (process.tracing != Tracing::Unavailable).then_some(value)
}

fn select<'a>(context: &'a ViewInput) -> Selection<&'a Process> {
    context.options.select_by_name(context.profile.processes.iter().map(|process| {
        let rank = process.rank.map(|rank| format!("rank {rank} ")).unwrap_or_default();
        let attempt =
            process.attempt.filter(|&n| n > 1).map(|n| format!("attempt {n} ")).unwrap_or_default();
        let gpu_ns = total(process.devices.iter().map(|device| device.totals.gpu_ns));
        let figures = Figures {
            name: format!(
                "{attempt}{rank}{}:{} {}",
                process.host,
                process.pid,
                process.command.join(" ")
            ),
            calls: process.counts.all_kernels(),
            gpu_ns,
            self_ns: gpu_ns,
            host_ns: Some(process.end.since(process.start)),
            ..Figures::default()
        };
        (figures, process)
    }))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, process): &(Figures, &Process)| {
        let cells = [
            known(process, row.gpu_ns).map_or(units::UNKNOWN.into(), |ns| context.share(ns)),
            units::count(known(process, row.calls)),
            context.rough_time(known(process, row.gpu_ns)),
            context.rough_time(known(process, busy_ns(process))),
            units::time(row.host_ns),
            if process.is_complete() { "yes" } else { "NO" }.into(),
        ];
        Line::new(&row.name, cells)
    };
    Grid::new("process", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |(row, process): (Figures, &'a Process)| {
        let counts = &process.counts;
        let mut cells: Vec<Cell> = vec![
            process.host.as_str().into(),
            process.pid.into(),
            process.rank.into(),
            process.command.join(" ").into(),
            row.host_ns.into(),
        ];
        let gpu = [counts.launches, row.calls, row.gpu_ns, busy_ns(process), counts.untimed];
        cells.extend(gpu.map(|value| known(process, value).into()));
        cells.extend([
            counts.dropped.into(),
            Cell::Boolean(process.is_complete()),
            process.attempt.into(),
            Cell::Boolean(counts.unsampled > 0),
        ]);
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
