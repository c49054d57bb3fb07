//! How a whole step has changed, for the top of a comparison.

use super::{diagnosis, units};
use crate::diff::StepChange;
use kerntally_collector::profile::Finding;
use serde_json::{Value, json};

/// `judgement` is the change, its interval and its status.
pub fn lines(steps: &StepChange, judgement: &str) -> Vec<String> {
    let time = |ns: f64| units::roughly(units::time(ns.round() as u64), steps.is_estimate);
    let [wall, gpu] = [steps.wall_ns, steps.gpu_ns].map(|both| both.map(time).join(" → "));
    let busy = steps.busy_share.map(|share| format!("{:.1}%", 100.0 * share)).join(" → ");
    let all = [&steps.came[..], &steps.went].concat();
    let finding = |word: &str, it: &Finding| {
        let subject = diagnosis::subject(it, &all);
        format!("{word}: {subject}, {} a step.", time(it.ns_per_step as f64))
    };
    let first = [
        format!("Step time ({}): {wall}, {judgement}.", steps.name),
        format!("GPU time per step: {gpu}. Busy: {busy}."),
    ];
    let came = steps.came.iter().map(|it| finding("New finding", it));
    first.into_iter().chain(came).chain(steps.went.iter().map(|it| finding("Gone", it))).collect()
}

pub fn json(steps: &StepChange, status: &str) -> Value {
    json!({
        "name": steps.name,
        "status": status,
        "wall_ns": steps.wall_ns,
        "gpu_ns": steps.gpu_ns,
        "busy_share": steps.busy_share,
        "change": steps.change.share,
        "change_interval": steps.change.interval,
        "findings_came": steps.came,
        "findings_went": steps.went,
    })
}
