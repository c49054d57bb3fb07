//! Lines of Python, each with its kernels in all ranges.

use super::grid::{Column, Grid, Line as GridLine};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::base::stats::Merge;
use kerntally_collector::output::{Table, lines};
use kerntally_collector::profile::{KernelSum, Line, Lines};
use std::collections::BTreeMap;

const HEADER: &str =
    "file,line,function,kernels,gpu_ns,library_file,library_line,library_function,estimated";
const COLUMNS: [Column; 3] = [("GPU %", 0), ("kernels", 1), ("GPU total", 0)];

fn both(lines: &Lines) -> impl Iterator<Item = &Line> {
    [&lines.user, &lines.library].into_iter().flatten().map(|line| &**line)
}

/// As in `train.py:12 step > linear.py:134 Linear.forward`.
fn label(lines: &Lines) -> String {
    let short =
        |line: &Line| format!("{} {}", line.location(), line.function).trim_end().to_owned();
    Vec::from_iter(both(lines).map(short)).join(" > ")
}

fn select<'a>(context: &'a ViewInput) -> Selection<&'a Lines> {
    let ViewInput { profile, options, .. } = context;
    let mut sums = BTreeMap::<_, KernelSum>::new();
    for id in profile.ids() {
        let is_in_match = options.has_filter() && options.matches(&context.paths.of(id));
        for (lines, sum) in profile.row(id).totals.each_line() {
            if is_in_match
                || options.matches(&label(lines))
                || both(lines).any(|it| options.matches(&it.file))
            {
                sums.entry(lines).or_default().merge(&sum);
            }
        }
    }
    options.select(sums.into_iter().map(|(lines, sum)| {
        let figures = Figures { name: label(lines), calls: sum.kernels, ..Figures::default() };
        let mean_ns = sum.gpu_ns.checked_div(sum.kernels);
        (Figures { mean_ns, ..figures.with_sums(sum, sum) }, lines)
    }))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, _): &(Figures, _)| {
        let sum = &row.sums[0];
        let kernels = units::roughly(units::count(sum.kernels), sum.is_estimate());
        GridLine::new(&row.name, vec![context.share_of(sum), kernels, units::kernel_time(sum)])
    };
    Grid::new("line", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let rows = select(context).rows.into_iter();
    Table::new(HEADER, rows.map(|(row, lines)| lines::cells(lines, &row.sums[0]).collect()))
}
