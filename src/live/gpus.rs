//! What the processes' samplers have read of each GPU.

use super::State;
use super::process::Followed;
use super::retired::Retired;
use kerntally_collector::base::stats::Merge;
use kerntally_collector::event::hardware::{HardwareMetric, Uuid};
use kerntally_collector::output::hardware_lines;
use kerntally_collector::profile::Profile;
use kerntally_collector::profile::hardware::Sensor;
use std::collections::BTreeMap;
use std::time::SystemTime;

/// One GPU's energy and recent readings.
#[derive(Clone)]
pub struct LiveGpu {
    pub host: String,
    pub about: kerntally_collector::profile::hardware::Gpu,
    /// Since the start, and counted once however many processes read it.
    pub joules: Option<f64>,
    /// Means between the last two saves of a process that still runs, in their columns' units.
    pub recent: BTreeMap<HardwareMetric, f64>,
}

pub fn of<'a>(
    processes: impl Iterator<Item = &'a Followed>,
    retired: &Retired,
    now: SystemTime,
) -> Vec<LiveGpu> {
    let mut profile = Profile { whole_run: retired.whole_run.clone(), ..Profile::default() };
    profile.processes.extend(retired.gpus.values().cloned());
    let mut recent: BTreeMap<Uuid, BTreeMap<HardwareMetric, f64>> = BTreeMap::new();
    for followed in processes.filter(|it| it.process.hardware.is_some()) {
        profile.processes.push(followed.process.clone());
        profile.whole_run.merge(&followed.whole_run);
        let is_running = followed.state(now) == State::Running;
        for (sensor, usage) in followed.whole_run.usage.iter().filter(|_| is_running) {
            let Sensor::Gpu(uuid, _) = sensor else { continue };
            for (&metric, mean) in &usage.means {
                let earlier =
                    followed.earlier_usage.get(sensor).and_then(|it| it.means.get(&metric));
                let earlier = earlier.filter(|it| it.ns <= mean.ns).copied().unwrap_or_default();
                let value =
                    mean.sum.saturating_sub(earlier.sum) as f64 / (mean.ns - earlier.ns) as f64;
                if value.is_finite() {
                    recent.entry(*uuid).or_default().insert(metric, metric.scaled(value));
                }
            }
        }
    }
    let gpu = |line: hardware_lines::HardwareLine| {
        let (host, about) = line.gpu?;
        let recent = recent.remove(&Uuid::parse(&about.uuid)?).unwrap_or_default();
        Some(LiveGpu { host: host.into(), about: about.clone(), joules: line.joules, recent })
    };
    hardware_lines::lines(&profile).into_iter().filter_map(gpu).collect()
}
