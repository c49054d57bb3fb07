//! Compares two sets of runs: each range per call, and each kernel per launch.

mod causes;
pub mod gate;
mod noise;
mod side;

pub use causes::Cause;
pub use noise::Change;
pub use side::Input;

use crate::paths::Paths;
use kerntally_collector::kernel_names;
use kerntally_collector::profile::RowKind;
use kerntally_collector::stats::total;
use noise::Mean;
use regex_lite::Regex;
use side::{Run, Work};
use std::collections::{BTreeMap, BTreeSet};

/// The old side, then the new one.
pub type Both<T> = [T; 2];

pub struct Rules {
    /// As shares, not percent.
    pub threshold: Option<f64>,
    pub min_share: f64,
    pub filter: Option<Regex>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// Slower by more than the threshold, in a major row.
    Failed,
    Slower,
    Faster,
    WithinNoise,
    TooFewSamples,
    New,
    Vanished,
}

pub struct Row {
    /// `None` for a kernel.
    pub path: Option<usize>,
    pub name: String,
    pub counts: Both<u64>,
    /// Nanoseconds for each call or launch.
    pub means: Both<Option<f64>>,
    /// Of each side's GPU time.
    pub shares: Both<f64>,
    pub change: Option<Change>,
    pub is_estimate: bool,
    pub is_major: bool,
    pub status: Status,
    /// Only of a range that failed.
    pub causes: Vec<Cause>,
}

impl Row {
    fn new(name: String, works: Both<Vec<&Work>>, shares: Both<f64>) -> Self {
        let has_kernels = works.each_ref().map(|it| it.iter().any(|work| work.sum.kernels > 0));
        let counts = works.each_ref().map(|it| total(it.iter().map(|work| work.count)));
        Self {
            path: None,
            name,
            counts,
            means: [None; 2],
            shares,
            change: None,
            is_estimate: works.iter().flatten().any(|work| work.sum.is_estimate()),
            is_major: false,
            status: match has_kernels {
                [_, false] => Status::Vanished,
                [false, _] if counts[0] == 0 => Status::New,
                _ => Status::TooFewSamples,
            },
            causes: Vec::new(),
        }
    }

    fn judged(mut self, runs: Both<Vec<Mean>>, rules: &Rules) -> Self {
        self.means = runs.each_ref().map(|runs| noise::mean(runs));
        self.is_major = self.share() >= rules.min_share;
        if self.status == Status::TooFewSamples {
            self.change = Change::between(&runs[0], &runs[1]);
        }
        if let Some(Change { share, interval: Some([low, high]) }) = self.change {
            let is_too_large = self.is_major && rules.threshold.is_some_and(|most| share > most);
            self.status = match () {
                _ if low > 0.0 && is_too_large => Status::Failed,
                _ if low > 0.0 => Status::Slower,
                _ if high < 0.0 => Status::Faster,
                _ => Status::WithinNoise,
            };
        }
        self
    }

    pub fn share(&self) -> f64 {
        self.shares[0].max(self.shares[1])
    }

    pub fn has_interval(&self) -> bool {
        self.change.is_some_and(|change| change.interval.is_some())
    }

    /// About how much of the GPU time came or went with it.
    fn weight(&self) -> f64 {
        let ratio = self.change.map_or(0.0, |change| 1.0 + change.share);
        if ratio > 1.0 {
            self.shares[1] * (1.0 - 1.0 / ratio)
        } else {
            self.share() * (1.0 - ratio)
        }
    }
}

pub struct Comparison<'a> {
    pub inputs: &'a Both<Vec<Input>>,
    pub rules: &'a Rules,
    /// Failures first, and then by how much GPU time they moved.
    pub ranges: Vec<Row>,
    pub kernels: Vec<Row>,
    /// The share of the GPU time in ranges, or outside any, that nothing with an interval covers,
    /// and the rows that have the most of it.
    pub unjudged: (f64, Vec<String>),
    /// Where kernels outside any range are a major share.
    pub launches_outside: Option<Both<u64>>,
}

