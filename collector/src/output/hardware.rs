//! `hardware.csv`, with one row per path and GPU, and the rows of the raw samples.

use super::hardware_lines::{Bound, HardwareLine};
use super::{Cell, SAMPLES_STEM, Table};
use crate::base::text::time_stamp;
use crate::base::time::Nanos;
use crate::event::hardware::HardwareMetric::{self, *};
use crate::event::hardware::{GpuSample, ProgramState, Sample, Values};
use crate::files::replace::is_recognised;
use crate::profile::{PathTexts, Process, Profile};
use regex_lite::{Regex, escape};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

pub const WHOLE_RUN: &str = "(whole run)";

const HEADER: &str = "range_id,path,host,device,uuid,basis,samples,sampled_ns,memory_peak_bytes,\
    utilization_mean_percent,utilization_peak_percent,power_mean_w,power_peak_w,energy_j,\
    sm_clock_mean_mhz,throttled_percent,temperature_peak_c,sm_activity_mean_percent,\
    tensor_activity_mean_percent,host_cpu_mean_percent,host_memory_peak_bytes,resident_peak_bytes,\
    device_wide,few_samples,mixed,shared,estimated,occupancy_mean_percent,\
    dram_activity_mean_percent,fp64_activity_mean_percent,fp32_activity_mean_percent,\
    fp16_activity_mean_percent,bound";
/// These columns come last in both files, since programs may read the others by position.
const LAST: [HardwareMetric; 5] =
    [Occupancy, DramActivity, Fp64Activity, Fp32Activity, Fp16Activity];

const SAMPLE_KEYS: &str = "unix_ns,elapsed_s,range,device,uuid";
const SAMPLED: [HardwareMetric; 15] = [
    MemoryUsed,
    MemoryFree,
    MemoryTotal,
    Utilization,
    Power,
    Energy,
    Temperature,
    SmClock,
    MemoryClock,
    SmActivity,
    TensorActivity,
    HostCpu,
    HostMemoryUsed,
    HostMemoryAvailable,
    Resident,
];

pub fn path(paths: &PathTexts, line: &HardwareLine) -> String {
    line.range.map_or(WHOLE_RUN.into(), |id| paths.of(id))
}

pub fn table<'a>(
    profile: &'a Profile,
    lines: impl Iterator<Item = HardwareLine<'a>> + 'a,
) -> Table<'a> {
    let paths = PathTexts::new(profile);
    let cells = move |line: HardwareLine<'a>| {
        let (usage, gpu) = (&line.usage, line.gpu.map(|(_, gpu)| gpu));
        let whole = |value: Option<f64>| value.map(|value| value as u64).into();
        let mut cells: Vec<Cell> = vec![
            line.range.map(|id| id.0).into(),
            path(&paths, &line).into(),
            line.gpu.map(|(host, _)| host).into(),
            gpu.map(|gpu| gpu.id).into(),
            gpu.map(|gpu| gpu.uuid.as_str()).into(),
            if line.follows_kernels { "kernels" } else { "host" }.into(),
            usage.samples.into(),
            whole(Some(line.ns)),
            whole(usage.peak(MemoryUsed)),
            usage.mean(Utilization).into(),
            usage.peak(Utilization).into(),
            usage.mean(Power).into(),
            usage.peak(Power).into(),
            line.joules.map(|joules| Cell::Decimal(joules, 6)).into(),
            usage.mean(SmClock).into(),
            usage.mean(Throttled).into(),
            whole(usage.peak(Temperature)),
            usage.mean(SmActivity).into(),
            usage.mean(TensorActivity).into(),
            line.host.and_then(|host| host.mean(HostCpu)).into(),
            whole(line.host.and_then(|host| host.peak(HostMemoryUsed))),
            whole(line.host.and_then(|host| host.peak(Resident))),
        ];
        let flags = [
            gpu.is_some(),
            line.has_few_samples(),
            line.is_mixed(),
            line.is_shared,
            line.is_estimate,
        ];
        cells.extend(flags.map(Cell::Boolean));
        cells.extend(LAST.map(|metric| usage.mean(metric).into()));
        cells.push(line.bound().map(Bound::name).into());
        cells
    };
    Table::new(HEADER, lines.map(cells))
}

