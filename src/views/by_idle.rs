//! Idle time by cause, each with the range that it is charged to.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::base::stats::total;
use kerntally_collector::output::Table;
use kerntally_collector::output::idle::{self, IdleRow};

const COLUMNS: [Column; 4] = [("of idle", 1), ("idle total", 0), ("gaps", 2), ("device", 3)];

fn select<'a>(context: &'a ViewInput) -> Selection<IdleRow<'a>> {
    let ViewInput { profile, options, .. } = context;
    let is_shown = |row: &IdleRow| row.range.is_none_or(|id| options.is_within_depth(profile, id));
    options.select_by_name(idle::rows(profile).filter(is_shown).map(|row| {
        let line = row.key.line.as_ref().map(|line| format!(" ({})", line.location()));
        let (cause, path) = (row.key.cause.name(), row.path(context.paths));
        let figures = Figures {
            name: format!("{cause} in {path}{}", line.unwrap_or_default()),
            calls: row.sum.gaps,
            gpu_ns: row.sum.ns,
            self_ns: row.sum.ns,
            mean_ns: row.sum.ns.checked_div(row.sum.gaps),
            ..Figures::default()
        };
        (figures, row)
    }))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let all_ns = total(idle::rows(context.profile).map(|row| row.sum.ns));
    let line = |(figures, IdleRow { key, sum, .. }): &(Figures, IdleRow)| {
        let share = units::percent(sum.ns, all_ns);
        let cells = [share, units::time(sum.ns), units::count(sum.gaps), key.device.to_string()];
        Line::new(&figures.name, cells)
    };
    let mut grid = Grid::new("idle", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched);
    if context.has_estimates {
        let note = "This is only the idle time of the windows in which kernels were timed. ";
        grid.note = Some(format!("{note}{}", grid.note.unwrap_or_default()).trim_end().into());
    }
    grid
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    idle::table(context.profile, select(context).rows.into_iter().map(|row| row.1))
}
