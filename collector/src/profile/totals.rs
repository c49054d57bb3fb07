//! The figures of one row, and how they add up.

use super::hardware::{Sensor, Usage};
use super::{Counter, CounterKey, IdleTimes, KernelSum, LineSum, Lines, NameId, Sampled, Slowest};
use crate::base::stats::{Distribution, Merge, Payload, merge_fields};
use crate::base::time::Nanos;
use crate::event::{HostMemory, LaunchConfig, Transfer};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::hash::Hash;

/// What happened directly in one path. What is per call includes its children.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub calls: Calls,
    /// The time charged to each kernel, which leaves out any overlap with the one before it.
    pub kernels: HashMap<KernelKey, Distribution>,
    /// The whole durations, for those entries of `kernels` in which some kernel had an overlap.
    pub overlapped: HashMap<KernelKey, Distribution>,
    /// Of `kernels`, those launched by a thread that borrowed this path.
    pub inferred_kernels: u64,
    /// How many calls ran each kernel. Like all that is per thread, a merge leaves it out.
    pub calls_with_kernel: HashMap<CallKey, u64>,
    /// Of `kernels`, those whose lines are known.
    pub lines: HashMap<Lines, LineSum>,
    pub transfers: HashMap<Transfer, Transfers>,
    /// Of `transfers`, how many are known to have used each kind of host memory.
    pub host_memory: HashMap<(Transfer, HostMemory), u64>,
    pub idle: IdleTimes,
    /// The durations of CUDA calls, by function.
    pub api: HashMap<String, Distribution>,
    /// By `domain:name`, or by name in the default domain.
    pub marks: HashMap<String, Marks>,
    /// The values that were reported, by name.
    pub gauges: HashMap<String, Payload>,
    pub hardware: HashMap<Sensor, Usage>,
    pub slowest: Slowest,
    /// Only under a budget.
    pub sampled: HashMap<NameId, Sampled>,
    /// Of the kernels that were replayed, which are in nothing else.
    pub counters: HashMap<CounterKey, Counter>,
}

/// Which of NVTX's two ways opened a range.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Style {
    #[default]
    PushPop,
    /// Also a path that was used in both styles.
    StartEnd,
}

/// The calls that opened on one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub count: u64,
    pub style: Style,
    /// Orders siblings as the program first ran them.
    pub first_seen: Option<Nanos>,
    /// A graph launch's inner calls give no sample.
    pub host: Distribution,
    /// Kernel time per call. A call that lost a kernel gives no sample.
    pub gpu: Distribution,
    /// First kernel's start to last kernel's end per call, summed over devices.
    pub span: Distribution,
    pub busy_ns: u64,
    pub projection: Projection,
    pub payload: Payload,
    /// The part of `host` that is estimated, for modules in a budget's repeats. A file has it in a
    /// section of its own.
    #[serde(skip)]
    pub estimated_host_ns: u64,
}

impl Calls {
    pub(crate) fn add(&mut self, style: Style, opened: Nanos) {
        self.add_many(style, opened, 1);
    }

    /// `opened` is that of the first.
    pub(crate) fn add_many(&mut self, style: Style, opened: Nanos, count: u64) {
        self.count += count;
        self.style = self.style.max(style);
        self.first_seen = Some(self.first_seen.map_or(opened, |seen| seen.min(opened)));
    }

    /// Each is taken to have lasted `host_ns`.
    pub(crate) fn add_estimated(&mut self, opened: Nanos, count: u64, host_ns: u64) {
        self.add_many(Style::PushPop, opened, count);
        self.host.add_many(host_ns, count);
        self.estimated_host_ns.merge(&host_ns.saturating_mul(count));
    }

    /// The GPU samples of calls that launched nothing.
    pub(crate) fn add_idle(&mut self, count: u64) {
        self.gpu.add_many(0, count);
        self.span.add_many(0, count);
    }
}

