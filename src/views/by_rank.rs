//! Each range's minimum, median and maximum over the ranks of a job.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::summary;
use super::{ViewInput, units};
use crate::results::Over;
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::RangeId;

const HEADER: &str = "id,path,ranks,compute_min_ns,compute_median_ns,compute_max_ns,slowest_rank,\
    communication_min_ns,communication_median_ns,communication_max_ns,estimated";
const COLUMNS: [Column; 7] = [
    ("compute min", 3),
    ("median", 0),
    ("max", 0),
    ("slowest", 1),
    ("comm min", 4),
    ("median", 2),
    ("max", 4),
];

fn select(context: &ViewInput) -> Selection<(RangeId, [Over; 2])> {
    let ViewInput { profile, options, spread, .. } = context;
    options.select_by_name(
        profile.ids().filter(|&id| options.is_within_depth(profile, id)).filter_map(|id| {
            let over = |kind: usize| spread.over(|times| times[id.index()][kind]);
            let both = [over(0)?, over(1)?];
            let gpu_ns = both[0].figures[2].max(both[1].figures[2]);
            Some((
                Figures {
                    name: context.paths.of(id),
                    gpu_ns,
                    self_ns: gpu_ns,
                    ..Figures::default()
                },
                (id, both),
            ))
        }),
    )
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, (_, [compute, communication])): &(Figures, (_, [Over; 2]))| {
        let slowest = if compute.figures[2] > 0 {
            format!("rank {}", compute.slowest)
        } else {
            units::UNKNOWN.into()
        };
        let cells = [
            &compute.figures.map(|ns| context.rough_time(ns))[..],
            &[slowest],
            &communication.figures.map(|ns| context.rough_time(ns)),
        ];
        Line::new(&row.name, cells.concat())
    };
    let mut grid = Grid::new("range", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched);
    let notes: Vec<_> = [summary::straggler(context.spread, context.profile), grid.note]
        .into_iter()
        .flatten()
        .collect();
    grid.note = Some(notes.join(" "));
    grid
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |(row, (id, [compute, communication])): (Figures, (RangeId, [Over; 2]))| {
        let mut cells: Vec<Cell> =
            vec![id.0.into(), row.name.into(), (context.spread.ranks() as u64).into()];
        cells.extend(compute.figures.map(Cell::from));
        cells.push((compute.figures[2] > 0).then_some(compute.slowest).into());
        cells.extend(communication.figures.map(Cell::from));
        cells.push(Cell::Boolean(context.has_estimates));
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
