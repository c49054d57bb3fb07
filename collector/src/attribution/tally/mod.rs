//! Adds what has been placed to its row, its calls and its device.

mod counters;
mod marks;
mod strata;

use super::busy::Busy;
use super::code::CodeTables;
use super::launches::lost::LostLaunches;
use super::launches::origin::Origin;
use super::ranges::call::{KernelTime, RangeContext};
use super::tree::{Path, Tree};
use crate::base::kernel_names::{demangle, is_communication};
use crate::base::limits;
use crate::base::stats::Merge;
use crate::base::time::Interval;
use crate::event::source::{LineKey, Source};
use crate::event::{DeviceCall, LaunchConfig, Operation, Shape, Transfer, Work};
use crate::profile::{
    CallKey, Cause, Counts, Device, DeviceTotals, IdleKey, IdleSum, KernelKey, KernelSum, LineSum,
    Lines, NameId, OTHER, WHOLE_GRAPH,
};
use crate::settings::Settings;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use regex_lite::Regex;
use std::collections::BTreeMap;
use strata::Strata;

/// The running totals of one device.
struct DeviceLoad {
    kernels: u64,
    gpu_ns: u64,
    busy: Busy,
}

/// What is known of a kernel by its name.
#[derive(Clone, Copy, Default)]
struct Traits {
    is_ignored: bool,
    is_communication: bool,
    has_run: bool,
    launches_kernels: bool,
    launches_graphs: bool,
}

/// What is known of an operation that went into the totals.
#[derive(Clone, Copy, Default)]
pub struct Tallied {
    pub is_communication: bool,
    /// No kernel of its name had before.
    pub is_new_kernel: bool,
}

/// The kernels' names, the devices' totals and the limits on detail, which all rows share.
#[derive(Default)]
pub struct Tally {
    names: IndexMap<String, Traits, RandomState>,
    name_bytes: usize,
    /// Entries made in the rows' maps. Folding joins some, so it is an upper bound.
    detail_rows: usize,
    /// How often the tree had been folded when that was last made exact.
    recounted: Option<u64>,
    threads: HashSet<u32>,
    devices: BTreeMap<u32, DeviceLoad>,
    ignored_kernels: Vec<Regex>,
    by_launch_config: bool,
    has_budget: bool,
    pub strata: Strata,
    pub code: CodeTables,
    /// When the last launch was made that a budget left unsampled, on the GPU's clock.
    pub last_unsampled: u64,
    functions: HashMap<u64, NameId>,
    /// No operation from now on starts before this.
    pub gpu_floor: u64,
    /// The counts that concern operations.
    pub counts: Counts,
}

impl Tally {
    pub fn new(settings: &Settings) -> Self {
        let ignored_kernels = settings.ignored_kernels.clone();
        Self {
            ignored_kernels,
            by_launch_config: settings.by_launch_config,
            has_budget: settings.budget.is_some(),
            ..Self::default()
        }
    }

    /// `charged` is the part of the operation's time that is its own, if it has a time that can be
    /// trusted. Returns `None` if it is left out.
    pub fn operation(
        &mut self,
        origin: &Origin,
        operation: &Operation,
        charged: Option<Interval>,
        lost: &mut LostLaunches,
    ) -> Option<Tallied> {
        let (name, config) = match operation.work {
            Work::Kernel { name, config, .. } => (name, Some(config)),
            Work::Graph => (WHOLE_GRAPH, None),
            Work::Transfer { kind, bytes, host_memory } => {
                origin.record_contents(None);
                self.counts.unsized_transfers += u64::from(bytes == 0 && operation.node.is_some());
                match charged {
                    Some(time) => self.transfer(origin, kind, bytes, operation.device, time),
                    None => self.counts.untimed_transfers += 1,
                }
                if let Some(memory) = host_memory.filter(|_| charged.is_some()) {
                    *origin.ranges.path.totals().host_memory.entry((kind, memory)).or_default() +=
                        1;
                }
                return charged.map(|_| Tallied::default());
            }
        };
        let (id, traits) = self.intern(name);
        origin.record_contents(Some(id));
        match operation.time.filter(|time| time.start < time.end).zip(charged) {
            _ if traits.is_ignored => self.counts.ignored_kernels += 1,
            Some((raw, charged)) => {
                self.kernel(origin, id, config, operation.device, KernelTime { raw, charged });
                // Only a kernel in a graph can launch a graph.
                let launches_graphs = traits.launches_graphs && operation.node.is_some();
                self.counts.unseen_kernel_launchers += u64::from(traits.launches_kernels);
                self.counts.unseen_graph_launchers += u64::from(launches_graphs);
                if traits.launches_kernels || launches_graphs {
                    origin.ranges.mark_partial();
                }
                self.names[id.index()].has_run = true;
                let Traits { is_communication, has_run, .. } = traits;
                return Some(Tallied { is_communication, is_new_kernel: !has_run });
            }
            None => {
                self.counts.untimed += 1;
                origin.ranges.mark_partial();
                lost.add(origin, Some(name));
            }
        }
        None
    }

