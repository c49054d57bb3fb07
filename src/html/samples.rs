//! The raw hardware samples of the first few GPUs, thinned to what a chart can show.

use kerntally_collector::base::text::printable;
use kerntally_collector::event::hardware::HardwareMetric;
use kerntally_collector::output::hardware::is_samples_file;
use kerntally_collector::profile::Process;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MAX_GPUS: usize = 8;
const MAX_POINTS: usize = 600;
const METRICS: [HardwareMetric; 4] = [
    HardwareMetric::Power,
    HardwareMetric::Utilization,
    HardwareMetric::MemoryUsed,
    HardwareMetric::SmClock,
];

/// Seconds since the run began, and the mean of each metric.
type Point = (f64, [Option<f64>; METRICS.len()]);

/// The hardware samples that the page draws.
#[derive(Default, Serialize)]
pub struct Samples {
    /// By a GPU's label.
    gpus: BTreeMap<String, Vec<Point>>,
    /// GPUs that were sampled and have no line.
    omitted: usize,
}

/// A process's folder may have been moved since, with the file in it.
fn locate(process: &Process, profile: &Path) -> Option<PathBuf> {
    let written = Path::new(process.hardware.as_ref()?.samples_file.as_ref()?);
    let asked = process.settings.get("hardware-path").map(Path::new);
    let places = [profile.with_file_name(written.file_name()?), written.into()];
    places.into_iter().find(|file| is_samples_file(file, asked))
}

impl Samples {
    /// `profiles` has the file of each process, by its id.
    pub fn read(processes: &[Process], profiles: &BTreeMap<String, PathBuf>) -> Self {
        let start = processes.iter().map(|it| it.start.0).min().unwrap_or(0);
        let span = processes.iter().map(|it| it.end.0.saturating_sub(start)).max().unwrap_or(0);
        let has_hosts = processes.iter().any(|it| it.host != processes[0].host);
        let mut readers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for process in processes {
            for gpu in process.hardware.iter().flat_map(|it| &it.gpus) {
                let index = gpu.nvml_index.unwrap_or(gpu.id);
                readers.entry((&process.host, index, &gpu.uuid)).or_default().push(process);
            }
        }
        let mut samples = Self { omitted: readers.len(), ..Self::default() };
        for ((host, index, uuid), readers) in readers.into_iter().take(MAX_GPUS) {
            let mut slots = TimeSlots { start, span, sums: BTreeMap::new() };
            for file in readers.iter().filter_map(|it| locate(it, profiles.get(&it.id)?)) {
                slots.add(&file, uuid);
            }
            let mut label = format!("GPU {index}");
            if has_hosts {
                label += &format!(" on {}", printable(host));
            }
            if samples.gpus.contains_key(&label) {
                label += &format!(" ({:.12})", printable(uuid));
            }
            if !slots.sums.is_empty() {
                samples.omitted -= 1;
                samples.gpus.insert(label, slots.points());
            }
        }
        samples
    }
}

/// Samples added up in equal stretches of time.
struct TimeSlots {
    start: u64,
    span: u64,
    /// The sum and the count of the times, and then of each metric.
    sums: BTreeMap<usize, [(f64, f64); 1 + METRICS.len()]>,
}

impl TimeSlots {
    /// A file that is still being written can end in half a line.
    fn add(&mut self, file: &Path, uuid: &str) -> Option<()> {
        let mut reader = csv::Reader::from_path(file).ok()?;
        let heading = reader.headers().ok()?.clone();
        let column = |name| heading.iter().position(|it| it == name);
        let (at, of_gpu) = (column("unix_ns")?, column("uuid")?);
        let columns = METRICS.map(|metric| column(metric.column().0));
        for record in reader.records().map_while(Result::ok).filter(|it| &it[of_gpu] == uuid) {
            let ns = record[at].parse::<u64>().ok()?.saturating_sub(self.start) as f64;
            let slot = (ns / self.span.max(1) as f64 * MAX_POINTS as f64) as usize;
            let values = columns.map(|column| record[column?].parse::<f64>().ok());
            let sums = self.sums.entry(slot.min(MAX_POINTS)).or_default();
            for (sum, value) in sums.iter_mut().zip([Some(ns / 1e9)].into_iter().chain(values)) {
                *sum = value.map_or(*sum, |value| (sum.0 + value, sum.1 + 1.0));
            }
        }
        Some(())
    }

    fn points(&self) -> Vec<Point> {
        let mean = |(sum, count): (f64, f64)| (1000.0 * sum / count).round() / 1000.0;
        let point = |&[time, values @ ..]: &[(f64, f64); 1 + METRICS.len()]| {
            (mean(time), values.map(|it| (it.1 > 0.0).then(|| mean(it))))
        };
        self.sums.values().map(point).collect()
    }
}
