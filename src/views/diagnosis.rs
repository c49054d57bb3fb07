//! A step's time, what limits it, and what to fix first, in words.

use super::abbreviate::shorten;
use super::units;
use kerntally_collector::base::text::{counted, grouped};
use kerntally_collector::profile::path_texts::SEPARATOR;
use kerntally_collector::profile::{Cause, Diagnosis, Finding, Limit, MIN_FINDING_SHARE, Profile};

const MAX_NAME_WIDTH: usize = 100;

/// What it is called in a sentence, and the usual remedy.
fn words(cause: Cause) -> [&'static str; 2] {
    match cause {
        Cause::DataLoading => ["Data loading", "Use more workers, or do less for each batch."],
        Cause::GarbageCollection => {
            ["Garbage collection", "Collect less often, or call `gc.freeze()` after start-up."]
        }
        Cause::Synchronization => {
            ["Waiting for the GPU", "Read results less often, or a step later."]
        }
        Cause::PageableCopy => {
            ["Copying pageable memory", "Pin the host's memory, and copy without blocking."]
        }
        Cause::Compilation => ["Compiling or loading code", "Keep shapes fixed, or warm up first."],
        Cause::Allocation => ["Allocating memory", "Reuse buffers, and do not empty the cache."],
        Cause::LaunchBound => {
            ["Launching small kernels", "Use CUDA graphs, fused kernels or larger batches."]
        }
        Cause::Dependency => {
            ["Waiting with work queued", "See what the stream waits for, and who shares the GPU."]
        }
        Cause::HostWork => ["Work on the host", "Shorten it, or do it while the GPU is busy."],
        Cause::Profiler => ["Profiling", "Use --budget."],
        Cause::Copy => ["Copying with no kernel running", "Copy ahead, on a stream of its own."],
        Cause::Communication => {
            ["Communicating with no kernel running", "Overlap it with computing, or send less."]
        }
        Cause::SlowLayer => ["A layer slower than its siblings", "Compare its types and shapes."],
    }
}

fn abbreviated(path: &str) -> String {
    let path = match Vec::from_iter(path.split(SEPARATOR))[..] {
        [first, _, _, .., outer, last] => [first, "…", outer, last].join(SEPARATOR),
        _ => path.into(),
    };
    shorten(&path, MAX_NAME_WIDTH)
}

/// As in `Data loading in train > next at train.py:12`. A path is whole where it would otherwise
/// look like that of another of `all`.
pub fn subject(finding: &Finding, all: &[Finding]) -> String {
    let mut text = String::from(words(finding.cause)[0]);
    let path = finding.path.as_deref().filter(|path| !path.eq_ignore_ascii_case(&text));
    let path = path.map(|path| {
        let short = abbreviated(path);
        let mut paths = all.iter().filter_map(|it| it.path.as_deref());
        let is_unclear = paths.any(|other| other != path && abbreviated(other) == short);
        if is_unclear { path.into() } else { short }
    });
    text += &match (path, finding.scattered) {
        (Some(path), true) => format!(" in several parts of {path}"),
        (None, true) => " in several ranges".into(),
        (Some(path), false) => format!(" in {path}"),
        (None, false) => String::new(),
    };
    // The line of the host's own work is unknown, and this is that of the launch after it.
    let is_before = matches!(finding.cause, Cause::HostWork | Cause::Allocation);
    let word = if is_before { "before" } else { "at" };
    for (word, location) in [(word, &finding.location), (">", &finding.library_location)] {
        text.extend(location.as_ref().map(|location| format!(" {word} {location}")));
    }
    text
}

pub fn lines(profile: &Profile, diagnosis: &Diagnosis) -> Vec<String> {
    let Diagnosis { process, steps, limit, findings } = diagnosis;
    let time = |ns| units::roughly(units::time(ns), profile.has_estimates());
    let share = |ns| units::percent(ns, steps.wall_mean_ns);
    let limit = match limit {
        Limit::Gpu => "the GPU",
        Limit::Host => "the host",
        Limit::Communication => "communication",
    };
    let rank = process.rank.filter(|_| profile.ranks_with_steps().count() > 1);
    let copying_ns = steps.wall_mean_ns.saturating_sub(steps.busy_mean_ns + steps.idle_mean_ns);
    let copying = (copying_ns > steps.wall_mean_ns / 100)
        .then(|| format!(", copying for {}", share(copying_ns)));
    let mut lines = vec![format!(
        "A step takes {}{}, limited by {limit}: the GPU is busy for {} of it{} and idle for {}.",
        time(steps.wall_mean_ns),
        rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default(),
        share(steps.busy_mean_ns),
        copying.unwrap_or_default(),
        share(steps.idle_mean_ns),
    )];
    lines.extend((1..).zip(findings).map(|(number, finding)| {
        let (ns, remedy) = (finding.ns_per_step, words(finding.cause)[1]);
        format!(
            "{number}. {}: up to {} a step ({}). {remedy}",
            subject(finding, findings),
            time(ns),
            share(ns)
        )
    }));
    let healthy = findings
        .is_empty()
        .then(|| format!("Nothing avoidable takes {:.0}% of it. ", 100.0 * MIN_FINDING_SHARE));
    lines.push(format!(
        "{}That is the mean of {} after {} of warm-up. A step ends with `{}`.",
        healthy.unwrap_or_default(),
        counted(steps.timed, "step"),
        grouped(steps.warmup),
        shorten(&steps.name, MAX_NAME_WIDTH),
    ));
    lines
}
