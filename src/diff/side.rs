//! The runs of one side, with their ranges and kernels numbered as on the other.

use super::noise::Mean;
use crate::results::Results;
use foldhash::HashMap;
use kerntally_collector::base::stats::{Distribution, Merge, total};
use kerntally_collector::profile::{KernelSum, Profile};
use std::collections::BTreeMap;

/// The calls of a range, or the launches of a kernel in one.
#[derive(Clone, Default)]
pub struct TimedWork {
    pub count: u64,
    pub sum: KernelSum,
    /// For a range that is compared per step.
    pub calls_per_step: Option<f64>,
    timed: Distribution,
}

impl TimedWork {
    fn add(&mut self, count: u64, sum: &KernelSum, timed: &Distribution) {
        self.count.merge(&count);
        self.sum.merge(sum);
        self.timed.merge(timed);
    }

    pub fn mean(&self) -> Option<Mean> {
        Some(
            Mean::per(self.count, &self.sum, &self.timed)?
                .times(self.calls_per_step.unwrap_or(1.0)),
        )
    }

    /// How many steps, calls or launches its mean is over.
    pub fn units(&self) -> f64 {
        self.count as f64 / self.calls_per_step.filter(|&it| it > 0.0).unwrap_or(1.0)
    }
}

/// One run's work, by path and by kernel.
pub struct ComparedRun<'a> {
    /// By path, children included.
    pub ranges: Vec<TimedWork>,
    /// By name, and then by the path that launched them.
    pub kernels: BTreeMap<&'a str, BTreeMap<usize, TimedWork>>,
    /// Of all that is compared.
    pub gpu_ns: u64,
    /// Those that ran kernels.
    processes: u64,
}

impl<'a> ComparedRun<'a> {
    /// `paths` has the number of each of its rows, out of `count`.
    pub fn of(
        profile: &Profile,
        paths: &[usize],
        count: usize,
        short_names: &HashMap<&str, &'a str>,
    ) -> Self {
        let (mut ranges, mut kernels) = (vec![TimedWork::default(); count], BTreeMap::new());
        for ((row, sum), &path) in profile.rows.iter().zip(profile.inclusive()).zip(paths) {
            ranges[path].add(row.totals.calls.count, &sum, &row.totals.calls.gpu);
            row.totals.each_kernel(|key, timed, sum| {
                let name = short_names[profile.names[key.name.index()].as_str()];
                let places: &mut BTreeMap<_, TimedWork> = kernels.entry(name).or_default();
                places.entry(path).or_default().add(sum.kernels, &sum, timed);
            });
        }
        let processes = profile.processes.iter().filter(|it| it.counts.all_kernels() > 0).count();
        Self { ranges, kernels, gpu_ns: profile.gpu_ns(), processes: processes as u64 }
    }

    /// Makes shares those of the kernels in these paths.
    pub fn count_only(&mut self, is_counted: impl Fn(usize) -> bool) {
        let places = self.kernels.values().flatten().filter(|place| is_counted(*place.0));
        self.gpu_ns = total(places.map(|place| place.1.sum.gpu_ns));
    }

    /// Or never, in each process.
    pub fn calls_once(&self, path: usize) -> bool {
        self.ranges[path].count <= self.processes
    }
}

/// A run as the user named it.
pub struct Input {
    pub name: String,
    pub results: Results,
}

/// The mean over the runs of the share of the GPU time that `ns` gives.
pub fn share<'s, 'a>(runs: &'s [ComparedRun<'a>], ns: impl Fn(&'s ComparedRun<'a>) -> u64) -> f64 {
    runs.iter().map(|run| ns(run) as f64 / run.gpu_ns.max(1) as f64).sum::<f64>()
        / runs.len() as f64
}

/// A count of all the runs, for each of a range's [units](TimedWork::units).
pub fn per_unit(runs: &[ComparedRun], range: usize, count: impl Fn(&ComparedRun) -> u64) -> f64 {
    let units: f64 = runs.iter().map(|run| run.ranges[range].units()).sum();
    total(runs.iter().map(count)) as f64 / units.max(1.0)
}