    /// A whole graph has no `config`.
    fn kernel(
        &mut self,
        origin: &Origin,
        name: NameId,
        config: Option<LaunchConfig>,
        device: u32,
        ran: KernelTime,
    ) {
        let time = ran.charged;
        let ranges = &origin.ranges;
        self.counts.kernels += 1;
        self.counts.whole_graphs += u64::from(config.is_none());
        self.counts.unlabelled_graph_kernels += u64::from(origin.is_unlabelled && config.is_some());

        let figures = self.devices.entry(device);
        let figures =
            figures.or_insert_with(|| DeviceLoad { kernels: 0, gpu_ns: 0, busy: Busy::new(time) });
        figures.kernels += 1;
        figures.gpu_ns.merge(&time.length());
        figures.busy.add(time, self.gpu_floor);

        let thread = self.thread(origin.thread);
        let mut key =
            KernelKey { name, device, thread, config: config.filter(|_| self.by_launch_config) };
        let mut totals = ranges.path.totals();
        totals.inferred_kernels += u64::from(ranges.is_inferred);
        if !totals.kernels.contains_key(&key) && !self.make_detail_row() {
            key = KernelKey { name: self.other(), device, thread: 0, config: None };
        }
        totals.add_kernel(key, time.length(), ran.raw.length());
        if origin.source != Source::default() {
            let lines = self.code.lines(origin.source);
            let has_room = totals.lines.contains_key(&lines) || self.make_detail_row();
            let sum =
                totals.lines.entry(if has_room { lines } else { Lines::other() }).or_default();
            sum.merge(&LineSum { kernels: 1, gpu_ns: time.length() });
        }
        if self.has_budget {
            let sampled = totals.sampled.entry(key.name).or_default();
            self.strata.add_timed(sampled, key.name, origin.shape, time.length());
        }
        let call_key = CallKey { name: key.name, thread: key.thread };
        self.counts.finished_early += ranges.add_kernel(call_key, device, ran, self.gpu_floor);
    }

    pub fn name_function(&mut self, key: u64, name: &[u8]) {
        const MAX_FUNCTIONS: usize = 1 << 20;
        let (id, _) = self.intern(&String::from_utf8_lossy(name));
        if self.functions.len() < MAX_FUNCTIONS || self.functions.contains_key(&key) {
            self.functions.insert(key, id);
        }
    }

    /// The kernel that a [`crate::event::Launch::function`] stands for.
    #[inline]
    pub fn function(&self, key: u64) -> Option<NameId> {
        if key == 0 { None } else { self.functions.get(&key).copied() }
    }

    /// The name of whatever has none of its own.
    pub fn other(&mut self) -> NameId {
        self.intern(OTHER).0
    }

    pub fn name(&self, name: NameId) -> &str {
        self.names.get_index(name.index()).map_or(OTHER, |entry| entry.0)
    }

    pub fn note_device_call(&mut self, kernel: &[u8], call: DeviceCall) {
        let (name, _) = self.intern(&String::from_utf8_lossy(kernel));
        let traits = &mut self.names[name.index()];
        traits.launches_kernels |= call == DeviceCall::LaunchKernel;
        traits.launches_graphs |= call == DeviceCall::LaunchGraph;
    }

    fn is_ignored(&self, name: NameId) -> bool {
        self.names[name.index()].is_ignored
    }

    /// Counts launches that a budget left unsampled. Those of a copy or a memset have no name.
    pub fn add_unsampled(
        &mut self,
        path: &Path,
        name: Option<NameId>,
        shape: Shape,
        count: u64,
        is_inferred: bool,
    ) {
        let Some(mut name) = name else { return self.counts.unsampled_transfers += count };
        if self.is_ignored(name) {
            return self.counts.ignored_kernels += count;
        }
        self.counts.unsampled += count;
        let traits = self.names[name.index()];
        self.counts.unseen_kernel_launchers += count * u64::from(traits.launches_kernels);
        self.counts.unseen_graph_launchers += count * u64::from(traits.launches_graphs);
        let mut totals = path.totals();
        totals.inferred_kernels += count * u64::from(is_inferred);
        if !totals.sampled.contains_key(&name) && !self.make_detail_row() {
            name = self.other();
        }
        self.strata.add_unsampled(totals.sampled.entry(name).or_default(), name, shape, count);
    }

    /// Over all timed kernels. It is never 0.
    pub fn mean_kernel_ns(&self) -> f64 {
        let gpu_ns: f64 = self.devices.values().map(|device| device.gpu_ns as f64).sum();
        gpu_ns.max(1.0) / self.counts.kernels.max(1) as f64
    }

    pub fn add_unsampled_kernel(&mut self, ranges: &RangeContext, name: NameId, shape: Shape) {
        self.add_unsampled(&ranges.path, Some(name), shape, 1, ranges.is_inferred);
        if !self.is_ignored(name) {
            ranges.mark_unsampled();
        }
    }

    /// For launches of which only the number is known.
    pub fn add_unknown_kernels(&mut self, path: &Path, count: u64) {
        if count > 0 {
            let name = self.other();
            self.add_unsampled(path, Some(name), Shape::NONE, count, false);
        }
    }

