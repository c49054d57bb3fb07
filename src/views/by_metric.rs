//! The counters of each kernel that was replayed, in the range that launched it.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::metrics::nearest;
use kerntally_collector::output::Table;
use kerntally_collector::output::metrics::{self, Kernel};
use kerntally_collector::profile::{Process, Profile};
use std::collections::BTreeSet;

const COLUMNS: [Column; 5] = [("launches", 1), ("mean", 0), ("min", 2), ("max", 2), ("unit", 0)];

fn select<'a>(context: &'a ViewInput) -> Selection<Kernel<'a>> {
    let ViewInput { profile, options, names, .. } = context;
    let kernels = metrics::kernels(profile, names);
    let has_devices = kernels.iter().any(|kernel| kernel.device != kernels[0].device);
    let kept = kernels.into_iter().filter(|kernel| options.is_within_depth(profile, kernel.range));
    options.select_by_name(kept.map(|kernel| {
        let device = if has_devices { format!(" on GPU {}", kernel.device) } else { String::new() };
        let (calls, ns) = (kernel.launches(), kernel.ns() as u64);
        let figures = Figures {
            name: format!("{} in {}{device}", kernel.name.short, context.paths.of(kernel.range)),
            calls,
            gpu_ns: ns,
            self_ns: ns,
            mean_ns: ns.checked_div(calls),
            ..Figures::default()
        };
        (figures, kernel)
    }))
}

pub fn grid(context: &ViewInput) -> Grid {
    let (Selection { rows, matched }, mut lines) = (select(context), Vec::new());
    for (figures, kernel) in &rows {
        let mut cells = vec![String::new(); COLUMNS.len()];
        cells[0] = units::count(figures.calls);
        lines.push(Line::new(&figures.name, cells));
        for (&(metric, unit), counter) in &kernel.metrics {
            let [values @ .., _] = metrics::figures(metric, counter);
            let values = values.map(|value| value.map_or(units::UNKNOWN.into(), units::reading));
            let cells =
                Vec::from_iter([String::new()].into_iter().chain(values).chain([unit.into()]));
            lines.push(Line { prefix: "  ".into(), ..Line::new(metric, cells) });
        }
    }
    Grid::new("metric", &COLUMNS, lines).showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    metrics::table(context.profile, select(context).rows.into_iter().map(|row| row.1).collect())
}

/// Why there are no counters, where no process could have said so.
pub fn warning(profile: &Profile) -> Option<String> {
    let range = profile.processes.iter().find_map(Process::metrics_range)?;
    let counts = profile.counts();
    let is_final =
        profile.processes.iter().all(|process| process.finished && process.part.is_none());
    if counts.replayed + counts.uncounted > 0 || !is_final || !profile.gpu_is_known() {
        return None;
    } else if counts.metrics_calls > 0 {
        return Some(format!(
            "the calls of {range:?} that were to get counters launched no kernel"
        ));
    }
    let names: BTreeSet<_> = profile.rows.iter().map(|row| row.label.qualified()).collect();
    let near = nearest(range, names.iter().map(AsRef::as_ref));
    let hint = near.first().map(|name| format!("; the nearest is {name:?}")).unwrap_or_default();
    Some(format!("no call of {range:?} was recorded, so there are no counters{hint}"))
}
