//! A comparison of two sets of runs.

use super::grid::{Column, Grid, Line};
use super::page::Page;
use super::{Screen, json, step_change, units};
use crate::diff::gate::{GateOutcome, Verdict};
use crate::diff::{Comparison, DiffRow, DiffStatus, SlowerKernel, StepChange, Unit};
use crate::errors::say;
use clap::ValueEnum;
use kerntally_collector::base::text::counted;
use kerntally_collector::output::{Cell, Table};
use serde_json::json;
use std::io::{self, Write};

const HEADER: &str = "kind,name,status,major,old_count,new_count,old_mean_ns,new_mean_ns,\
    change,change_low,change_high,old_share,new_share,estimated,causes,per";
const COLUMNS: [Column; 7] = [
    ("GPU %", 3),
    ("count", 5),
    ("old GPU", 2),
    ("new GPU", 2),
    ("change", 0),
    ("95% interval", 4),
    ("", 0),
];
const DEFAULT_TOP: usize = 15;
const MAX_EXPLAINED: usize = 5;

/// How a comparison is written.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
    /// One page that needs no network
    Html,
}

/// What a comparison says to people, in its order.
pub struct Sections<'a> {
    pub heading: Vec<String>,
    pub steps: Vec<String>,
    /// Each with the rows that its lines are of.
    pub tables: Vec<(Grid, Vec<&'a DiffRow>)>,
    pub notes: Vec<String>,
    pub last_line: String,
    pub is_good: bool,
}

impl<'a> Sections<'a> {
    pub fn of(comparison: &'a Comparison, verdict: &Verdict, top: usize) -> Self {
        let headings = [
            (Unit::Step, "range, per step"),
            (Unit::Call, "range, per call"),
            (Unit::Launch, "kernel, per launch"),
        ];
        let table = |(unit, heading)| {
            let rows = comparison.rows().filter(|row| row.unit == unit && !row.is_implied);
            let rows = Vec::from_iter(rows);
            (!rows.is_empty()).then(|| (grid(heading, &rows, top), rows))
        };
        let steps = comparison.steps.as_ref().map(|it| step_change::lines(it, &judgement(it)));
        Self {
            heading: heading(comparison),
            steps: steps.unwrap_or_default(),
            tables: headings.into_iter().filter_map(table).collect(),
            notes: [failures(comparison), remarks(verdict)].concat(),
            last_line: last_line(comparison, verdict),
            is_good: matches!(verdict.outcome, GateOutcome::Passed | GateOutcome::Compared),
        }
    }
}

impl Format {
    /// How many rows of a table it shows, given `--top`.
    pub fn top(self, asked: Option<usize>) -> usize {
        let default = if matches!(self, Self::Table | Self::Markdown) { DEFAULT_TOP } else { 0 };
        Some(asked.unwrap_or(default)).filter(|&it| it > 0).unwrap_or(usize::MAX)
    }
}

/// In any format but HTML.
pub fn show(
    comparison: &Comparison,
    verdict: &Verdict,
    format: Format,
    top: usize,
    screen: Screen,
    mut out: impl Write,
) -> io::Result<()> {
    let page = match format {
        Format::Markdown => Page::Markdown,
        Format::Csv => {
            table(comparison, top).write_csv(&mut out)?;
            remarks(verdict).iter().chain([&last_line(comparison, verdict)]).for_each(say);
            return out.flush();
        }
        Format::Json => return write_json(comparison, verdict, top, out),
        _ => Page::Terminal(screen),
    };
    let sections = Sections::of(comparison, verdict, top);
    page.lines(&mut out, &sections.steps)?;
    page.lines(&mut out, &sections.heading)?;
    sections.tables.iter().try_for_each(|(grid, _)| page.grid(&mut out, grid))?;
    page.lines(&mut out, &sections.notes)?;
    page.last_line(&mut out, &sections.last_line, sections.is_good)?;
    out.flush()
}

