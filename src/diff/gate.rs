//! Whether a comparison passes, and what a reader must know to trust it.

use super::noise::{FEWEST_RUNS, FEWEST_SAMPLES};
use super::{Comparison, Input, Row, Status};
use crate::views::summary;
use clap::ValueEnum;
use kerntally_collector::profile::Tracing;
use kerntally_collector::text::grouped;
use serde::Serialize;
use std::collections::BTreeSet;

const MOST_NAMED: usize = 3;

/// Why a comparison may have missed a regression.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Doubt {
    /// A run, or the filter, leaves no timed kernel
    NoKernels,
    /// A run is incomplete
    Lost,
    /// A major range has no kernels in the new runs
    Vanished,
    /// A major share of the GPU time has too few calls for an interval
    FewSamples,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// There was no threshold.
    Compared,
    Passed,
    Failed,
    Refused,
}

pub struct Verdict {
    pub outcome: Outcome,
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn of(comparison: &Comparison, allowed: &[Doubt]) -> Self {
        let (mut refusals, mut warnings) = (Vec::new(), warnings(comparison));
        let is_gate = comparison.rules.threshold.is_some();
        for (doubt, text) in doubts(comparison) {
            match doubt.to_possible_value().filter(|_| is_gate && !allowed.contains(&doubt)) {
                Some(flag) => refusals.push(format!("{text} (--allow {})", flag.get_name())),
                None => warnings.push(text),
            }
        }
        let outcome = match () {
            _ if !is_gate => Outcome::Compared,
            _ if !refusals.is_empty() => Outcome::Refused,
            _ if comparison.rows().any(|row| row.status == Status::Failed) => Outcome::Failed,
            _ => Outcome::Passed,
        };
        Self { outcome, refusals, warnings }
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    Some(match names.split_at_checked(MOST_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.first().map(|_| names.join(", "))?,
    })
}

fn major<'a>(rows: impl Iterator<Item = &'a Row>, test: impl Fn(&Row) -> bool) -> Option<String> {
    listed(rows.filter(|row| row.is_major && test(row)).map(|row| &row.name))
}

fn doubts(comparison: &Comparison) -> Vec<(Doubt, String)> {
    let mut doubts = Vec::new();
    for Input { name, results } in comparison.inputs.iter().flatten() {
        if results.profile.counts().kernels == 0 {
            doubts.push((Doubt::NoKernels, format!("{name} has no timed kernel")));
        }
        if !results.run.is_complete(&results.profile) {
            let verdict = summary::verdict(results);
            doubts.push((Doubt::Lost, format!("{name} is {}", verdict.trim_end_matches('.'))));
        }
    }
    let has_kernels = doubts.iter().all(|doubt| doubt.0 != Doubt::NoKernels);
    if has_kernels && comparison.kernels.is_empty() {
        doubts.push((Doubt::NoKernels, "no range with kernels matches --filter".into()));
    }
    if let Some(names) = major(comparison.ranges.iter(), |row| row.status == Status::Vanished) {
        doubts.push((Doubt::Vanished, format!("the new side has no kernels in {names}")));
    }
    let (share, names) = &comparison.unjudged;
    let has_none = !comparison.rows().any(Row::has_interval);
    if let Some(names) = listed(names).filter(|_| *share >= comparison.rules.min_share || has_none)
    {
        let text = format!(
            "{:.1}% of the new GPU time cannot be judged, in {names}: each side needs \
            {FEWEST_SAMPLES} calls or {FEWEST_RUNS} runs of it",
            100.0 * share
        );
        doubts.push((Doubt::FewSamples, text));
    }
    doubts
}

fn warnings(comparison: &Comparison) -> Vec<String> {
    let gpus = |input: &Input| {
        let processes = input.results.profile.processes.iter();
        let devices = processes.filter(|it| it.tracing == Tracing::On).flat_map(|it| &it.devices);
        let used = devices.filter(|device| device.totals.kernels > 0);
        used.filter_map(|device| device.name.clone()).collect::<BTreeSet<_>>()
    };
    let inputs = || comparison.inputs.iter().flatten();
    let mut warnings = Vec::new();
    if inputs().map(gpus).filter(|it| !it.is_empty()).collect::<BTreeSet<_>>().len() > 1 {
        let [old, new] = comparison.inputs.each_ref().map(|side| {
            listed(&side.iter().flat_map(gpus).collect::<BTreeSet<_>>()).unwrap_or("none".into())
        });
        warnings.push(format!("the GPUs differ: {old} on the old side, {new} on the new"));
    }
    if inputs().any(|input| input.results.profile.has_estimates()) {
        warnings.push("times marked ~ are estimates of --budget".into());
    }
    if let Some([old, new]) = comparison.launches_outside.filter(|[old, new]| old != new) {
        let [old, new] = [old, new].map(grouped);
        warnings.push(format!(
            "launches outside any range went from {old} to {new} a run; only a range tells extra \
            launches from a longer run"
        ));
    }
    let is_undecided = |row: &Row| {
        let share = row.change.map(|change| change.share);
        let is_large = share.zip(comparison.rules.threshold).is_some_and(|(it, most)| it > most);
        row.status == Status::WithinNoise && is_large
    };
    if let Some(names) = major(comparison.rows(), is_undecided) {
        warnings.push(format!("above the threshold but within the noise: {names}"));
    }
    warnings
}
