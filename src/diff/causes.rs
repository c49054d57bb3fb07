//! Which kernels made a range slower.

use super::row::SlowerKernel;
use super::side::ComparedRun;
use super::sides::Sides;
use std::collections::{BTreeMap, BTreeSet};

const MAX_CAUSES: usize = 3;
/// Of what the range's slower kernels added together.
const MIN_SHARE: f64 = 0.1;

impl SlowerKernel {
    pub fn added_ns(&self) -> f64 {
        self.ns_per_call[1] - self.ns_per_call[0]
    }
}

/// None of `ranges` may be inside another.
pub fn of(sides: &Sides, ranges: &BTreeSet<usize>) -> Vec<SlowerKernel> {
    let units = |run: &ComparedRun| ranges.iter().map(|&it| run.ranges[it].units()).sum::<f64>();
    let is_inside = |path: usize| sides.paths.ancestry(path).any(|it| ranges.contains(&it));
    let first = ranges.first().copied().unwrap_or(0);
    let mut found: BTreeMap<&str, SlowerKernel> = BTreeMap::new();
    for (side, runs) in sides.runs.iter().enumerate() {
        let runs: Vec<_> = runs.iter().filter(|run| units(run) > 0.0).collect();
        for run in &runs {
            let units = units(run) * runs.len() as f64;
            for (kernel, places) in &run.kernels {
                for (_, work) in places.range(first..).filter(|place| is_inside(*place.0)) {
                    let cause = found.entry(kernel).or_default();
                    cause.launches_per_call[side] += work.count as f64 / units;
                    cause.ns_per_call[side] += work.sum.gpu_ns as f64 / units;
                }
            }
        }
    }
    let named =
        found.into_iter().map(|(kernel, cause)| SlowerKernel { kernel: kernel.into(), ..cause });
    let mut causes: Vec<_> = named.filter(|cause| cause.added_ns() > 0.0).collect();
    causes.sort_by(|a, b| b.added_ns().total_cmp(&a.added_ns()));
    let least = MIN_SHARE * causes.iter().map(SlowerKernel::added_ns).sum::<f64>();
    let large = causes.iter().filter(|cause| cause.added_ns() >= least).count();
    causes.truncate(if large == 0 { MAX_CAUSES } else { large.min(MAX_CAUSES) });
    causes
}
