//! What a profile says about the process that it came from. This part is stored as JSON, so a
//! field can be added without a new format version.

use super::hardware::Collection;
use super::{Overhead, ProcessKey, Steps};
use crate::base::secrets::Masker;
use crate::base::stats::Merge;
use crate::base::text::counted;
use crate::base::time::{Interval, Nanos};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Who a process was, how it was profiled, and what was lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// The name of its folder, `<host>-<pid>-<unique>`.
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// How many ranks its job has.
    pub ranks: Option<u32>,
    /// Counted from 1 by the launcher, and higher after each `--append`.
    pub attempt: Option<u32>,
    /// The same for all attempts and launchers that share a folder on purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// With its secrets masked.
    pub command: Vec<String>,
    #[serde(rename = "start_unix_ns")]
    pub start: Nanos,
    /// When the profile was taken.
    #[serde(rename = "end_unix_ns")]
    pub end: Nanos,
    /// Whether the profile was taken at the process's end, not while it ran.
    pub finished: bool,
    pub tracing: Tracing,
    /// Whether copies and memsets were asked for.
    pub has_memory: bool,
    /// Whether CUDA calls were timed.
    pub has_api: bool,
    /// Whether the program has reported one.
    pub has_gauges: bool,
    pub cupti: Option<Cupti>,
    pub devices: Vec<Device>,
    pub counts: Counts,
    /// The last launches whose kernels were not timed. After a GPU fault, one of them caused it.
    pub last_untimed_launches: Vec<UntimedLaunch>,
    pub settings: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// Set if it ran under Nsight Systems, so that importing that report completes this profile.
    pub nsys_session: Option<String>,
    /// Its autograd threads, where Nsight Systems traced CUDA: a report can lack their names.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub helper_threads: BTreeSet<u32>,
    pub nsys_report: Option<NsysReport>,
    /// Unknown where another tool did the timing.
    pub overhead: Option<Overhead>,
    /// Why CUPTI stayed attached while timing was off, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stayed_attached: Option<String>,
    /// How long timing was off for the program's own profiler, by the name of that one's library.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub yielded_ns: BTreeMap<String, u64>,
    pub hardware: Option<Collection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    /// In a snapshot, one more than the resets before it. `id` then ends in `-part-N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<u32>,
}

/// The Nsight Systems report that shows a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NsysReport {
    pub file: String,
    /// The zero of its time axis.
    pub start_unix_ns: Nanos,
}

/// Whether a process's kernels could be timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracing {
    /// The process did not start CUDA.
    #[default]
    Unused,
    On,
    /// It started CUDA, and CUPTI could not be had.
    Unavailable,
}

/// A launch that should have got a time and did not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UntimedLaunch {
    /// Known only if a record came.
    pub kernel: Option<String>,
    pub path: String,
    pub launched_unix_ns: Nanos,
}

/// The CUPTI that a process used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cupti {
    pub library: String,
    pub version: String,
}

/// A GPU as one process saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// The CUDA ordinal in this process.
    pub id: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    #[serde(flatten)]
    pub totals: DeviceTotals,
}

/// What one process ran on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceTotals {
    pub kernels: u64,
    pub gpu_ns: u64,
    /// The time with at least one kernel running.
    pub busy_ns: u64,
    /// From the first kernel's start to the last one's end.
    pub active: Option<Interval>,
    /// The time within that in which it was seen to run nothing, not even a copy.
    pub idle_ns: Option<u64>,
}

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counts {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Counts {
            pub(super) fn since(&self, earlier: &Self) -> Self {
                Self { $($field: self.$field.saturating_sub(earlier.$field),)* }
            }
        }

        impl Merge for Counts {
            fn merge(&mut self, other: &Self) {
                $(self.$field.merge(&other.$field);)*
            }
        }
    };
}

