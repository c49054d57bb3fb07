//! The little that is kept of a profile's rows.

use super::LiveKey;
use crate::path_index::PathIndex;
use foldhash::HashMap;
use kerntally_collector::base::kernel_names;
use kerntally_collector::base::stats::Merge;
use kerntally_collector::profile::{KernelSum, Profile};

/// The totals of one path or kernel. All but `self_ns` include the children. A kernel's calls are
/// its launches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LiveFigures {
    pub calls: u64,
    pub kernels: u64,
    pub gpu_ns: u64,
    pub self_ns: u64,
    pub host_ns: u64,
    pub is_estimate: bool,
    /// Whether any of its kernels has a time.
    pub is_timed: bool,
}

impl LiveFigures {
    fn of(calls: u64, sum: &KernelSum) -> Self {
        Self {
            calls,
            kernels: sum.kernels,
            gpu_ns: sum.gpu_ns,
            is_estimate: sum.is_estimate(),
            is_timed: sum.unknown < sum.kernels,
            ..Self::default()
        }
    }

    pub fn known_ns(&self) -> Option<u64> {
        (self.is_timed || self.kernels == 0).then_some(self.gpu_ns)
    }
}

impl Merge for LiveFigures {
    fn merge(&mut self, other: &Self) {
        self.calls.merge(&other.calls);
        self.kernels.merge(&other.kernels);
        self.gpu_ns.merge(&other.gpu_ns);
        self.self_ns.merge(&other.self_ns);
        self.host_ns.merge(&other.host_ns);
        self.is_estimate |= other.is_estimate;
        self.is_timed |= other.is_timed;
    }
}

/// How fast the figures grow each second. An estimate that was revised can make that negative.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub calls: f64,
    pub gpu_ns: f64,
}

impl Rates {
    pub fn add(&mut self, figures: &LiveFigures, per_second: f64) {
        self.calls += figures.calls as f64 * per_second;
        self.gpu_ns += figures.gpu_ns as f64 * per_second;
    }
}

/// Numbers kernels, and demangles each once.
#[derive(Default)]
pub struct KernelNumbers {
    numbers: HashMap<String, u32>,
    by_full_name: HashMap<String, u32>,
    full: Vec<String>,
    short: Vec<String>,
}

impl KernelNumbers {
    fn number(&mut self, mangled: &str) -> u32 {
        self.numbers.get(mangled).copied().unwrap_or_else(|| {
            let entry = self.by_full_name.entry(kernel_names::demangle(mangled));
            let number = *entry.or_insert_with_key(|full| {
                self.full.push(full.clone());
                self.full.len() as u32 - 1
            });
            *self.numbers.entry(mangled.into()).or_insert(number)
        })
    }

    /// A new kernel can lengthen an earlier one's name, to tell the two apart.
    pub fn short(&mut self) -> Vec<String> {
        if self.short.len() < self.full.len() {
            self.short =
                kernel_names::readable(&self.full).into_iter().map(|it| it.short).collect();
        }
        self.short.clone()
    }
}

pub fn of(
    profile: &Profile,
    paths: &mut PathIndex,
    names: Option<&mut KernelNumbers>,
) -> Vec<(LiveKey, LiveFigures)> {
    let kernels =
        names.map(|names| Vec::from_iter(profile.names.iter().map(|it| names.number(it))));
    let mut rows = Vec::new();
    for ((row, sum), path) in profile.rows.iter().zip(profile.inclusive()).zip(paths.add(profile)) {
        let calls = &row.totals.calls;
        let (self_ns, host_ns) = (row.totals.own().gpu_ns, calls.host.sum());
        rows.push((
            (path, None),
            LiveFigures { self_ns, host_ns, ..LiveFigures::of(calls.count, &sum) },
        ));
        if let Some(kernels) = &kernels {
            row.totals.each_kernel(|key, _, sum| {
                let figures =
                    LiveFigures { self_ns: sum.gpu_ns, ..LiveFigures::of(sum.kernels, &sum) };
                rows.push(((path, Some(kernels[key.name.index()])), figures));
            });
        }
    }
    rows.shrink_to_fit();
    rows
}
