//! Copies, CUDA calls, marks and gauges, each with the range that it happened in.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::base::stats::{Distribution, Payload};
use kerntally_collector::output::details::{self, DetailRow, Details};
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::{Marks, Transfers};

/// A view of one kind of detail, such as copies or marks.
pub struct View<V: 'static> {
    /// As `--by` calls it.
    name: &'static str,
    details: Details<V>,
    figures: fn(&V) -> Figures,
    columns: &'static [Column],
    cells: fn(&Figures, &V) -> Vec<String>,
}

pub const MEMORY: View<Transfers> = View {
    name: "memory",
    details: details::MEMORY,
    figures: |transfers| Figures::of("", &transfers.durations),
    columns: &[("count", 3), ("bytes", 1), ("GPU total", 0), ("rate", 2)],
    cells: |row, transfers| {
        let rate = details::bandwidth(transfers)
            .map_or(units::UNKNOWN.into(), |rate| units::bytes(rate) + "/s");
        vec![
            units::count(row.calls),
            units::bytes(transfers.bytes.sum()),
            units::time(row.gpu_ns),
            rate,
        ]
    },
};

pub const API: View<Distribution> = View {
    name: "api",
    details: details::API,
    figures: |durations| Figures { host_ns: Some(durations.sum()), ..Figures::of("", durations) },
    columns: &[
        ("calls", 1),
        ("host total", 0),
        ("host/call", 2),
        ("host p99/call", 3),
        ("host max/call", 4),
    ],
    cells: |row, durations| {
        let times = [row.host_ns, row.mean_ns, row.p99_ns, durations.max()].map(units::time);
        [units::count(row.calls)].into_iter().chain(times).collect()
    },
};

pub const MARKS: View<Marks> = View {
    name: "mark",
    details: details::MARKS,
    figures: |marks| Figures { calls: marks.count, ..Figures::default() },
    columns: VALUE_COLUMNS,
    cells: |row, marks| value_cells(row, &marks.payload),
};

pub const GAUGES: View<Payload> = View {
    name: "gauge",
    details: details::GAUGES,
    figures: |values| Figures { calls: values.count, ..Figures::default() },
    columns: VALUE_COLUMNS,
    cells: value_cells,
};

const VALUE_COLUMNS: &[Column] = &[("count", 0), ("min", 3), ("mean", 1), ("max", 2)];

fn value_cells(row: &Figures, values: &Payload) -> Vec<String> {
    let [_, values @ ..] = Cell::payload(values);
    let shown = values.map(|cell| match cell {
        Cell::Real(value) => units::real(value),
        _ => units::UNKNOWN.into(),
    });
    [units::count(row.calls)].into_iter().chain(shown).collect()
}

impl<V> View<V> {
    fn select<'a>(&self, context: &'a ViewInput) -> Selection<DetailRow<'a, V>> {
        let ViewInput { profile, options, .. } = context;
        let entries = self
            .details
            .entries(profile)
            .filter(|entry| options.is_within_depth(profile, entry.range));
        options.select_by_name(entries.map(|entry| {
            let name = format!("{} in {}", entry.name, context.paths.of(entry.range));
            (Figures { name, ..(self.figures)(entry.value) }, entry)
        }))
    }

    pub fn grid(&self, context: &ViewInput) -> Grid {
        let Selection { rows, matched } = self.select(context);
        let lines =
            rows.iter().map(|(row, entry)| Line::new(&row.name, (self.cells)(row, entry.value)));
        Grid::new(self.name, self.columns, lines).showing(rows.len(), matched)
    }

    pub fn table<'a>(&self, context: &'a ViewInput) -> Table<'a> {
        self.details
            .table_of(context.profile, self.select(context).rows.into_iter().map(|row| row.1))
    }
}