fn heading(comparison: &Comparison) -> Vec<String> {
    let sides = ["Old", "New"].into_iter().zip(comparison.inputs);
    let line = |(side, inputs): (_, &Vec<crate::diff::Input>)| {
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        format!("{side}: {}", names.join(", "))
    };
    let is_single = comparison.inputs.iter().all(|inputs| inputs.len() == 1);
    let note = "With one run a side, the intervals leave out the noise from run to run.";
    sides.map(line).chain(is_single.then(|| note.into())).collect()
}

fn time(ns: Option<f64>) -> String {
    units::time(ns.map(|ns| ns.round() as u64))
}

fn word(status: DiffStatus) -> &'static str {
    match status {
        DiffStatus::Failed => "failed",
        DiffStatus::Slower => "slower",
        DiffStatus::Faster => "faster",
        DiffStatus::WithinNoise => "within noise",
        DiffStatus::TooFewSamples => "too few samples",
        DiffStatus::New => "new",
        DiffStatus::Vanished => "vanished",
    }
}

fn judgement(steps: &StepChange) -> String {
    let interval =
        steps.change.interval.map(|ends| format!(" ({})", ends.map(units::change).join(" to ")));
    format!(
        "{}{}, {}",
        units::change(steps.change.share),
        interval.unwrap_or_default(),
        word(steps.status)
    )
}

fn grid(heading: &'static str, rows: &[&DiffRow], top: usize) -> Grid {
    let line = |row: &&DiffRow| {
        let [old, new] = row.means.map(|mean| units::roughly(time(mean), row.is_estimate));
        let [before, after] = row.counts.map(units::count);
        let interval =
            row.change.and_then(|change| change.interval).map(|ends| ends.map(units::change));
        let cells = [
            format!("{:.1}%", 100.0 * row.share()),
            if before == after { after } else { format!("{before} → {after}") },
            old,
            new,
            row.change.map_or(units::UNKNOWN.into(), |change| units::change(change.share)),
            interval.map_or(units::UNKNOWN.into(), |ends| ends.join(" to ")),
            if row.status == DiffStatus::Failed { "FAILED" } else { word(row.status) }.into(),
        ];
        Line::new(&row.name, cells)
    };
    let note = format!("Showing the {top} largest changes of {}; `--top 0` shows all.", rows.len());
    let grid = Grid::new(heading, &COLUMNS, rows.iter().take(top).map(line));
    Grid { note: (rows.len() > top).then_some(note), ..grid }
}

fn explained(cause: &SlowerKernel, unit: &str) -> String {
    let [before, after] = cause.launches_per_call;
    let [old, new] = [0, 1].map(|side| cause.ns_per_call[side] / cause.launches_per_call[side]);
    let [from, to] = [before, after].map(|it| units::real((it * 100.0).round() / 100.0));
    let mut reasons = Vec::new();
    if before == 0.0 {
        reasons.push(format!("new, {to} a {unit}"));
    } else if from != to {
        reasons.push(format!("launches a {unit} {from} → {to}"));
    }
    if before > 0.0 && (reasons.is_empty() || (new / old - 1.0).abs() >= 0.01) {
        reasons.push(format!("{} → {} a launch", time(Some(old)), time(Some(new))));
    }
    format!("{} adds {} ({})", cause.kernel, time(Some(cause.added_ns())), reasons.join(", "))
}

fn causes(row: &DiffRow) -> String {
    row.causes.iter().map(|cause| explained(cause, row.unit.name())).collect::<Vec<_>>().join("; ")
}

fn failures(comparison: &Comparison) -> Vec<String> {
    let line = |row: &DiffRow| {
        let change = row.change.map(|change| units::change(change.share)).unwrap_or_default();
        match row.is_range() {
            true => {
                format!("Range {} is {change} a {}: {}.", row.name, row.unit.name(), causes(row))
            }
            false => format!("Kernel {} is {change} a launch.", row.name),
        }
    };
    let first = [&comparison.ranges, &comparison.kernels].map(|it| it.iter().take(MAX_EXPLAINED));
    first.into_iter().flatten().filter(|row| row.status == DiffStatus::Failed).map(line).collect()
}

