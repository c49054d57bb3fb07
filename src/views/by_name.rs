//! Ranges added up by name, wherever they appear.

use super::grid::{Grid, Line};
use super::options::Selection;
use super::{ViewInput, by_path};
use kerntally_collector::base::stats::Merge;
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::{Calls, KernelSum, Label};
use std::collections::HashMap;

const HEADER: &str = "name,domain,calls,host_ns,kernels,gpu_ns,self_kernels,self_gpu_ns,gpu_mean_ns,\
    gpu_stddev_ns,gpu_min_ns,gpu_p50_ns,gpu_p99_ns,gpu_max_ns,\
    estimated,timed_kernels,unknown_kernels,gpu_low_ns,gpu_high_ns,overlap_ns";

/// The totals of all paths that end in one name.
struct Named<'a> {
    label: &'a Label,
    calls: Calls,
    all: KernelSum,
    own: KernelSum,
}

fn select<'a>(context: &'a ViewInput) -> Selection<Named<'a>> {
    let ViewInput { profile, options, .. } = context;
    let inclusive = profile.inclusive();
    let (mut rows, mut places) = (Vec::new(), HashMap::new());
    for id in profile.ids().filter(|&id| options.is_within_depth(profile, id)) {
        let (label, totals) = (&profile.row(id).label, &profile.row(id).totals);
        let place = *places.entry(label).or_insert_with(|| {
            rows.push(Named {
                label,
                calls: Calls::default(),
                all: KernelSum::default(),
                own: KernelSum::default(),
            });
            rows.len() - 1
        });
        let named = &mut rows[place];
        named.calls.merge(&totals.calls);
        named.own.merge(&totals.own());
        // A range inside one of its own name is already part of that one.
        if profile.ancestry(id).skip(1).all(|outer| profile.row(outer).label != *label) {
            named.all.merge(&inclusive[id.index()]);
        }
    }
    let with_figures = |row: Named<'a>| {
        (by_path::figures(row.label.qualified(), &row.calls, row.all, row.own), row)
    };
    options.select_by_name(rows.into_iter().map(with_figures))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let lines =
        rows.iter().map(|(figures, _)| Line::new(&figures.name, by_path::cells(context, figures)));
    by_path::keeping_sorted(Grid::new("range", &by_path::COLUMNS, lines), context.options.sort)
        .without_empty(super::units::MARGIN)
        .showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |(_, row): (_, Named<'a>)| {
        let mut cells: Vec<Cell> = vec![
            row.label.name.as_str().into(),
            row.label.domain.as_str().into(),
            row.calls.count.into(),
            row.calls.host.known_sum().into(),
        ];
        let sums = [row.all, row.own]
            .into_iter()
            .flat_map(|sum| [sum.kernels.into(), sum.known_ns().into()]);
        let gpu = sums.chain(Cell::statistics(&row.calls.gpu)).chain(Cell::estimate(&row.all));
        let gpu = gpu.chain([row.all.overlap_ns.into()]);
        cells.extend(gpu.map(|cell| context.gpu(cell).unwrap_or(Cell::Empty)));
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