impl<'a> Comparison<'a> {
    pub fn of(inputs: &'a Both<Vec<Input>>, rules: &'a Rules) -> Self {
        let profiles = || inputs.iter().flatten().map(|input| &input.results.profile);
        let mangled: BTreeSet<_> = profiles().flat_map(|it| it.names.iter().cloned()).collect();
        let mangled = Vec::from_iter(mangled);
        let names = kernel_names::readable(&mangled);
        let short_names = mangled.iter().zip(&names).map(|(a, b)| (&**a, &*b.short)).collect();

        let mut paths = Paths::default();
        let numbers: Vec<_> = profiles().map(|profile| paths.add(profile)).collect();
        let folds = paths.folds();
        let mut old = Vec::from_iter(profiles().zip(numbers).map(|(profile, numbers)| {
            let numbers: Vec<_> = numbers.into_iter().map(|number| folds[number]).collect();
            Run::of(profile, &numbers, paths.len(), &short_names)
        }));
        let new = old.split_off(inputs[0].len());
        let is_wanted =
            |path| rules.filter.as_ref().is_none_or(|it| it.is_match(&paths.text(path)));
        let wanted = (0..paths.len()).map(is_wanted).collect();
        let sides = Sides { runs: [old, new], paths, wanted, rules };

        let (mut ranges, mut kernels) = (sides.ranges(), sides.kernels());
        let unjudged = sides.unjudged(&ranges, &kernels);
        for rows in [&mut ranges, &mut kernels] {
            let has_failed = |row: &Row| row.status == Status::Failed;
            rows.sort_by(|a, b| {
                let by_weight = b.weight().total_cmp(&a.weight());
                has_failed(b).cmp(&has_failed(a)).then(by_weight)
            });
        }
        Self { inputs, rules, ranges, kernels, unjudged, launches_outside: sides.outside() }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.ranges.iter().chain(&self.kernels)
    }
}

struct Sides<'a> {
    runs: Both<Vec<Run<'a>>>,
    paths: Paths,
    /// For each path, whether the filter lets it in.
    wanted: Vec<bool>,
    rules: &'a Rules,
}

