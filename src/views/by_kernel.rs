//! Kernels added up over all ranges and devices.

use super::ViewInput;
use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::units::{self, MARGIN};
use kerntally_collector::event::LaunchConfig;
use kerntally_collector::output::kernels::{self, Group};
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::RangeId;

const HEADER: &str = "kernel,full_name,count,gpu_ns,mean_ns,stddev_ns,min_ns,p50_ns,p99_ns,max_ns,\
    grid,block,shared_bytes,registers,\
    estimated,timed_kernels,unknown_kernels,gpu_low_ns,gpu_high_ns,overlap_ns";
const COLUMNS: [Column; 7] = [
    ("GPU %", 0),
    ("launches", 1),
    ("GPU total", 0),
    (MARGIN, 1),
    ("GPU/launch", 2),
    ("GPU p99/launch", 3),
    ("GPU max/launch", 4),
];

/// What keeps a kernel's launches apart, besides its name.
type Config = Option<LaunchConfig>;
pub type Kernel<'a> = Group<'a, Config>;

/// The short name, with the launch configuration where rows are split by it.
pub fn label(group: &Kernel) -> String {
    let Some(config) = group.key else { return group.name.short.clone() };
    let [grid, block] = [config.grid, config.block].map(kernels::shape);
    format!(
        "{} [{grid}, {block}, {} B, {} regs]",
        group.name.short, config.shared_bytes, config.registers
    )
}

pub fn figures(group: &Kernel) -> Figures {
    let figures = Figures::of(label(group), &group.durations).with_sums(group.sum, group.sum);
    Figures { calls: group.sum.kernels, ..figures }
}

/// Those directly in these ranges, longest first.
pub fn of_ranges<'a>(
    context: &ViewInput<'a>,
    ids: impl IntoIterator<Item = RangeId>,
) -> Vec<Kernel<'a>> {
    let totals = ids.into_iter().map(|id| &context.profile.row(id).totals);
    kernels::group(totals, context.names, |kernel| kernel.config)
}

fn select<'a>(context: &'a ViewInput) -> Selection<Kernel<'a>> {
    let groups = of_ranges(context, context.profile.ids()).into_iter();
    let matches = |text: &str| context.options.matches(text);
    let groups = groups.filter(|group| matches(&group.name.short) || matches(&group.name.full));
    context.options.select(groups.map(|group| (figures(&group), group)))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, group): &(Figures, Kernel)| {
        let sum = &group.sum;
        let totals = [
            context.share_of(sum),
            units::count(row.calls),
            units::kernel_time(sum),
            units::margin(sum),
        ];
        let times = [row.mean_ns, row.p99_ns, group.durations.max()]
            .map(|ns| units::roughly(units::time(ns), sum.is_estimate()));
        Line::new(&row.name, [&totals[..], &times].concat())
    };
    Grid::new("kernel", &COLUMNS, rows.iter().map(line))
        .without_empty(MARGIN)
        .showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |(row, group): (Figures, Kernel<'a>)| {
        let mut cells: Vec<Cell> = vec![
            group.name.short.as_str().into(),
            group.name.full.as_str().into(),
            row.calls.into(),
            group.sum.known_ns().into(),
        ];
        cells.extend(Cell::statistics(&group.durations));
        cells.extend(kernels::config_cells(group.key));
        cells.extend(Cell::estimate(&group.sum));
        cells.push(group.sum.overlap_ns.into());
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