impl Merge for Calls {
    fn merge(&mut self, other: &Self) {
        self.count.merge(&other.count);
        self.style = self.style.max(other.style);
        self.first_seen = self.first_seen.into_iter().chain(other.first_seen).min();
        self.host.merge(&other.host);
        self.gpu.merge(&other.gpu);
        self.span.merge(&other.span);
        self.busy_ns.merge(&other.busy_ns);
        self.projection.merge(&other.projection);
        self.payload.merge(&other.payload);
        self.estimated_host_ns.merge(&other.estimated_host_ns);
    }
}

/// The time on the GPU of the calls that ran something there, copies and memsets included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// First start to last end per call, over all devices.
    pub span: Distribution,
    pub host_ns: u64,
    pub operations: u64,
}
merge_fields!(Projection: span host_ns operations);

/// What tells one row's kernels apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KernelKey {
    pub name: NameId,
    pub device: u32,
    /// The system's id of the launching thread. It is 0 past the limit and after a merge.
    pub thread: u32,
    /// Only with `--by-launch-config`.
    pub config: Option<LaunchConfig>,
}

impl KernelKey {
    /// For a kernel that was never timed.
    pub const NO_DEVICE: u32 = u32::MAX;
}

/// A kernel and the thread that launched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallKey {
    pub name: NameId,
    pub thread: u32,
}

/// The durations and sizes of one kind of transfer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfers {
    pub durations: Distribution,
    pub bytes: Distribution,
}
merge_fields!(Transfers: durations bytes);

/// How often one mark was made, and its payloads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub count: u64,
    pub payload: Payload,
}
merge_fields!(Marks: count payload);

impl Totals {
    pub(crate) fn add_kernel(&mut self, key: KernelKey, charged_ns: u64, raw_ns: u64) {
        let charged = self.kernels.entry(key).or_default();
        if raw_ns != charged_ns {
            self.overlapped.entry(key).or_insert_with(|| charged.clone()).add(raw_ns);
        } else if let Some(raw) = self.overlapped.get_mut(&key) {
            raw.add(raw_ns);
        }
        charged.add(charged_ns);
    }

    /// Each kernel row with its whole durations, as other profilers give them.
    pub fn raw_kernels(&self) -> impl Iterator<Item = (&KernelKey, &Distribution)> {
        self.kernels.iter().map(|(key, charged)| (key, self.overlapped.get(key).unwrap_or(charged)))
    }

    fn timed(&self, key: &KernelKey, charged: &Distribution) -> KernelSum {
        let raw_ns = self.overlapped.get(key).map_or(0, Distribution::sum);
        let mut sum = KernelSum::timed(charged);
        sum.overlap_ns = raw_ns.saturating_sub(charged.sum());
        sum
    }

    pub fn own(&self) -> KernelSum {
        let mut sum = KernelSum::default();
        self.each_kernel(|_, _, part| sum.merge(&part));
        sum.inferred = self.inferred_kernels;
        sum
    }

    /// Gives each kernel row with its durations and its sum. The device and the launch
    /// configuration of an unsampled launch are unknown, so those are shared out as the timed ones
    /// were. A kernel that was never timed has a row with no durations.
    pub fn each_kernel(&self, mut give: impl FnMut(&KernelKey, &Distribution, KernelSum)) {
        let with_unsampled = self.sampled.iter().filter(|(_, sampled)| sampled.unsampled() > 0);
        let mut by_name: HashMap<_, _> =
            with_unsampled.map(|(&name, sampled)| (name, (sampled, Vec::new()))).collect();
        for (key, durations) in &self.kernels {
            match by_name.get_mut(&key.name) {
                Some((_, rows)) => rows.push((key, durations)),
                None => give(key, durations, self.timed(key, durations)),
            }
        }
        for (name, (sampled, mut rows)) in by_name {
            let mut timed = Distribution::default();
            for (_, durations) in &rows {
                timed.merge(durations);
            }
            let (mut unsampled, mut left) =
                (KernelSum::unsampled(sampled, &timed), KernelSum::timed(&timed));
            if rows.is_empty() {
                give(
                    &KernelKey { name, device: KernelKey::NO_DEVICE, thread: 0, config: None },
                    &timed,
                    unsampled,
                );
            }
            rows.sort_by_key(|row| row.0);
            for (key, durations) in rows {
                let mut sum = unsampled.split_off(durations, &mut left);
                let timed = self.timed(key, durations);
                let overlap_ns = u128::from(timed.overlap_ns) * u128::from(sum.kernels);
                sum.overlap_ns = overlap_ns.checked_div(timed.kernels.into()).unwrap_or(0) as u64;
                sum.merge(&timed);
                give(key, durations, sum);
            }
        }
    }

