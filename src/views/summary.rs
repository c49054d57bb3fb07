//! The first lines of a report, and its warnings.

use super::{by_device, by_metric, slowdown, units};
use crate::results::{Awaited, Over, Spread};
use kerntally_collector::base::text::counted;
use kerntally_collector::profile::{Process, Profile};
use std::collections::{BTreeMap, BTreeSet};

/// How many devices, and how many warnings, a report lists if it has room.
pub const MOST_LISTED: usize = 8;

/// The wall time and how busy each device was, which tells whether the program is GPU-bound.
pub fn heading(profile: &Profile, most_devices: usize) -> Vec<String> {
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
    for gpu in gpus.iter().take(most_devices) {
        lines.push(format!(
            "{}: busy {} of the {} from its first kernel to its last",
            gpu.label,
            roughly(units::percent(gpu.busy_ns(), gpu.span_ns())),
            units::time(gpu.span_ns()),
        ));
    }
    if gpus.len() > most_devices {
        lines.push(format!(
            "and {} more; see `kerntally report --by device`",
            gpus.len() - most_devices
        ));
    }
    lines.extend(slowdown::line(profile));
    lines.extend(yields(profile));
    lines
}

/// For each of the program's own profilers, the longest that any process turned timing off for it.
fn yields(profile: &Profile) -> Vec<String> {
    let mut longest = BTreeMap::new();
    for (library, &ns) in profile.processes.iter().flat_map(|process| &process.yielded_ns) {
        longest.entry(library).and_modify(|it: &mut u64| *it = ns.max(*it)).or_insert(ns);
    }
    let line = |(library, ns)| {
        let time = units::time(ns);
        format!("Timing was off for {time}, while {library} needed CUPTI to itself")
    };
    longest.into_iter().map(line).collect()
}

/// The rank that the others wait for, whether its device or its host is slow.
pub fn straggler(spread: &Spread, profile: &Profile) -> Option<String> {
    let Over { figures: [_, median, max], slowest } = spread.of_compute(profile)?;
    let (ranks, computes_longer) = (spread.ranks(), max - median > median / 100);
    Some(match spread.awaited(profile) {
        Some(Awaited { rank, own_ns, others_ns }) if rank != slowest || !computes_longer => {
            format!(
                "The others of {ranks} ranks wait for rank {rank}: they spend {} on communication, and \
            it only {}. It does not compute longest, so look at its idle time.",
                units::time(others_ns),
                units::time(own_ns),
            )
        }
        _ if computes_longer => format!(
            "Slowest of {ranks} ranks by compute time: rank {slowest}, with {}, {} above the median.",
            units::time(max),
            units::percent(max - median, median)
        ),
        _ => "No rank holds the others up.".into(),
    })
}

/// What the processes said while they ran, for a later reader.
pub fn warnings(profile: &Profile, most: usize) -> Vec<String> {
    let distinct: BTreeSet<_> =
        profile.processes.iter().flat_map(|process| &process.warnings).collect();
    let more =
        (distinct.len() > most).then(|| format!("run.json has {} more", distinct.len() - most));
    let all =
        distinct.into_iter().take(most).cloned().chain(more).chain(by_metric::warning(profile));
    all.map(|warning| format!("Warning: {warning}.")).collect()
}
