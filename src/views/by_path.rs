//! The tree of ranges, each with its top kernels.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Sort};
use super::units::{self, MARGIN};
use super::{ViewInput, by_kernel};
use kerntally_collector::output::{Table, ranges};
use kerntally_collector::profile::{Calls, KernelSum, RangeId};
use std::collections::HashMap;

pub const COLUMNS: [Column; 8] = [
    ("GPU %", 0),
    ("calls", 1),
    ("GPU total", 0),
    (MARGIN, 1),
    (SELF, 4),
    ("GPU/call", 3),
    ("GPU p99/call", 5),
    ("host total", 2),
];
pub const SELF: &str = "self total";
const IDLE: &str = "idle total";

/// A row under [`COLUMNS`], with the two more that a tree has.
fn widened<T>(row: [T; 8], [idle, host_p99]: [T; 2]) -> Vec<T> {
    let mut row = Vec::from(row);
    row.insert(row.len() - 1, idle);
    row.push(host_p99);
    row
}

pub fn tree_cells(context: &ViewInput, row: &Figures, calls: &Calls, idle_ns: u64) -> Vec<String> {
    let idle = context.profile.has_idle().then(|| context.rough_time(idle_ns));
    let host_p99 = units::roughly(units::time(calls.host.percentile(99)), row.is_host_estimate);
    widened(cells(context, row), [idle.unwrap_or_default(), host_p99])
}

pub fn tree_grid(lines: Vec<Line>) -> Grid {
    let columns = widened(COLUMNS, [(IDLE, 2), ("host p99/call", 6)]);
    Grid::new("range", &columns, lines).without_empty(MARGIN).without_empty(IDLE)
}

/// No screen is too narrow for the column that the rows are sorted by.
pub fn keeping_sorted(mut grid: Grid, sort: Option<Sort>) -> Grid {
    let heading = match sort {
        Some(Sort::Own) => SELF,
        Some(Sort::Calls) => "calls",
        Some(Sort::Mean) => "GPU/call",
        Some(Sort::P99) => "GPU p99/call",
        Some(Sort::Host) => "host total",
        _ => return grid,
    };
    for column in grid.columns.iter_mut().filter(|column| column.0 == heading) {
        column.1 = 0;
    }
    grid
}

/// The branch in front of a row, and what stands below that for the rows inside it.
pub fn branch(is_top: bool, is_last: bool) -> [&'static str; 2] {
    match (is_top, is_last) {
        (true, _) => ["", ""],
        (false, true) => ["└─ ", "   "],
        (false, false) => ["├─ ", "│  "],
    }
}

pub fn figures(name: impl Into<String>, calls: &Calls, all: KernelSum, own: KernelSum) -> Figures {
    let (host_ns, is_host_estimate) = (calls.host.known_sum(), calls.estimated_host_ns > 0);
    Figures {
        calls: calls.count,
        host_ns,
        is_host_estimate,
        ..Figures::of(name, &calls.gpu).with_sums(all, own)
    }
}

/// The cells under [`COLUMNS`].
pub fn cells(context: &ViewInput, row: &Figures) -> [String; 8] {
    let total = |sum| context.gpu(sum).map_or(units::UNKNOWN.into(), units::kernel_time);
    let [all, own] = &row.sums;
    let gpu_time =
        |ns: Option<u64>| units::roughly(units::time(context.gpu(ns).flatten()), all.is_estimate());
    [
        context.share_of(all),
        units::count(Some(row.calls).filter(|&calls| calls > 0)),
        total(all),
        units::margin(all),
        total(own),
        gpu_time(row.mean_ns),
        gpu_time(row.p99_ns),
        units::roughly(units::time(row.host_ns), row.is_host_estimate),
    ]
}

/// The rows to show, with the parents that they need.
struct ShownRows {
    children: HashMap<Option<RangeId>, Vec<(Figures, RangeId)>>,
    idle_ns: Vec<u64>,
    shown: usize,
    matched: usize,
}

