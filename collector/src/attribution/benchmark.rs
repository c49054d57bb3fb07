//! Keeps each operation of a benchmark's annotations, for the Python package to take.
//!
//! An annotation is a range in [`crate::environment::python::BENCHMARK_DOMAIN`], with a number of
//! its own as the payload. So an operation is tied to it as to any range, whatever the thread,
//! stream or graph.

use super::ranges::call::RangeContext;
use crate::base::kernel_names;
use crate::base::time::Interval;
use crate::event::counters::CounterOutcome;
use crate::event::{DomainId, LaunchConfig, LaunchDetails, Work};
use crate::profile::{Process, WHOLE_GRAPH};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

const MAX_OPERATIONS: usize = 1 << 20;
const MAX_COUNTED: usize = 1 << 17;
const MAX_NAMES: usize = 4096;
/// The number of a range around the benchmark's own work, which no enclosing annotation gets.
const OURS: u64 = 0;

/// The annotation's number, the index of a kernel's name, the device, the start and the end.
type AnnotatedOperation = (u64, Option<usize>, u32, u64, u64);
/// How a kernel was launched.
type LaunchShape = (LaunchConfig, LaunchDetails);

/// What Python takes, as JSON.
#[derive(Serialize)]
struct TakenWork<'a> {
    operations: Vec<AnnotatedOperation>,
    launch_indices: Vec<Option<usize>>,
    launches: Vec<LaunchShape>,
    counted: Vec<(u64, usize, CounterOutcome)>,
    names: Vec<(String, String, &'a String)>,
    left_out: u64,
    process: &'a Process,
}

/// The operations and counters of a benchmark's annotations, since Python last took them.
#[derive(Default)]
pub struct BenchmarkWork {
    pub domain: Option<DomainId>,
    operations: Vec<AnnotatedOperation>,
    /// For each of `operations` that is a kernel, an index into `launches`.
    launch_indices: Vec<Option<usize>>,
    launches: IndexSet<LaunchShape, RandomState>,
    /// The annotation's number, the index of the kernel's name, and its counters.
    counted: Vec<(u64, usize, CounterOutcome)>,
    names: IndexSet<String, RandomState>,
    left_out: u64,
}

impl BenchmarkWork {
    #[inline]
    pub fn add(&mut self, ranges: &RangeContext, work: &Work, device: u32, time: Interval) {
        if self.domain.is_some() {
            self.add_operation(ranges, work, device, time);
        }
    }

    /// Those of the annotations that get the work at `place`.
    pub fn numbers<'a>(&self, ranges: &'a RangeContext) -> impl Iterator<Item = u64> + use<'a> {
        let domain = self.domain;
        let calls = ranges.calls().filter(move |call| Some(call.opened_in.step().domain) == domain);
        calls.filter_map(|call| Some(call.payload? as u64)).take_while(|&number| number != OURS)
    }

    fn add_operation(&mut self, ranges: &RangeContext, work: &Work, device: u32, time: Interval) {
        let (name, launch) = match *work {
            Work::Kernel { name, config, details } => (Some(name), Some((config, details))),
            Work::Graph => (Some(WHOLE_GRAPH), None),
            Work::Transfer { .. } => (None, None),
        };
        for number in self.numbers(ranges) {
            if self.make_room() {
                let index = name.map(|name| self.index(name));
                self.operations.push((number, index, device, time.start, time.end));
                self.launch_indices.push(launch.map(|it| self.launches.insert_full(it).0));
            }
        }
    }

    pub fn add_counted(&mut self, ranges: &RangeContext, kernel: &str, outcome: &CounterOutcome) {
        for number in self.numbers(ranges) {
            if self.make_room() {
                let index = self.index(kernel);
                self.counted.push((number, index, outcome.clone()));
            }
        }
    }

    fn make_room(&mut self) -> bool {
        let has_room = self.operations.len() < MAX_OPERATIONS
            && self.counted.len() < MAX_COUNTED
            && self.names.len() < MAX_NAMES;
        self.left_out += u64::from(!has_room);
        has_room
    }

    fn index(&mut self, name: &str) -> usize {
        self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into()).0)
    }

    /// As JSON, with the process for its counts. Each name is short, demangled and mangled.
    pub fn take(&mut self, process: &Process) -> String {
        let Self { operations, launch_indices, launches, counted, names, left_out, .. } =
            std::mem::replace(self, Self { domain: self.domain, ..Self::default() });
        let mangled = Vec::from_iter(names);
        let readable = kernel_names::readable(&mangled).into_iter().zip(&mangled);
        let names =
            Vec::from_iter(readable.map(|(name, mangled)| (name.short, name.full, mangled)));
        let launches = Vec::from_iter(launches);
        let taken =
            TakenWork { operations, launch_indices, launches, counted, names, left_out, process };
        serde_json::to_string(&taken).unwrap_or_default()
    }
}
