//! Both sides' runs, and the rows that compare them.

use super::noise::Mean;
use super::side::{self, ComparedRun, TimedWork, per_unit};
use super::{Both, DiffRow, Input, Rules, lengths};
use crate::path_index::PathIndex;
use foldhash::HashMap;
use kerntally_collector::base::stats::total;
use kerntally_collector::profile::RowKind;
use std::collections::{BTreeMap, BTreeSet};

/// The runs of both sides, with their paths numbered alike.
pub struct Sides<'a> {
    pub runs: Both<Vec<ComparedRun<'a>>>,
    pub paths: PathIndex,
    pub rules: &'a Rules,
    /// For each path, whether the filter lets it in.
    wanted: Vec<bool>,
}

impl<'a> Sides<'a> {
    /// `steps` is how many each run has, if all have steps of one name.
    pub fn of(
        inputs: &Both<Vec<Input>>,
        rules: &'a Rules,
        short_names: &HashMap<&str, &'a str>,
        steps: Option<&[u64]>,
    ) -> Self {
        let profiles = || inputs.iter().flatten().map(|input| &input.results.profile);
        let mut paths = PathIndex::default();
        let numbers: Vec<_> = profiles().map(|profile| paths.add(profile)).collect();
        let mut runs = loop {
            let folds = paths.folds();
            let runs = Vec::from_iter(profiles().zip(&numbers).map(|(profile, numbers)| {
                let numbers: Vec<_> = numbers.iter().map(|&number| folds[number]).collect();
                ComparedRun::of(profile, &numbers, paths.len(), short_names)
            }));
            if !lengths::fold_numbered(&mut paths, &runs) {
                break runs;
            }
        };
        if let Some(steps) = steps {
            lengths::compare_per_step(&mut runs, steps);
        }
        let is_wanted =
            |path| rules.filter.as_ref().is_none_or(|it| it.is_match(&paths.text(path)));
        let wanted: Vec<_> = (0..paths.len()).map(is_wanted).collect();
        for run in &mut runs {
            run.count_only(|path| paths.ancestry(path).any(|it| wanted[it]));
        }
        let new = runs.split_off(inputs[0].len());
        Self { runs: [runs, new], paths, wanted, rules }
    }

    pub fn each<'s, T>(&'s self, of: impl Fn(&'s [ComparedRun<'a>]) -> T) -> Both<T> {
        self.runs.each_ref().map(|runs| of(runs))
    }

    pub fn is_range(&self, path: usize) -> bool {
        matches!(self.paths.label(path).kind, RowKind::Range | RowKind::Folded)
    }

    fn shares(&self, path: usize) -> Both<f64> {
        self.each(|runs| side::share(runs, |run| run.ranges[path].sum.gpu_ns))
    }

    pub fn ranges(&self) -> BTreeMap<usize, DiffRow> {
        let row = |path: usize| {
            let works = self.each(|runs| Vec::from_iter(runs.iter().map(|run| &run.ranges[path])));
            works.iter().flatten().find(|work| work.sum.kernels > 0)?;
            let means = works.each_ref().map(|it| it.iter().filter_map(|it| it.mean()).collect());
            let row = DiffRow::new(self.paths.text(path), works, self.shares(path));
            Some((path, row.judged(means, self.rules).of_ranges()))
        };
        let paths = (0..self.paths.len()).filter(|&it| self.wanted[it] && self.is_range(it));
        let is_near = |&path: &usize| self.paths.ancestry(path).nth(self.rules.depth).is_none();
        paths.filter(is_near).filter_map(row).collect()
    }

    /// The wanted paths in which a run launched a kernel.
    pub fn places<'s>(&self, run: &'s ComparedRun, kernel: &str) -> Vec<(usize, &'s TimedWork)> {
        let places = run.kernels.get(kernel).into_iter().flatten();
        places.map(|(&path, work)| (path, work)).filter(|&(path, _)| self.wanted[path]).collect()
    }

    pub fn kernels(&self) -> BTreeMap<&'a str, DiffRow> {
        let names: BTreeSet<_> =
            self.runs.iter().flatten().flat_map(|run| run.kernels.keys().copied()).collect();
        let row = |name| Some((name, self.pooled(name, |run| self.places(run, name))?));
        names.into_iter().filter_map(row).collect()
    }

    /// One row for parts of unequal sizes, such as a kernel's launches in each range. Every run
    /// weighs the parts that all runs have alike, so a different mix of them is no change.
    pub fn pooled<'s, K: Ord>(
        &'s self,
        name: &str,
        parts_of: impl Fn(&'s ComparedRun<'a>) -> Vec<(K, &'s TimedWork)>,
    ) -> Option<DiffRow> {
        let parts = self.each(|runs| Vec::from_iter(runs.iter().map(&parts_of)));
        let mut counts: BTreeMap<&K, (usize, f64)> = BTreeMap::new();
        for (key, work) in parts.iter().flatten().flatten() {
            let (runs, count) = counts.entry(key).or_default();
            *runs += usize::from(work.mean().is_some());
            *count += work.units();
        }
        counts.first_key_value()?;
        let with_parts = parts.iter().flatten().filter(|parts| !parts.is_empty()).count();
        counts.retain(|_, (runs, _)| *runs == with_parts);

        let mean = |parts: &Vec<(K, &TimedWork)>| {
            let weight = |key, work: &TimedWork| match counts.is_empty() {
                true => Some(work.units()),
                false => counts.get(key).map(|it| it.1),
            };
            let weighed = parts.iter().filter_map(|(key, it)| Some((weight(key, it)?, it.mean()?)));
            let parts = Vec::from_iter(weighed);
            let whole: f64 = parts.iter().map(|part| part.0).sum();
            (whole > 0.0).then(|| Mean::weighted(parts.into_iter().map(|(w, it)| (w / whole, it))))
        };
        let works = parts.each_ref().map(|runs| runs.iter().flatten().map(|it| it.1).collect());
        let time = |run| total(parts_of(run).iter().map(|part| part.1.sum.gpu_ns));
        let row = DiffRow::new(name.into(), works, self.each(|runs| side::share(runs, time)));
        let means = parts.each_ref().map(|runs| runs.iter().filter_map(mean).collect());
        Some(row.judged(means, self.rules))
    }

    /// The ranges that each process calls once, such as `main`, and that hold another number of
    /// steps on each side.
    pub fn of_other_length(&self) -> Vec<usize> {
        let mut differs = vec![false; self.paths.len()];
        for path in (0..differs.len()).rev() {
            let Some(parent) = self.paths.parent(path) else { continue };
            let all = || self.runs.iter().flatten();
            if all().all(|run| run.calls_once(parent) && run.ranges[path].sum.kernels > 0) {
                let [old, new] =
                    self.each(|runs| per_unit(runs, parent, |run| run.ranges[path].count));
                differs[parent] |= differs[path] || old != new;
            }
        }
        (0..differs.len()).filter(|&path| differs[path]).collect()
    }

    pub fn outside(&self) -> Option<Both<u64>> {
        let path =
            (0..self.paths.len()).find(|&it| self.paths.label(it).kind == RowKind::NoRange)?;
        let is_major = self.shares(path).iter().any(|&share| share >= self.rules.min_share);
        let launches = |runs: &[ComparedRun]| {
            total(runs.iter().map(|run| run.ranges[path].sum.kernels)) / runs.len() as u64
        };
        (self.wanted[path] && is_major).then(|| self.each(launches))
    }
}
