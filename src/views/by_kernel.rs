//! Kernels added up over all ranges and devices.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{Context, units};
use kerntally_collector::output::kernels::{self, Group};
use kerntally_collector::output::{Cell, Table};

const HEADER: &str = "kernel,full_name,count,gpu_ns,mean_ns,stddev_ns,min_ns,p50_ns,p99_ns,max_ns";
const COLUMNS: [Column; 6] =
    [("GPU", 0), ("count", 1), ("total", 0), ("mean", 2), ("p99", 3), ("max", 4)];

fn select<'a>(context: &'a Context) -> Selection<Group<'a, ()>> {
    let rows = context.profile.rows.iter().map(|row| &row.totals);
    let groups = kernels::group(rows, &context.names, |_| ()).into_iter();
    let matches = |text: &str| context.options.matches(text);
    let groups = groups.filter(|group| matches(&group.name.short) || matches(&group.name.full));
    context
        .options
        .select(groups.map(|group| (Figures::of(&group.name.short, &group.durations), group)))
}

pub fn grid(context: &Context) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, group): &(Figures, Group<()>)| {
        let times =
            [Some(row.gpu_ns), row.mean_ns, row.p99_ns, group.durations.max()].map(units::time);
        Line::new(
            &row.name,
            [&[context.share(row.gpu_ns), units::count(row.calls)], &times[..]].concat(),
        )
    };
    Grid::new("kernel", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a Context) -> Table<'a> {
    let cells = |(row, group): (Figures, Group<'a, ()>)| {
        let mut cells: Vec<Cell> = vec![
            row.name.into(),
            group.name.full.as_str().into(),
            row.calls.into(),
            row.gpu_ns.into(),
        ];
        cells.extend(Cell::statistics(&group.durations));
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