impl Sides<'_> {
    fn each<'s, T>(&'s self, of: impl Fn(&'s [Run<'s>]) -> T) -> Both<T> {
        self.runs.each_ref().map(|runs| of(runs))
    }

    fn is_range(&self, path: usize) -> bool {
        matches!(self.paths.label(path).kind, RowKind::Range | RowKind::Folded)
    }

    fn shares(&self, path: usize) -> Both<f64> {
        self.each(|runs| side::share(runs, |run| run.ranges[path].sum.gpu_ns))
    }

    fn ranges(&self) -> Vec<Row> {
        let row = |path: usize| {
            let works = self.each(|runs| Vec::from_iter(runs.iter().map(|run| &run.ranges[path])));
            works.iter().flatten().find(|work| work.sum.kernels > 0)?;
            let means = works.each_ref().map(|it| it.iter().filter_map(|it| it.mean()).collect());
            let row = Row::new(self.paths.text(path), works, self.shares(path));
            let mut row = Row { path: Some(path), ..row.judged(means, self.rules) };
            if row.status == Status::Failed {
                row.causes = causes::of(&self.runs, &self.paths, path);
            }
            Some(row)
        };
        let paths = (0..self.paths.len()).filter(|&it| self.wanted[it] && self.is_range(it));
        paths.filter_map(row).collect()
    }

    fn places<'s>(&self, run: &'s Run, kernel: &str) -> impl Iterator<Item = (usize, &'s Work)> {
        let places = run.kernels.get(kernel).into_iter().flatten();
        places.map(|(&path, work)| (path, work)).filter(|&(path, _)| self.wanted[path])
    }

    fn kernels(&self) -> Vec<Row> {
        let names: BTreeSet<_> =
            self.runs.iter().flatten().flat_map(|run| run.kernels.keys()).collect();
        names.into_iter().filter_map(|name| self.kernel(name)).collect()
    }

    /// One kernel has other sizes in other ranges. So every run weighs the ranges that all runs
    /// launched it in alike, and a different mix of ranges is no change.
    fn kernel(&self, name: &str) -> Option<Row> {
        let all = Vec::from_iter(self.runs.iter().flatten());
        let mut launches: BTreeMap<usize, (usize, u64)> = BTreeMap::new();
        for (path, work) in all.iter().flat_map(|run| self.places(run, name)) {
            let (runs, count) = launches.entry(path).or_default();
            *runs += usize::from(work.mean().is_some());
            *count = count.saturating_add(work.count);
        }
        launches.first_key_value()?;
        let with_kernel = all.iter().filter(|run| self.places(run, name).next().is_some()).count();
        launches.retain(|_, (runs, _)| *runs == with_kernel);

        let mean = |run: &Run| {
            let weight = |path, work: &Work| match launches.is_empty() {
                true => Some(work.count as f64),
                false => launches.get(&path).map(|it| it.1 as f64),
            };
            let part = |(path, work)| Some((weight(path, work)?, work.mean()?));
            let parts: Vec<_> = self.places(run, name).filter_map(part).collect();
            let whole: f64 = parts.iter().map(|part| part.0).sum();
            (whole > 0.0).then(|| Mean::weighted(parts.into_iter().map(|(w, it)| (w / whole, it))))
        };
        let works = self.each(|runs| {
            runs.iter().flat_map(|run| self.places(run, name)).map(|place| place.1).collect()
        });
        let time = |run: &Run| total(self.places(run, name).map(|place| place.1.sum.gpu_ns));
        let row = Row::new(name.into(), works, self.each(|runs| side::share(runs, time)));
        Some(row.judged(self.each(|runs| runs.iter().filter_map(mean).collect()), self.rules))
    }

    /// A range around the whole program has one call, and that is no gap if its children are judged.
    /// Only a range shows extra launches, so a kernel's own row counts only outside every range.
    fn unjudged(&self, ranges: &[Row], kernels: &[Row]) -> (f64, Vec<String>) {
        let judged_ranges: BTreeSet<_> =
            ranges.iter().filter(|it| it.has_interval()).filter_map(|it| it.path).collect();
        let judged_kernels: BTreeSet<_> =
            kernels.iter().filter(|it| it.has_interval()).map(|it| it.name.as_str()).collect();
        let mut gaps: BTreeMap<String, f64> = BTreeMap::new();
        for run in &self.runs[1] {
            for &kernel in run.kernels.keys() {
                for (path, work) in self.places(run, kernel) {
                    let name = match self.paths.ancestry(path).find(|&it| self.is_range(it)) {
                        _ if self.paths.ancestry(path).any(|it| judged_ranges.contains(&it)) => {
                            None
                        }
                        Some(range) => Some(self.paths.text(range)),
                        None => (!judged_kernels.contains(kernel)).then(|| kernel.into()),
                    };
                    let whole = run.gpu_ns.max(1) as f64 * self.runs[1].len() as f64;
                    if let Some(name) = name {
                        *gaps.entry(name).or_default() += work.sum.gpu_ns as f64 / whole;
                    }
                }
            }
        }
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_by(|a, b| b.1.total_cmp(&a.1));
        (gaps.iter().map(|gap| gap.1).sum(), gaps.into_iter().map(|gap| gap.0).collect())
    }

    fn outside(&self) -> Option<Both<u64>> {
        let path =
            (0..self.paths.len()).find(|&it| self.paths.label(it).kind == RowKind::NoRange)?;
        let is_major = self.shares(path).iter().any(|&share| share >= self.rules.min_share);
        let launches = |runs: &[Run]| {
            total(runs.iter().map(|run| run.ranges[path].sum.kernels)) / runs.len() as u64
        };
        (self.wanted[path] && is_major).then(|| self.each(launches))
    }
}
