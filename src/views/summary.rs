//! The first lines of a report, and its last.

use super::{by_device, by_metric, slowdown, units};
use crate::results::Results;
use kerntally_collector::profile::{Process, Profile, Tracing};
use kerntally_collector::text::counted;
use std::collections::BTreeSet;

const MAX_DEVICES: usize = 8;
const MAX_WARNINGS: usize = 5;

/// The wall time and how busy each device was, which tells whether the program is GPU-bound.
pub fn heading(profile: &Profile) -> Vec<String> {
    let roughly = |figure| units::roughly(figure, profile.has_estimates());
    let mut first = format!("Wall time {}", units::time(profile.wall_ns()));
    let parts = profile.processes.iter().filter(|process| process.part.is_some());
    let repeats =
        parts.clone().count() - parts.map(Process::whole_id).collect::<BTreeSet<_>>().len();
    if let processes @ 2.. = profile.processes.len() - repeats {
        first += &format!(" in {}", counted(processes as u64, "process"));
    }
    if profile.gpu_is_known() {
        let kernels = counted(profile.counts().all_kernels(), "kernel");
        first += &format!(", GPU time {} in {kernels}", roughly(units::time(profile.gpu_ns())));
    }
    let mut lines = vec![first];

    let gpus = by_device::gpus(profile);
    for gpu in gpus.iter().take(MAX_DEVICES) {
        lines.push(format!(
            "{}: busy {} of the {} from its first kernel to its last",
            gpu.label,
            roughly(units::percent(gpu.busy_ns(), gpu.span_ns())),
            units::time(gpu.span_ns()),
        ));
    }
    if gpus.len() > MAX_DEVICES {
        lines.push(format!(
            "and {} more; see `kerntally report --by device`",
            gpus.len() - MAX_DEVICES
        ));
    }
    lines.extend(slowdown::line(profile));
    lines
}

/// What the processes said while they ran, for a later reader.
pub fn warnings(profile: &Profile) -> Vec<String> {
    let distinct: BTreeSet<_> =
        profile.processes.iter().flat_map(|process| &process.warnings).collect();
    let all = distinct.into_iter().take(MAX_WARNINGS).cloned().chain(by_metric::warning(profile));
    all.map(|warning| format!("Warning: {warning}.")).collect()
}

/// Whether anything was lost, and what.
pub fn verdict(results: &Results) -> String {
    let counts = results.profile.counts();
    let mut losses = counts.losses();
    let mut add_processes = |is_affected: &dyn Fn(&&Process) -> bool, what: &str| {
        let affected = results.profile.processes.iter().filter(is_affected).count() as u64;
        losses.extend((affected > 0).then(|| format!("{} {what}", counted(affected, "process"))));
    };
    add_processes(
        &|it| !it.finished && it.part.is_none() && !results.unsaved.contains(&it.id),
        "killed or still running",
    );
    add_processes(
        &|process| !process.finished && process.part.is_some(),
        "with kernels still running at the snapshot",
    );
    add_processes(
        &|process| process.tracing == Tracing::Unavailable,
        "without CUPTI, so without GPU times",
    );
    let unreadable = results.unreadable.len() as u64;
    losses
        .extend((unreadable > 0).then(|| format!("{} unreadable", counted(unreadable, "profile"))));
    losses.extend(
        results.run.missing.iter().filter(|line| !results.unreadable.contains(line)).cloned(),
    );

    let mut verdict = if losses.is_empty() {
        "Complete: nothing was lost.".into()
    } else {
        format!("INCOMPLETE: {}.", losses.join("; "))
    };
    let remarks = counts.remarks();
    if !remarks.is_empty() {
        verdict += &format!(" Note: {}.", remarks.join("; "));
    }
    verdict
}