/// Where the raw samples of a collection that `began` then go, given `--hardware-path`.
pub fn samples_path(
    asked: Option<&Path>,
    output: &Path,
    process: &Process,
    began: Nanos,
) -> PathBuf {
    let Some(asked) = asked else {
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(began.0));
        let time = time_stamp(time, "_");
        return output.join(&process.id).join(format!("{SAMPLES_STEM}_{time}.csv"));
    };
    let Some(rank) = rank_in_name(process.rank, process.ranks) else { return asked.into() };
    let extension = asked.extension().map(|extension| format!(".{}", extension.display()));
    asked.with_extension(rank + &extension.unwrap_or_default())
}

/// What a file's name has before its extension, if the job may have several ranks.
pub fn rank_in_name(rank: Option<u32>, ranks: Option<u32>) -> Option<String> {
    match (rank?, ranks) {
        (rank, Some(ranks @ 2..)) => Some(format!("rank-{rank}-of-{ranks}")),
        (rank, None) => Some(format!("rank-{rank}")),
        _ => None,
    }
}

/// Whether some rank or collection could have put its samples in `file`. Only a file that starts
/// with their heading counts.
pub fn is_samples_file(file: &Path, asked: Option<&Path>) -> bool {
    let stem =
        asked.and_then(Path::file_stem).map_or(SAMPLES_STEM.into(), |it| it.to_string_lossy());
    let rest = if asked.is_some() { r"(\.rank-\d+(-of-\d+)?)?" } else { r"_\d{8}_\d{6}" };
    let extension = asked.map_or(Some("csv".as_ref()), Path::extension);
    let extension = extension.map(|it| format!(".{}", it.display())).unwrap_or_default();
    let pattern = format!(r"^{}{rest}(\.\d+)?{}$", escape(&stem), escape(&extension));
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(&name))
        && is_recognised(file, &has_samples)
}

/// Whether a file that begins so holds raw samples.
pub fn has_samples(head: &[u8]) -> bool {
    head.starts_with(SAMPLE_KEYS.as_bytes())
}

/// A row for each GPU, or one for the host alone. Times count from `began`.
pub fn sample_rows(sample: &Sample, began: Nanos, moment: &ProgramState) -> Table<'static> {
    let gauges = serde_json::to_string(moment.gauges).ok().filter(|_| !moment.gauges.is_empty());
    let row = |gpu: Option<&GpuSample>| {
        let mut cells: Vec<Cell> = vec![
            sample.at.0.into(),
            Cell::Decimal(sample.at.since(began) as f64 / 1e9, 3),
            moment.range.clone().into(),
            gpu.map(|gpu| gpu.device).into(),
            gpu.map(|gpu| gpu.uuid.clone()).into(),
        ];
        let sources: Vec<&Values> =
            gpu.map(|gpu| &gpu.values).into_iter().chain([&sample.host]).collect();
        let cell = |metric: HardwareMetric| match sources.iter().find_map(|it| it.get(&metric)) {
            Some(&value) => Cell::Real(metric.scaled(value as f64)),
            None => Cell::Empty,
        };
        cells.extend(SAMPLED.map(cell));
        cells.extend([
            gpu.and_then(|gpu| gpu.throttle_reasons.clone()).into(),
            gauges.clone().into(),
        ]);
        cells.extend(LAST.map(cell));
        cells
    };
    let gpus = sample.gpus.iter().map(Some).chain(sample.gpus.is_empty().then_some(None));
    Table { rows: Box::new(gpus.map(row).collect::<Vec<_>>().into_iter()), ..sample_heading() }
}

pub fn sample_heading() -> Table<'static> {
    let mut table = Table::new(SAMPLE_KEYS, std::iter::empty());
    table.columns.extend(SAMPLED.map(|metric| metric.column().0));
    table.columns.extend(["throttle_reasons", "gauges"]);
    table.columns.extend(LAST.map(|metric| metric.column().0));
    table
}
