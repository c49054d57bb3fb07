//! Compares whole steps, whatever their time went to.

use super::noise::{self, Change, Mean};
use super::{Both, DiffStatus, Input, Rules};
use kerntally_collector::base::stats::total;
use kerntally_collector::profile::{Diagnosis, Finding, Limit, Steps};

/// A host's speed differs by about this share from one process to the next, and any run may be held
/// up once for about that long. The steps of one run show neither.
const HOST_SPREAD: f64 = 0.04;
const STALL_NS: f64 = 10e6;

/// A step on both sides.
pub struct StepChange {
    pub name: String,
    /// Those of all the processes of each run, old ones first.
    pub counts: Vec<u64>,
    pub wall_ns: Both<f64>,
    pub gpu_ns: Both<f64>,
    pub busy_share: Both<f64>,
    pub change: Change,
    /// It is `Failed` only where steps decide the gate.
    pub status: DiffStatus,
    pub decides: bool,
    pub is_estimate: bool,
    /// The findings that every old run has and no new one, and the reverse.
    pub went: Vec<Finding>,
    pub came: Vec<Finding>,
}

fn wall(diagnosis: &Diagnosis) -> Mean {
    let Steps { timed, wall_mean_ns, wall_stddev_ns, host_mean_ns, .. } = *diagnosis.steps;
    let host_ns = if diagnosis.limit == Limit::Host { wall_mean_ns } else { host_mean_ns };
    let count = timed.max(1) as f64;
    let unseen = (HOST_SPREAD * host_ns as f64).powi(2) + (STALL_NS / count).powi(2);
    let variance = (wall_stddev_ns as f64).powi(2) / count + unseen;
    Mean { value: wall_mean_ns as f64, variance, samples: timed }
}

/// Whether its steps hold half of its GPU time or more, as those of a warm-up do not.
fn stands_for_its_run(Diagnosis { process, steps, .. }: &Diagnosis) -> bool {
    let device = process.devices.iter().find(|device| device.id == steps.device);
    device.is_some_and(|it| steps.gpu_mean_ns.saturating_mul(steps.count) >= it.totals.gpu_ns / 2)
}

fn only_in(side: &[Diagnosis], other: &[Diagnosis]) -> Vec<Finding> {
    let only = |finding: &&Finding| {
        let is_alike = |it: &Finding| (it.cause, &it.path) == (finding.cause, &finding.path);
        let has_it = |run: &Diagnosis| run.findings.iter().any(is_alike);
        side.iter().all(has_it) && !other.iter().any(has_it)
    };
    side[0].findings.iter().filter(only).cloned().collect()
}

impl StepChange {
    /// `None` unless every run has steps of one name.
    pub fn of(inputs: &Both<Vec<Input>>, rules: &Rules) -> Option<Self> {
        let [old, new] = inputs.each_ref().map(|side| {
            side.iter().map(|input| input.results.profile.diagnosis()).collect::<Option<Vec<_>>>()
        });
        let sides = [old?, new?];
        let name = sides[0].first()?.steps.name.clone();
        sides.iter().flatten().all(|run| run.steps.name == name).then_some(())?;

        let mean = |figure: fn(&Steps) -> u64| {
            let sum =
                |runs: &[Diagnosis]| runs.iter().map(|it| figure(it.steps) as f64).sum::<f64>();
            sides.each_ref().map(|runs| sum(runs) / runs.len() as f64)
        };
        let walls = sides.each_ref().map(|runs| Vec::from_iter(runs.iter().map(wall)));
        let change = Change::between(&walls[0], &walls[1])?;
        let wall_ns = [noise::mean(&walls[0])?, noise::mean(&walls[1])?];
        let busy_ns = mean(|steps| steps.busy_mean_ns);

        // A budget times few steps, and slows those.
        let is_estimate = inputs.iter().flatten().any(|it| it.results.profile.has_estimates());
        let is_whole = !is_estimate && sides.iter().flatten().all(stands_for_its_run);
        let decides = is_whole && !rules.is_gpu_only && rules.filter.is_none();
        let is_too_large = decides && rules.threshold.is_some_and(|most| change.share > most);
        let count = |input: &Input| {
            let all = input.results.profile.processes.iter().filter_map(|it| it.steps.as_ref());
            total(all.filter(|steps| steps.name == name).map(|steps| steps.count))
        };
        Some(Self {
            counts: inputs.iter().flatten().map(count).collect(),
            name,
            wall_ns,
            gpu_ns: mean(|steps| steps.gpu_mean_ns),
            busy_share: [0, 1].map(|side| busy_ns[side] / wall_ns[side].max(1.0)),
            change,
            status: DiffStatus::of(change, is_too_large),
            decides,
            is_estimate,
            went: only_in(&sides[0], &sides[1]),
            came: only_in(&sides[1], &sides[0]),
        })
    }

    /// Whether it passes or fails the gate, whatever the ranges and kernels did.
    pub fn settles_the_gate(&self) -> bool {
        self.decides && matches!(self.status, DiffStatus::Failed | DiffStatus::Faster)
    }
}