impl ShownRows {
    fn select(context: &ViewInput, default_order: Sort) -> Self {
        let ViewInput { profile, options, .. } = context;
        let inclusive = profile.inclusive();
        let figures_of = |id: RangeId| {
            let row = profile.row(id);
            (
                figures(
                    row.label.qualified(),
                    &row.totals.calls,
                    inclusive[id.index()],
                    row.totals.own(),
                ),
                id,
            )
        };
        let is_wanted = |&id: &RangeId| {
            options.is_within_depth(profile, id)
                && (!options.has_filter() || options.matches(&context.paths.of(id)))
        };
        let selection = options.select(profile.ids().filter(is_wanted).map(figures_of));

        let mut is_shown = vec![false; profile.rows.len()];
        for id in selection.rows.iter().flat_map(|row| profile.ancestry(row.1)) {
            is_shown[id.index()] = true;
        }
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for id in profile.ids().filter(|id| is_shown[id.index()]) {
            children.entry(profile.row(id).parent).or_default().push(figures_of(id));
        }
        let order = options.sort.unwrap_or(default_order);
        for rows in children.values_mut() {
            rows.sort_by(|a, b| order.compare(&a.0, &b.0));
        }
        let idle_ns = profile.inclusive_idle_ns();
        Self { children, idle_ns, shown: selection.rows.len(), matched: selection.matched }
    }

    fn under(&self, parent: Option<RangeId>) -> &[(Figures, RangeId)] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    fn list(&self, parent: Option<RangeId>, ids: &mut Vec<RangeId>) {
        for &(_, id) in self.under(parent) {
            ids.push(id);
            self.list(Some(id), ids);
        }
    }

    fn draw(
        &self,
        context: &ViewInput,
        parent: Option<RangeId>,
        trunk: &str,
        lines: &mut Vec<Line>,
    ) {
        let rows = self.under(parent);
        for (index, (figures, id)) in rows.iter().enumerate() {
            let [branch, below] = branch(parent.is_none(), index + 1 == rows.len());
            let calls = &context.profile.row(*id).totals.calls;
            let cells = tree_cells(context, figures, calls, self.idle_ns[id.index()]);
            lines.push(Line {
                prefix: format!("{trunk}{branch}"),
                ..Line::new(&figures.name, cells)
            });
            let trunk = format!("{trunk}{below}");
            let kernels = by_kernel::of_ranges(context, [*id]);
            let shown = &kernels[..kernels.len().min(context.options.kernels())];
            lines.extend(kernel_lines(context, shown, &trunk, !self.under(Some(*id)).is_empty()));
            self.draw(context, Some(*id), &trunk, lines);
        }
    }
}

/// For under a range, which `has_children` if rows follow that are inside it.
pub fn kernel_lines(
    context: &ViewInput,
    kernels: &[by_kernel::Kernel],
    trunk: &str,
    has_children: bool,
) -> Vec<Line> {
    let line = |kernel| {
        let mut cells = cells(context, &by_kernel::figures(kernel));
        // A kernel has no self time and no host time.
        (cells[4], cells[7]) = Default::default();
        let cells = widened(cells, Default::default());
        let prefix = format!("{trunk}{} · ", if has_children { '│' } else { ' ' });
        Line { prefix, is_detail: true, ..Line::new(by_kernel::label(kernel), cells) }
    };
    kernels.iter().map(line).collect()
}

pub fn grid(context: &ViewInput) -> Grid {
    let (tree, mut lines) = (ShownRows::select(context, Sort::Gpu), Vec::new());
    tree.draw(context, None, "", &mut lines);
    keeping_sorted(tree_grid(lines), context.options.sort).showing(tree.shown, tree.matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let mut ids = Vec::new();
    ShownRows::select(context, Sort::Order).list(None, &mut ids);
    ranges::table(context.profile, ids.into_iter())
}
