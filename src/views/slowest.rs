//! The slowest calls of one range, with where to find each in a timeline.

use super::grid::{Column, Grid, Line};
use super::options::{Options, Sort};
use super::{ViewInput, units};
use anyhow::{Result, ensure};
use kerntally_collector::base::stats::Merge;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::{
    NsysReport, PathTexts, Process, Profile, RangeId, SlowCall, Slowest,
};
use std::time::{Duration, UNIX_EPOCH};

const HEADER: &str =
    "path,gpu_ns,host_ns,start,start_unix_ns,host,pid,rank,thread,nsys_report,nsys_offset_ns";
const COLUMNS: [Column; 6] = [
    ("GPU time", 0),
    ("host time", 0),
    ("process", 2),
    ("thread", 3),
    ("start (UTC)", 1),
    ("in nsys", 0),
];

/// The row with that path, or else every row with that name.
fn rows_called(profile: &Profile, paths: &PathTexts, range: &str) -> Vec<RangeId> {
    let by_path: Vec<_> = profile.ids().filter(|&id| paths.of(id) == range).collect();
    let has_name = |&id: &RangeId| {
        let label = &profile.row(id).label;
        label.name == range || label.qualified() == range
    };
    if by_path.is_empty() { profile.ids().filter(has_name).collect() } else { by_path }
}

pub fn check(profile: &Profile, options: &Options) -> Result<()> {
    let Some(range) = &options.slowest else { return Ok(()) };
    ensure!(
        matches!(options.sort, None | Some(Sort::Gpu | Sort::Host)),
        "--slowest sorts by gpu or host"
    );
    ensure!(
        !rows_called(profile, &PathTexts::new(profile), range).is_empty(),
        "no range has the path or name {range:?}; `kerntally report --top 0` lists them"
    );
    Ok(())
}

/// One slow call, with its path and its process.
struct Found<'a> {
    path: String,
    call: SlowCall,
    process: Option<&'a Process>,
}

impl<'a> Found<'a> {
    fn report(&self) -> Option<&'a NsysReport> {
        self.process?.nsys_report.as_ref()
    }

    /// `None` also for a call before the report began.
    fn offset_ns(&self) -> Option<u64> {
        self.call.start.0.checked_sub(self.report()?.start_unix_ns.0)
    }
}

/// The calls, and whether they are those with the most GPU time.
fn select<'a>(context: &'a ViewInput) -> (Vec<Found<'a>>, bool) {
    let ViewInput { profile, options, .. } = context;
    let rows = rows_called(profile, context.paths, options.slowest.as_deref().unwrap_or_default());
    let of_row = |id: RangeId| &profile.row(id).totals.slowest;
    let mut all = Slowest::default();
    for &id in &rows {
        all.merge(of_row(id));
    }
    let is_by_gpu = options.sort.map_or(!all.by_gpu.is_empty(), |sort| sort == Sort::Gpu);
    let list = |slowest: &Slowest| {
        if is_by_gpu { slowest.by_gpu.clone() } else { slowest.by_host.clone() }
    };
    let found = |call: SlowCall| {
        let row = rows.iter().find(|&&id| list(of_row(id)).contains(&call))?;
        let process = profile.processes.iter().find(|process| process.key() == call.process);
        let call = SlowCall { gpu_ns: context.gpu(call.gpu_ns).flatten(), ..call };
        Some(Found { path: context.paths.of(*row), call, process })
    };
    (list(&all).into_iter().filter_map(found).collect(), is_by_gpu)
}

fn wall_clock(at: Nanos) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(at.0)).to_string()
}

pub fn grid(context: &ViewInput) -> Grid {
    let (calls, is_by_gpu) = select(context);
    let reports: std::collections::BTreeSet<_> =
        calls.iter().filter_map(|found| Some(found.report()?.file.as_str())).collect();
    let columns = &COLUMNS[..COLUMNS.len() - usize::from(reports.is_empty())];
    let line = |found: &Found| {
        let Found { call, process, .. } = found;
        let process = process.map(|process| match process.rank {
            Some(rank) => format!("rank {rank}"),
            None => format!("{}:{}", process.host, process.pid),
        });
        let offset = found.offset_ns().map(|ns| format!("{:.6} s", ns as f64 / 1e9));
        let cells = [
            units::time(call.gpu_ns),
            units::time(call.host_ns),
            process.unwrap_or(units::UNKNOWN.into()),
            call.thread.to_string(),
            wall_clock(call.start).replace('T', " ").replace('Z', ""),
            offset.unwrap_or(units::UNKNOWN.into()),
        ];
        Line::new(&found.path, &cells[..columns.len()])
    };
    let mut note = match (calls.is_empty(), is_by_gpu) {
        (true, _) => "This profile has no such call of that range.".to_owned(),
        (false, true) => "By GPU time; --sort host goes by host time.".into(),
        (false, false) => "By host time.".into(),
    };
    if !reports.is_empty() {
        note += &format!(" The offsets are in {}.", Vec::from_iter(reports).join(", "));
    }
    Grid { note: Some(note), ..Grid::new("range", columns, calls.iter().map(line)) }
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |found: Found<'a>| -> Vec<Cell> {
        let Found { call, process, .. } = found;
        vec![
            found.path.clone().into(),
            call.gpu_ns.into(),
            call.host_ns.into(),
            wall_clock(call.start).into(),
            call.start.0.into(),
            process.map(|process| process.host.as_str()).into(),
            process.map(|process| process.pid).into(),
            process.and_then(|process| process.rank).into(),
            call.thread.into(),
            found.report().map(|report| report.file.as_str()).into(),
            found.offset_ns().into(),
        ]
    };
    Table::new(HEADER, select(context).0.into_iter().map(cells))
}