    pub fn add_unknown_graph_launches(&mut self, path: &Path, shape: Shape, count: u64) {
        let (name, _) = self.intern(WHOLE_GRAPH);
        self.add_unsampled(path, Some(name), shape, count, false);
    }

    fn transfer(
        &mut self,
        origin: &Origin,
        kind: Transfer,
        bytes: u64,
        device: u32,
        time: Interval,
    ) {
        self.counts.transfers += 1;
        origin.ranges.add_transfer(device, time);
        let mut totals = origin.ranges.path.totals();
        let transfers = totals.transfers.entry(kind).or_default();
        transfers.durations.add(time.length());
        transfers.bytes.add(bytes);
    }

    /// Past the limit on detail it loses its line.
    pub fn idle(
        &mut self,
        path: &Path,
        (device, cause, line): (u32, Cause, LineKey),
        ns: u64,
        gaps: u64,
    ) {
        let idle = &mut path.totals().idle;
        let mut key = IdleKey { device, cause, line: self.code.line(line).cloned() };
        if key.line.is_some() && !idle.contains_key(&key) && !self.make_detail_row() {
            key.line = None;
        }
        idle.entry(key).or_default().merge(&IdleSum { ns, gaps });
    }

    pub fn api(&mut self, path: &Path, name: &str, duration_ns: u64) {
        let api = &mut path.totals().api;
        match api.get_mut(name) {
            Some(durations) => durations.add(duration_ns),
            None => api
                .entry(if self.make_detail_row() { name } else { OTHER }.into())
                .or_default()
                .add(duration_ns),
        }
    }

    /// A flood of ranges can use up these rows before they use up the paths.
    #[inline]
    pub fn make_room(&mut self, tree: &mut Tree) {
        if self.detail_rows >= limits::DETAIL_ROWS && self.recounted != Some(tree.folds) {
            if tree.detail_rows() >= limits::DETAIL_ROWS / 2 {
                tree.make_room();
            }
            self.detail_rows = tree.detail_rows();
            self.recounted = (self.detail_rows >= limits::DETAIL_ROWS / 2).then_some(tree.folds);
        }
    }

    /// For after a reset, from which on every row is new again.
    pub fn recount(&mut self, tree: &Tree) {
        (self.detail_rows, self.recounted) = (tree.detail_rows(), None);
    }

    fn make_detail_row(&mut self) -> bool {
        let has_room = self.detail_rows < limits::DETAIL_ROWS;
        self.detail_rows += usize::from(has_room);
        self.counts.over_limit += u64::from(!has_room);
        has_room
    }

    fn thread(&mut self, os_id: u32) -> u32 {
        let is_kept = self.threads.contains(&os_id)
            || (self.threads.len() < limits::THREADS && self.threads.insert(os_id));
        if is_kept { os_id } else { 0 }
    }

    /// The kernel's id, or that of `(other)` past the limit, and what is known of it.
    fn intern(&mut self, name: &str) -> (NameId, Traits) {
        if let Some((index, _, &traits)) = self.names.get_full(name) {
            return (NameId(index as u32), traits);
        }
        let is_ignored = !self.ignored_kernels.is_empty() && {
            let full = demangle(name);
            self.ignored_kernels.iter().any(|pattern| pattern.is_match(&full))
        };
        let traits =
            Traits { is_ignored, is_communication: is_communication(name), ..Traits::default() };
        if self.name_bytes >= limits::KERNEL_NAMES_BYTES && name != OTHER {
            self.counts.over_limit += 1;
            return (self.other(), traits);
        }
        self.name_bytes += name.len() + 2 * size_of::<String>();
        (NameId(self.names.insert_full(name.into(), traits).0 as u32), traits)
    }

    pub fn names(&self) -> Vec<String> {
        self.names.keys().cloned().collect()
    }

    /// Puts each device's totals beside what the source knows of it. They are scaled up by what
    /// `all` has estimated, as if each device had its share of that, to the last launch.
    pub fn describe_devices(&mut self, devices: &mut Vec<Device>, all: KernelSum) {
        let scale = |value: u64, whole: u64, estimated: u64| {
            let scaled =
                (u128::from(value) * u128::from(whole)).checked_div((whole - estimated).into());
            scaled.map_or(value, |scaled| scaled as u64)
        };
        let scale_time = |ns| scale(ns, all.gpu_ns, all.estimated_ns);
        for (&id, figures) in &mut self.devices {
            let totals = DeviceTotals {
                kernels: scale(figures.kernels, all.kernels, all.unsampled),
                gpu_ns: scale_time(figures.gpu_ns),
                busy_ns: scale_time(figures.busy.length()),
                active: Some(Interval {
                    end: figures.busy.hull.end.max(self.last_unsampled),
                    ..figures.busy.hull
                }),
                idle_ns: None,
            };
            match devices.iter_mut().find(|device| device.id == id) {
                Some(device) => device.totals = totals,
                None => devices.push(Device { id, totals, ..Device::default() }),
            }
        }
    }
}
