//! One row for each range and GPU, with what was read while its kernels ran.

use super::grid::{self, Column, Grid};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::event::hardware::HardwareMetric::{self, *};
use kerntally_collector::output::Table;
use kerntally_collector::output::hardware::{path, table as table_of};
use kerntally_collector::output::hardware_lines::{self, Bound, HardwareLine};
use kerntally_collector::profile::Profile;
use std::collections::{HashMap, HashSet};

const WRAPPED_SHARE: f64 = 0.95;

const COLUMNS: [Column; 16] = [
    ("samples", 5),
    ("memory", 2),
    ("util", 3),
    ("peak", 11),
    ("power", 1),
    ("peak", 9),
    ("energy", 0),
    ("clock", 10),
    ("throttled", 4),
    ("host CPU", 14),
    ("resident", 13),
    ("occupancy", 12),
    ("DRAM", 6),
    ("compute", 6),
    ("bound by", 1),
    ("notes", 0),
];

/// Whether a line gets one of the marks.
type Test = fn(&HardwareLine) -> bool;

const DEVICE_WIDE: &str = "Readings are device-wide, over the time that a range's kernels ran.";
/// Each with its letter in the last column.
const NOTES: [(&str, Test, &str); 4] = [
    ("h", |line| !line.follows_kernels && line.range.is_some(), "over its host time"),
    ("f", |line| line.has_few_samples(), "too few samples"),
    ("m", |line| line.is_mixed(), "mixed with other ranges in its samples"),
    ("s", |line| line.is_shared, "energy shared with other processes"),
];

/// A range whose energy is nearly all in one inner range would only repeat that one's row.
fn drop_wrappers(profile: &Profile, lines: &mut Vec<HardwareLine>) {
    let uuid = |line: &HardwareLine| line.gpu.map(|(_, gpu)| gpu.uuid.clone());
    let mut largest_inner = HashMap::new();
    for line in lines.iter() {
        let parent = line.range.and_then(|id| profile.row(id).parent);
        if let Some((parent, joules)) = parent.zip(line.joules) {
            let largest = largest_inner.entry((parent, uuid(line))).or_insert(joules);
            *largest = joules.max(*largest);
        }
    }
    lines.retain(|line| {
        let inner = line.range.and_then(|id| largest_inner.get(&(id, uuid(line))));
        inner.zip(line.joules).is_none_or(|(&inner, own)| inner < WRAPPED_SHARE * own)
    });
}

fn select<'a>(context: &'a ViewInput) -> Selection<HardwareLine<'a>> {
    let ViewInput { profile, options, .. } = context;
    let mut lines = hardware_lines::lines(profile);
    lines.retain(|line| line.range.is_none_or(|id| options.is_within_depth(profile, id)));
    if options.is_brief {
        drop_wrappers(profile, &mut lines);
    }
    let gpus = || lines.iter().filter_map(|line| line.gpu).map(|(_, gpu)| gpu);
    let uuids = gpus().map(|gpu| &gpu.uuid).collect::<HashSet<_>>().len();
    // With `CUDA_VISIBLE_DEVICES` every rank's GPU is number 0.
    let needs_uuid = gpus().map(|gpu| gpu.id).collect::<HashSet<_>>().len() < uuids;

    options.select_by_name(lines.into_iter().map(|line| {
        let on = line.gpu.filter(|_| uuids > 1).map(|(_, gpu)| match needs_uuid {
            true => format!(" on {:.12}", gpu.uuid),
            false => format!(" on GPU {}", gpu.id),
        });
        let name = path(context.paths, &line) + &on.unwrap_or_default();
        // Energy stands in for GPU time as the default order.
        let nanojoules = (1e9 * line.joules.unwrap_or(0.0)) as u64;
        let figures = Figures {
            name,
            calls: line.usage.samples,
            gpu_ns: nanojoules,
            self_ns: nanojoules,
            host_ns: Some(line.ns as u64),
            ..Figures::default()
        };
        (figures, line)
    }))
}

fn cells(line: &HardwareLine) -> Vec<String> {
    let show =
        |value: Option<f64>, format: fn(f64) -> String| value.map_or(units::UNKNOWN.into(), format);
    let percent = |value| format!("{value:.0}%");
    let watts = |value| format!("{value:.0} W");
    let bytes = |value| units::bytes(value as u64);
    let (mean, peak) =
        (|it: HardwareMetric| line.usage.mean(it), |it: HardwareMetric| line.usage.peak(it));
    let notes = NOTES.iter().filter(|note| note.1(line)).map(|note| note.0);
    vec![
        units::count(line.usage.samples),
        show(peak(MemoryUsed), bytes),
        show(mean(Utilization), percent),
        show(peak(Utilization), percent),
        show(mean(Power), watts),
        show(peak(Power), watts),
        units::roughly(show(line.joules, units::energy), line.is_estimate),
        show(mean(SmClock), |value| format!("{value:.0} MHz")),
        show(mean(Throttled), percent),
        show(line.host.and_then(|host| host.mean(HostCpu)), percent),
        show(line.host.and_then(|host| host.peak(Resident)), bytes),
        mean(Occupancy).map(percent).unwrap_or_default(),
        mean(DramActivity).map(percent).unwrap_or_default(),
        line.compute().map(percent).unwrap_or_default(),
        line.bound().map_or("", Bound::name).into(),
        notes.collect(),
    ]
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let lines = rows.iter().map(|(row, line)| grid::Line::new(&row.name, cells(line)));
    let mut grid = Grid::new("hardware", &COLUMNS, lines).showing(rows.len(), matched);
    let applies = |test: Test| rows.iter().any(|(_, line)| test(line));
    let notes = NOTES.iter().filter(|note| applies(note.1));
    let notes = notes.map(|(letter, _, meaning)| format!("{letter}: {meaning}."));
    let legend =
        applies(|line| line.gpu.is_some()).then(|| DEVICE_WIDE.into()).into_iter().chain(notes);
    grid.legend = Some(legend.collect::<Vec<_>>().join(" ")).filter(|legend| !legend.is_empty());
    ["occupancy", "DRAM", "compute", "bound by", "notes"]
        .into_iter()
        .fold(grid, Grid::without_empty)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    table_of(context.profile, select(context).rows.into_iter().map(|row| row.1))
}