    /// Each pair of lines with its kernels. The lines of an unsampled launch are unknown, so those
    /// are shared out as the timed ones were.
    pub fn each_line(&self) -> Vec<(&Lines, KernelSum)> {
        if self.lines.is_empty() {
            return Vec::new();
        }
        let own = self.own();
        let mut all =
            Vec::from_iter(self.lines.iter().map(|(lines, &sum)| (lines, own.with_share_for(sum))));
        all.sort_by_key(|line| line.0);
        all
    }

    /// Idle time does not count.
    pub fn is_empty(&self) -> bool {
        self.calls.count == 0
            && self.kernels.is_empty()
            && self.sampled.is_empty()
            && self.transfers.is_empty()
            && self.api.is_empty()
            && self.marks.is_empty()
            && self.gauges.is_empty()
            && self.hardware.is_empty()
            && self.counters.is_empty()
    }

    /// Adds a row of the same process.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.absorb_with(other, |key| *key);
        merge_map(&mut self.sampled, &other.sampled, Clone::clone);
        merge_map(&mut self.counters, &other.counters, Clone::clone);
        merge_map(&mut self.calls_with_kernel, &other.calls_with_kernel, Clone::clone);
    }

    /// Adds a row of another profile, whose names `rename` turns into ours. Threads are not kept
    /// apart, or the sum would grow with every process.
    pub(crate) fn absorb_foreign(&mut self, other: &Self, rename: impl Fn(NameId) -> NameId) {
        self.absorb_with(other, |key| KernelKey { name: rename(key.name), thread: 0, ..*key });
        merge_map(&mut self.sampled, &other.sampled, |&name| rename(name));
        let rekey = |key: &CounterKey| CounterKey { name: rename(key.name), ..key.clone() };
        merge_map(&mut self.counters, &other.counters, rekey);
    }

    fn absorb_with(&mut self, other: &Self, rekey: impl Fn(&KernelKey) -> KernelKey) {
        self.calls.merge(&other.calls);
        self.slowest.merge(&other.slowest);
        self.inferred_kernels.merge(&other.inferred_kernels);
        for key in other.overlapped.keys().map(&rekey) {
            let so_far = || self.kernels.get(&key).cloned().unwrap_or_default();
            self.overlapped.entry(key).or_insert_with(so_far);
        }
        for (key, raw) in other.raw_kernels() {
            if let Some(ours) = self.overlapped.get_mut(&rekey(key)) {
                ours.merge(raw);
            }
        }
        merge_map(&mut self.kernels, &other.kernels, rekey);
        merge_map(&mut self.lines, &other.lines, Clone::clone);
        merge_map(&mut self.transfers, &other.transfers, Clone::clone);
        merge_map(&mut self.host_memory, &other.host_memory, Clone::clone);
        merge_map(&mut self.idle, &other.idle, Clone::clone);
        merge_map(&mut self.api, &other.api, Clone::clone);
        merge_map(&mut self.marks, &other.marks, Clone::clone);
        merge_map(&mut self.gauges, &other.gauges, Clone::clone);
        merge_map(&mut self.hardware, &other.hardware, Clone::clone);
    }
}

pub(super) fn merge_map<K: Eq + Hash, V: Merge + Default>(
    ours: &mut HashMap<K, V>,
    theirs: &HashMap<K, V>,
    rekey: impl Fn(&K) -> K,
) {
    for (key, value) in theirs {
        ours.entry(rekey(key)).or_default().merge(value);
    }
}
