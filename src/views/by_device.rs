//! One row for each physical GPU, whichever ordinal each process knew it by.

use super::grid::{Column, Grid, Line};
use super::options::{Figures, Selection};
use super::{ViewInput, units};
use kerntally_collector::base::stats::total;
use kerntally_collector::base::time::Interval;
use kerntally_collector::output::{Cell, Table};
use kerntally_collector::profile::{Device, DeviceTotals, Profile};
use std::collections::{BTreeMap, HashSet};

const HEADER: &str = "host,device,name,uuid,processes,kernels,gpu_ns,busy_ns,span_ns,estimated";
const COLUMNS: [Column; 6] =
    [("GPU %", 2), ("kernels", 3), ("GPU total", 0), ("busy", 4), ("span", 5), ("busy share", 1)];

/// One physical GPU, and what each process ran on it.
pub struct GpuTotals<'a> {
    pub label: String,
    host: &'a str,
    /// As each process that ran a kernel on it saw it.
    uses: Vec<&'a Device>,
}

impl GpuTotals<'_> {
    fn sum(&self, figure: fn(&DeviceTotals) -> u64) -> u64 {
        total(self.uses.iter().map(|device| figure(&device.totals)))
    }

    /// The time between some process's first and last kernel, so the pause between runs is left
    /// out.
    pub fn span_ns(&self) -> u64 {
        Interval::union_length(self.uses.iter().filter_map(|device| device.totals.active))
    }

    /// Processes that share a GPU can each be charged for the same time slice.
    pub fn busy_ns(&self) -> u64 {
        self.sum(|totals| totals.busy_ns).min(self.span_ns())
    }
}

pub fn gpus(profile: &Profile) -> Vec<GpuTotals<'_>> {
    let mut uses: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for process in &profile.processes {
        for device in process.devices.iter().filter(|device| device.totals.kernels > 0) {
            let identity = device.uuid.as_deref().ok_or(device.id);
            uses.entry((process.host.as_str(), identity)).or_default().push(device);
        }
    }
    let hosts = uses.keys().map(|key| key.0).collect::<HashSet<_>>().len();
    let ordinals = uses.iter().map(|(key, uses)| (key.0, uses[0].id)).collect::<HashSet<_>>().len();
    // With `CUDA_VISIBLE_DEVICES` every rank's GPU is number 0.
    let needs_uuid = ordinals < uses.len();

    let gpu = |((host, _), uses): ((_, _), Vec<_>)| {
        let device: &Device = uses[0];
        let uuid = device.uuid.as_deref().filter(|_| needs_uuid).and_then(|uuid| uuid.get(..12));
        let mut label = uuid.map_or_else(|| format!("GPU {}", device.id), String::from);
        if let Some(name) = &device.name {
            label += &format!(" ({name})");
        }
        if hosts > 1 {
            label += &format!(" on {host}");
        }
        GpuTotals { label, host, uses }
    };
    let mut gpus: Vec<_> = uses.into_iter().map(gpu).collect();
    gpus.sort_by_key(|gpu| (gpu.host, gpu.uses[0].id));
    gpus
}

fn select<'a>(context: &'a ViewInput) -> Selection<GpuTotals<'a>> {
    context.options.select_by_name(gpus(context.profile).into_iter().map(|gpu| {
        let (calls, gpu_ns) = (gpu.sum(|totals| totals.kernels), gpu.sum(|totals| totals.gpu_ns));
        (
            Figures {
                name: gpu.label.clone(),
                calls,
                gpu_ns,
                self_ns: gpu_ns,
                ..Figures::default()
            },
            gpu,
        )
    }))
}

pub fn grid(context: &ViewInput) -> Grid {
    let Selection { rows, matched } = select(context);
    let line = |(row, gpu): &(Figures, GpuTotals)| {
        let cells = [
            context.share(row.gpu_ns),
            units::count(row.calls),
            context.rough_time(row.gpu_ns),
            context.rough_time(gpu.busy_ns()),
            units::time(gpu.span_ns()),
            units::roughly(units::percent(gpu.busy_ns(), gpu.span_ns()), context.has_estimates),
        ];
        Line::new(&row.name, cells)
    };
    Grid::new("device", &COLUMNS, rows.iter().map(line)).showing(rows.len(), matched)
}

pub fn table<'a>(context: &'a ViewInput) -> Table<'a> {
    let cells = |(row, gpu): (Figures, GpuTotals<'a>)| {
        let device = gpu.uses[0];
        let mut cells: Vec<Cell> = vec![
            gpu.host.into(),
            device.id.into(),
            device.name.as_deref().into(),
            device.uuid.as_deref().into(),
        ];
        cells.extend(
            [gpu.uses.len() as u64, row.calls, row.gpu_ns, gpu.busy_ns(), gpu.span_ns()]
                .map(Cell::from),
        );
        cells.push(Cell::Boolean(context.has_estimates));
        cells
    };
    Table::new(HEADER, select(context).rows.into_iter().map(cells))
}