fn remarks(verdict: &Verdict) -> Vec<String> {
    let warnings = verdict.warnings.iter().map(|text| format!("Warning: {text}."));
    warnings.chain(verdict.refusals.iter().map(|text| format!("Refused: {text}."))).collect()
}

fn last_line(comparison: &Comparison, verdict: &Verdict) -> String {
    let count = |test: &dyn Fn(&DiffRow) -> bool| {
        let [ranges, kernels] = [&comparison.ranges, &comparison.kernels]
            .map(|rows| rows.iter().filter(|row| test(row)).count() as u64);
        format!("{} and {}", counted(ranges, "range"), counted(kernels, "kernel"))
    };
    let most = units::real(100.0 * comparison.rules.threshold.unwrap_or(0.0));
    let judged = count(&|row| row.is_major && row.has_interval());
    let steps = comparison.deciding_steps().map(|it| units::share(it.change.share.abs()));
    match (verdict.outcome, steps) {
        (GateOutcome::Passed, Some(percent)) => format!("PASSED: a step got {percent} faster."),
        (GateOutcome::Failed, Some(percent)) => format!("FAILED: a step got {percent} slower."),
        (GateOutcome::Compared, _) => format!(
            "Beyond the noise, {} got slower, and {} faster.",
            count(&|row| row.status == DiffStatus::Slower),
            count(&|row| row.status == DiffStatus::Faster)
        ),
        (GateOutcome::Passed, _) => {
            format!("PASSED: of {judged}, none is over {most}% slower beyond the noise.")
        }
        (GateOutcome::Failed, _) => {
            format!(
                "FAILED: {} got over {most}% slower.",
                count(&|it| it.status == DiffStatus::Failed)
            )
        }
        (GateOutcome::Refused, _) => {
            "REFUSED: these runs cannot show that nothing got slower.".into()
        }
    }
}

fn table<'a>(comparison: &'a Comparison, top: usize) -> Table<'a> {
    let cells = |row: &'a DiffRow| {
        let share = |it: Option<f64>| it.filter(|it| it.is_finite()).map(|it| Cell::Decimal(it, 6));
        let interval = row.change.and_then(|change| change.interval);
        let kind = if row.is_range() { "range" } else { "kernel" };
        let mut cells: Vec<Cell> = vec![kind.into(), row.name.as_str().into()];
        cells.extend([word(row.status).replace(' ', "_").into(), Cell::Boolean(row.is_major)]);
        cells.extend(row.counts.map(Cell::from));
        cells.extend(row.means.map(Cell::from));
        let changes =
            [row.change.map(|it| it.share), interval.map(|it| it[0]), interval.map(|it| it[1])];
        cells.extend(changes.into_iter().chain(row.shares.map(Some)).map(|it| share(it).into()));
        cells.push(Cell::Boolean(row.is_estimate));
        cells.push(Some(causes(row)).filter(|text| !text.is_empty()).into());
        cells.push(row.unit.name().into());
        cells
    };
    let rows = comparison.ranges.iter().take(top).chain(comparison.kernels.iter().take(top));
    Table::new(HEADER, rows.map(cells))
}

fn write_json(
    comparison: &Comparison,
    verdict: &Verdict,
    top: usize,
    mut out: impl Write,
) -> io::Result<()> {
    let explained = comparison.ranges.iter().filter(|row| !row.causes.is_empty());
    let causes = explained.map(|row| json!({"range": row.name, "kernels": row.causes}));
    let steps = |it: &StepChange| step_change::json(it, &word(it.status).replace(' ', "_"));
    let members = [
        ("outcome", json!(verdict.outcome)),
        ("summary", json!(last_line(comparison, verdict))),
        ("refusals", json!(verdict.refusals)),
        ("warnings", json!(verdict.warnings)),
        ("causes", causes.collect()),
        ("steps", json!(comparison.steps.as_ref().map(steps))),
    ];
    writeln!(out, "{{")?;
    members.iter().try_for_each(|(name, value)| writeln!(out, "  \"{name}\": {value},"))?;
    json::finish_with_rows(table(comparison, top), &mut out)?;
    out.flush()
}
