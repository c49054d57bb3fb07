//! Compares two sets of runs: whole steps, each range per step or per call, and each kernel per launch.

mod causes;
mod coverage;
pub mod gate;
mod lengths;
mod noise;
mod row;
mod side;
mod sides;
mod steps;

pub use row::{DiffRow, DiffStatus, SlowerKernel, Unit};
pub use side::Input;
pub use steps::StepChange;

use coverage::Coverage;
use kerntally_collector::base::kernel_names;
use regex_lite::Regex;
use sides::Sides;
use std::collections::BTreeSet;

/// The old side, then the new one.
pub type Both<T> = [T; 2];

/// What a comparison looks at, and what makes it fail.
pub struct Rules {
    /// As shares, not percent.
    pub threshold: Option<f64>,
    pub min_share: f64,
    pub filter: Option<Regex>,
    /// Deeper ranges count only in those around them.
    pub depth: usize,
    /// The time of a whole step is shown, and not judged.
    pub is_gpu_only: bool,
}

/// The rows that compare two sides.
pub struct Comparison<'a> {
    pub inputs: &'a Both<Vec<Input>>,
    pub rules: &'a Rules,
    pub steps: Option<StepChange>,
    /// Failures first, and then by how much GPU time they moved.
    pub ranges: Vec<DiffRow>,
    pub kernels: Vec<DiffRow>,
    coverage: Coverage,
    /// Ranges that would have an interval, if the runs' lengths were not what changed them.
    of_other_length: Vec<String>,
    /// Where kernels outside any range are a major share.
    launches_outside: Option<Both<u64>>,
}

impl<'a> Comparison<'a> {
    pub fn of(inputs: &'a Both<Vec<Input>>, rules: &'a Rules) -> Self {
        let profiles = inputs.iter().flatten().map(|input| &input.results.profile);
        let mangled: BTreeSet<_> = profiles.flat_map(|it| it.names.iter().cloned()).collect();
        let mangled = Vec::from_iter(mangled);
        let names = kernel_names::readable(&mangled);
        let short_names = mangled.iter().zip(&names).map(|(a, b)| (&**a, &*b.short)).collect();
        let steps = StepChange::of(inputs, rules);
        let sides = Sides::of(inputs, rules, &short_names, steps.as_ref().map(|it| &it.counts[..]));

        let (mut ranges, kernels) = (sides.ranges(), sides.kernels());
        let repeats_outer = |(&path, row): (&usize, &DiffRow)| {
            row.repeats(ranges.get(&sides.paths.parent(path)?)?).then_some(path)
        };
        let implied: BTreeSet<_> = ranges.iter().filter_map(repeats_outer).collect();
        for (path, row) in &mut ranges {
            row.is_implied = implied.contains(path);
        }
        let mut of_other_length = Vec::new();
        for path in sides.of_other_length() {
            if let Some(row) = ranges.get_mut(&path) {
                of_other_length.extend(row.has_interval().then(|| row.name.clone()));
                row.drop_interval();
            }
        }
        for (&path, row) in ranges.iter_mut().filter(|it| it.1.status == DiffStatus::Failed) {
            row.causes = causes::of(&sides, &[path].into());
        }
        let (coverage, [minor_ranges, minor_kernels]) = Coverage::of(&sides, &ranges, &kernels);
        let mut comparison = Self {
            inputs,
            rules,
            steps,
            ranges: sorted(ranges.into_values().chain(minor_ranges)),
            kernels: sorted(kernels.into_values().chain(minor_kernels)),
            coverage,
            of_other_length,
            launches_outside: sides.outside(),
        };
        // A change that moves work about, and wins on the whole, is no regression.
        if comparison.deciding_steps().is_some_and(|steps| steps.status == DiffStatus::Faster) {
            let rows = comparison.ranges.iter_mut().chain(&mut comparison.kernels);
            for row in rows.filter(|row| row.status == DiffStatus::Failed) {
                row.status = DiffStatus::Slower;
            }
        }
        comparison
    }

    /// The steps, if they pass or fail the gate by themselves.
    pub fn deciding_steps(&self) -> Option<&StepChange> {
        self.steps.as_ref().filter(|steps| steps.settles_the_gate())
    }

    pub fn rows(&self) -> impl Iterator<Item = &DiffRow> {
        self.ranges.iter().chain(&self.kernels)
    }
}

fn sorted(rows: impl Iterator<Item = DiffRow>) -> Vec<DiffRow> {
    let has_failed = |row: &DiffRow| row.status == DiffStatus::Failed;
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| has_failed(b).cmp(&has_failed(a)).then(b.weight().total_cmp(&a.weight())));
    rows
}