counts! {
    /// Kernel and graph launches that neither failed nor were captured.
    launches,
    /// Kernels that were timed.
    kernels,
    /// Kernels whose record never came, or came without a usable time.
    untimed,
    /// Host events that did not fit in a ring.
    dropped,
    /// Graph kernels that have only the path of their graph launch.
    unlabelled_graph_kernels,
    /// Pops with nothing to pop, and ends of ranges that were not open.
    unbalanced_pops,
    failed_launches,
    /// Copies and memsets that were timed.
    transfers,
    untimed_transfers,
    /// Launches of a graph with kernels that gave no record, and any that may lack records at exit.
    untimed_replays,
    /// Kernels that `--ignore-kernel` left out.
    ignored_kernels,
    /// Launches outside the time that `--skip` and its kin chose.
    skipped_launches,
    /// Records that CUPTI, or the queue behind it, had no room for.
    dropped_records,
    /// Timed operations whose launch is unknown.
    unplaced,
    /// Ranges left out because too many were open.
    too_deep,
    /// Names that were cut or replaced to fit a limit.
    cut_names,
    /// Calls and operations that went to an `(other)` row.
    over_limit,
    /// Times that per-call figures were closed before it was certain that nothing more would come.
    finished_early,
    /// Of `kernels`, graph launches that were timed as one.
    whole_graphs,
    /// Ranges, marks and operations that are in the totals and not in the timeline.
    unwritten_slices,
    /// Kernels that a budget left unsampled, which have estimates. A launch of a graph that was
    /// never timed counts as one.
    unsampled,
    /// Of those, the ones with no estimate, since that kernel was never timed in that path.
    never_sampled,
    /// Launches in a gap that were counted by their checksum, as repeats of earlier ones.
    repeated_launches,
    /// Copies and memsets that a budget left unsampled, which are in no total.
    unsampled_transfers,
    /// Of `transfers`, those in graphs whose size CUPTI did not give, since it had been detached.
    unsized_transfers,
    /// Times that kernel timing was turned on or off.
    switches,
    /// Of those, the times that it was turned off by detaching from CUPTI.
    detaches,
    /// Times that the hardware was read while recording was on.
    hardware_samples,
    /// Samples that were due while the sampler was held up for a second or more.
    missed_samples,
    /// Samples that are missing from the raw file.
    unwritten_samples,
    /// Kernels and stretches of ranges that lack some of the readings of their time.
    without_readings,
    /// Calls of `--metrics-range` that were chosen for counters.
    metrics_calls,
    /// Kernels that ran with timing off, for their counters.
    replayed,
    /// Launches that were to get counters and got none.
    uncounted,
    /// Calls that gave NVTX ranges or marks after they had happened.
    deferred_events,
    /// Operations of conditional bodies and of graphs launched from the device that have only the
    /// ranges shared by several graph launches, since theirs could not be told.
    ambiguous_graph_work,
    /// Runs of kernels that can launch kernels, and launches of graphs that have such kernels.
    unseen_kernel_launchers,
    /// Runs of kernels that can launch graphs.
    unseen_graph_launchers,
    /// Graph launches with conditional nodes, on a CUPTI that may give their bodies no records.
    unseen_bodies,
    /// 1 if the program used managed memory, and CUPTI could not record its migrations.
    unseen_migrations,
    /// Fatal errors that CUPTI reported, after which it recorded nothing.
    cupti_failures,
    /// Calls to CUPTI that failed, so that records may be missing which no other count has.
    cupti_errors,
    /// Replays for counters that failed halfway, and left the program's memory in doubt.
    spoiled_replays,
}

impl Counts {
    /// Those that were timed, and those that a budget left unsampled.
    pub fn all_kernels(&self) -> u64 {
        self.kernels.saturating_add(self.unsampled)
    }

    /// What is missing from the totals, in words.
    pub fn losses(&self) -> Vec<String> {
        describe([
            (self.untimed, "kernel", "not timed"),
            (self.untimed_transfers, "memory transfer", "not timed"),
            (self.untimed_replays, "graph launch", "not timed"),
            (self.dropped, "host event", "dropped"),
            (self.dropped_records, "GPU record", "dropped"),
            (self.unplaced, "GPU operation", "not traced to a launch"),
            (
                self.unseen_kernel_launchers,
                "launch",
                "of code that launches kernels from the device, which CUPTI cannot time",
            ),
            (
                self.unseen_graph_launchers,
                "kernel",
                "able to launch graphs from the device, which only --graphs whole times",
            ),
            (
                self.unseen_bodies,
                "graph launch",
                "with conditional nodes, whose kernels need CUPTI 12.8 or later",
            ),
            (
                self.unseen_migrations,
                "process",
                "with managed memory whose migrations CUPTI could not record",
            ),
            (self.cupti_failures, "fatal error", "in CUPTI, after which nothing was timed"),
            (self.cupti_errors, "call", "to CUPTI failed, so records may be missing"),
            (
                self.spoiled_replays,
                "replay",
                "for counters failed halfway, so the program's results may be WRONG",
            ),
        ])
    }

