//! How much of the new GPU time could have got slower without any row failing.

use super::side::{ComparedRun, per_unit};
use super::sides::Sides;
use super::{DiffRow, DiffStatus, causes};
use std::collections::{BTreeMap, BTreeSet};

/// An interval that reaches this far past the threshold shows nothing.
pub const WIDEST: f64 = 0.2;

/// GPU time, by the innermost range that it is in, or by kernel outside any.
#[derive(Default)]
pub struct Gap(BTreeMap<String, f64>);

impl Gap {
    pub fn share(&self) -> f64 {
        self.0.values().sum()
    }

    /// The largest first.
    pub fn names(&self) -> Vec<&String> {
        let mut names = Vec::from_iter(self.0.keys());
        names.sort_by(|a, b| self.0[*b].total_cmp(&self.0[*a]));
        names
    }
}

/// How much of the new GPU time the comparison could judge.
#[derive(Default)]
pub struct Coverage {
    /// With nothing on the old side to compare it with.
    pub new: Gap,
    /// With no interval, or too wide a one.
    pub unjudged: Gap,
    /// With an interval that reaches past the threshold, and the furthest that one does.
    pub noisy: Gap,
    pub most_hidden: f64,
    /// Major ranges with too few calls, inside one that has enough.
    pub only_in_parents: Vec<String>,
}

impl Coverage {
    /// Also gives a row each for the minor ranges and kernels that no major range vouches for, if
    /// they are major together.
    pub fn of(
        sides: &Sides,
        ranges: &BTreeMap<usize, DiffRow>,
        kernels: &BTreeMap<&str, DiffRow>,
    ) -> (Self, [Option<DiffRow>; 2]) {
        let most = sides.rules.threshold.unwrap_or(f64::MAX);
        let mut hidden = vec![f64::INFINITY; sides.paths.len()];
        let major = ranges.iter().filter(|(_, row)| row.is_major);
        for (&path, row) in major {
            hidden[path] = row.hidden();
        }
        inherit(sides, &mut hidden);
        let minor_ranges = minor_ranges(sides, ranges, &mut hidden, most);

        let is_pooled = |kernel: &str, path: usize| {
            hidden[path] > most && kernels.get(kernel).is_some_and(is_minor_and_compared)
        };
        let minor_kernels = sides.pooled("(minor kernels)", |run| {
            let places = |&name| sides.places(run, name).into_iter().map(move |it| (name, it));
            let places = run.kernels.keys().flat_map(places);
            let pooled = places.filter(|&(name, (path, _))| is_pooled(name, path));
            pooled.map(|(name, (path, work))| ((name, path), work)).collect()
        });

        let mut coverage = Self::default();
        for run in &sides.runs[1] {
            for (&kernel, row) in kernels {
                let judge = if row.is_major { Some(row) } else { minor_kernels.as_ref() };
                let judge = judge.filter(|_| row.change.is_some());
                for (path, work) in sides.places(run, kernel) {
                    let range = sides.paths.ancestry(path).find(|&it| sides.is_range(it));
                    let launches = launch_ratio(sides, kernel, path, range);
                    let own = judge.map_or(f64::INFINITY, DiffRow::hidden).max(0.0);
                    let hidden = hidden[path].min((1.0 + own) * launches - 1.0);
                    let is_new =
                        |path| ranges.get(&path).is_some_and(|it| it.status == DiffStatus::New);
                    let gap = match () {
                        _ if hidden <= most => continue,
                        _ if hidden <= most + WIDEST => {
                            coverage.most_hidden = coverage.most_hidden.max(hidden);
                            &mut coverage.noisy
                        }
                        _ if range.map_or(launches.is_infinite(), is_new) => &mut coverage.new,
                        _ => &mut coverage.unjudged,
                    };
                    let name = range.map_or(kernel.into(), |range| sides.paths.text(range));
                    let whole = run.gpu_ns.max(1) as f64 * sides.runs[1].len() as f64;
                    *gap.0.entry(name).or_default() += work.sum.gpu_ns as f64 / whole;
                }
            }
        }
        let is_only_in_parent = |&(&path, row): &(&usize, &DiffRow)| {
            row.is_major && row.status == DiffStatus::TooFewSamples && hidden[path].is_finite()
        };
        coverage.only_in_parents =
            ranges.iter().filter(is_only_in_parent).map(|(_, row)| row.name.clone()).collect();
        (coverage, [minor_ranges, minor_kernels].map(|row| row.filter(|row| row.is_major)))
    }
}

fn is_minor_and_compared(row: &DiffRow) -> bool {
    !row.is_major && row.change.is_some()
}

/// A range vouches for all that is in it.
fn inherit(sides: &Sides, hidden: &mut [f64]) {
    for path in 0..hidden.len() {
        if let Some(parent) = sides.paths.parent(path) {
            hidden[path] = hidden[path].min(hidden[parent]);
        }
    }
}

fn minor_ranges(
    sides: &Sides,
    ranges: &BTreeMap<usize, DiffRow>,
    hidden: &mut [f64],
    most: f64,
) -> Option<DiffRow> {
    let mut members = BTreeSet::new();
    for (&path, _) in ranges.iter().filter(|it| is_minor_and_compared(it.1)) {
        if hidden[path] > most && !sides.paths.ancestry(path).any(|it| members.contains(&it)) {
            members.insert(path);
        }
    }
    let mut row = sides.pooled("(minor ranges)", |run| {
        members.iter().map(|&path| (path, &run.ranges[path])).collect()
    })?;
    if row.status == DiffStatus::Failed {
        row.causes = causes::of(sides, &members);
    }
    for &path in &members {
        hidden[path] = hidden[path].min(row.hidden());
    }
    inherit(sides, hidden);
    Some(row.of_ranges())
}

/// A kernel's own row cannot show extra launches. Outside any range, nothing tells them from a
/// longer run. It is at least 1, and infinite if the old side has no such launch.
fn launch_ratio(sides: &Sides, kernel: &str, path: usize, range: Option<usize>) -> f64 {
    let launches =
        |run: &ComparedRun| run.kernels.get(kernel).and_then(|it| it.get(&path)).map(|it| it.count);
    if !sides.runs[0].iter().any(|run| launches(run).is_some()) {
        return f64::INFINITY;
    }
    range.map_or(1.0, |range| {
        let [old, new] = sides.each(|runs| per_unit(runs, range, |run| launches(run).unwrap_or(0)));
        (new / old).max(1.0)
    })
}
