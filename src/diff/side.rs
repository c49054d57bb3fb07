//! The runs of one side, with their ranges and kernels numbered as on the other.

use super::noise::Mean;
use crate::results::Results;
use foldhash::HashMap;
use kerntally_collector::profile::{KernelSum, Profile};
use kerntally_collector::stats::{Distribution, Merge};
use std::collections::BTreeMap;

/// The calls of a range, or the launches of a kernel in one.
#[derive(Clone, Default)]
pub struct Work {
    pub count: u64,
    pub sum: KernelSum,
    timed: Distribution,
}

impl Work {
    fn add(&mut self, count: u64, sum: &KernelSum, timed: &Distribution) {
        self.count.merge(&count);
        self.sum.merge(sum);
        self.timed.merge(timed);
    }

    pub fn mean(&self) -> Option<Mean> {
        Mean::per(self.count, &self.sum, &self.timed)
    }
}

pub struct Run<'a> {
    /// By path, children included.
    pub ranges: Vec<Work>,
    /// By name, and then by the path that launched them.
    pub kernels: BTreeMap<&'a str, BTreeMap<usize, Work>>,
    pub gpu_ns: u64,
}

impl<'a> Run<'a> {
    /// `paths` has the number of each of its rows, out of `count`.
    pub fn of(
        profile: &Profile,
        paths: &[usize],
        count: usize,
        short_names: &HashMap<&str, &'a str>,
    ) -> Self {
        let (mut ranges, mut kernels) = (vec![Work::default(); count], BTreeMap::new());
        for ((row, sum), &path) in profile.rows.iter().zip(profile.inclusive()).zip(paths) {
            ranges[path].add(row.totals.calls.count, &sum, &row.totals.calls.gpu);
            row.totals.each_kernel(|key, timed, sum| {
                let name = short_names[profile.names[key.name.index()].as_str()];
                let places: &mut BTreeMap<_, Work> = kernels.entry(name).or_default();
                places.entry(path).or_default().add(sum.kernels, &sum, timed);
            });
        }
        Self { ranges, kernels, gpu_ns: profile.gpu_ns() }
    }
}

/// A run as the user named it.
pub struct Input {
    pub name: String,
    pub results: Results,
}

/// The mean over the runs of the share of the GPU time that `ns` gives.
pub fn share(runs: &[Run], ns: impl Fn(&Run) -> u64) -> f64 {
    runs.iter().map(|run| ns(run) as f64 / run.gpu_ns.max(1) as f64).sum::<f64>()
        / runs.len() as f64
}