    /// What is in the totals with less detail than usual, or points to a bug in the program.
    pub fn remarks(&self) -> Vec<String> {
        describe([
            (self.unlabelled_graph_kernels, "graph kernel", "without inner ranges"),
            (
                self.ambiguous_graph_work,
                "graph operation",
                "under only the ranges that several graph launches share",
            ),
            (self.ignored_kernels, "kernel", "ignored as asked"),
            (self.skipped_launches, "launch", "skipped as asked"),
            (self.unbalanced_pops, "pop", "without a range"),
            (self.too_deep, "range", "too deeply nested to keep"),
            (self.cut_names, "name", "cut"),
            (self.deferred_events, "submission", "of deferred NVTX events left out"),
            (self.over_limit, "event", "put under (other)"),
            (self.finished_early, "per-call figure", "closed early"),
            (self.whole_graphs, "graph launch", "timed whole, so without kernels or inner ranges"),
            (self.unsampled, "kernel", "not sampled by --budget, so GPU times are estimates"),
            (self.never_sampled, "kernel", "of those without an estimate"),
            (self.unsampled_transfers, "memory transfer", "left out by --budget"),
            (self.unsized_transfers, "memory transfer", "of graphs without a size"),
            (self.unwritten_slices, "slice", "missing from the timeline"),
            (self.missed_samples, "hardware sample", "not taken"),
            (self.unwritten_samples, "hardware sample", "missing from the raw file"),
            (self.without_readings, "interval", "left out of the hardware figures"),
            (self.replayed, "kernel", "replayed for counters, so in no GPU time"),
            (self.uncounted, "launch", "without counters"),
        ])
    }
}

fn describe<const N: usize>(counts: [(u64, &str, &str); N]) -> Vec<String> {
    let present = counts.into_iter().filter(|entry| entry.0 > 0);
    present.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))).collect()
}

impl Process {
    /// The first release stored them.
    pub(crate) fn mask_secrets(&mut self) {
        let masker = Masker::default();
        self.command = masker.command(&self.command);
        if let Some(options) = self.settings.get_mut("nsys-args") {
            *options = masker.text(options);
        }
    }

    /// How much longer it used the GPU for losing `ns` of its overhead, as a share of that time
    /// without any. A process that hardly used one is judged by all its time.
    pub fn slowdown(&self, ns: impl Fn(&Overhead) -> u64) -> Option<f64> {
        const MIN_IN_USE_NS: u64 = 10_000_000;
        let overhead = self.overhead.as_ref()?;
        let in_use_ns = overhead.in_use_ns.filter(|&ns| ns >= MIN_IN_USE_NS);
        let with_ns = in_use_ns.unwrap_or(self.end.since(self.start));
        // The estimate could exceed the run, on a faster host or with many launching threads.
        let without_ns = with_ns.saturating_sub(overhead.total_ns).max(with_ns / 4).max(1);
        Some(ns(overhead) as f64 / without_ns as f64)
    }

    /// The same for a process and all its snapshots.
    pub fn whole_id(&self) -> &str {
        self.part.and(self.id.rsplit_once("-part-")).map_or(&self.id, |(whole, _)| whole)
    }

    /// The range whose kernels were to get counters.
    pub fn metrics_range(&self) -> Option<&str> {
        self.settings.get("metrics").and(self.settings.get("metrics-range")).map(String::as_str)
    }

    pub fn key(&self) -> ProcessKey {
        ProcessKey(u64::from(self.pid) << 32 | u64::from(crc32fast::hash(self.id.as_bytes())))
    }

    /// Whether the totals hold everything that the process did.
    pub fn is_complete(&self) -> bool {
        self.finished && self.tracing != Tracing::Unavailable && self.counts.losses().is_empty()
    }
}
