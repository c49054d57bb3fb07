//! Keeps each operation of a benchmark's annotations, for the Python package to take.
//!
//! An annotation is a range in [`crate::python::BENCHMARK_DOMAIN`], with a number of its own as the
//! payload. So an operation is tied to it as to any range, whatever the thread, stream or graph.

use super::call::Place;
use crate::event::{DomainId, Interval, Work};
use crate::kernel_names;
use crate::profile::{Process, WHOLE_GRAPH};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;

const MOST_OPERATIONS: usize = 1 << 20;
const MOST_NAMES: usize = 4096;
/// The number of a range around the benchmark's own work, which no enclosing annotation gets.
const OURS: u64 = 0;

/// The annotation's number, the index of a kernel's name, the device, the start and the end.
type Probed = (u64, Option<usize>, u32, u64, u64);

#[derive(Serialize)]
struct Taken<'a> {
    operations: Vec<Probed>,
    names: Vec<(String, String, &'a String)>,
    left_out: u64,
    process: &'a Process,
}

#[derive(Default)]
pub struct Probes {
    pub domain: Option<DomainId>,
    operations: Vec<Probed>,
    names: IndexSet<String, RandomState>,
    left_out: u64,
}

impl Probes {
    #[inline]
    pub fn add(&mut self, place: &Place, work: &Work, device: u32, time: Interval) {
        if let Some(domain) = self.domain {
            self.add_in(domain, place, work, device, time);
        }
    }

    fn add_in(
        &mut self,
        domain: DomainId,
        place: &Place,
        work: &Work,
        device: u32,
        time: Interval,
    ) {
        let calls = place.calls().filter(|call| call.home.step().domain == domain);
        let numbers = calls.filter_map(|call| Some(call.payload? as u64));
        for number in numbers.take_while(|&number| number != OURS) {
            if self.operations.len() >= MOST_OPERATIONS || self.names.len() >= MOST_NAMES {
                self.left_out += 1;
                continue;
            }
            let name = match *work {
                Work::Kernel { name, .. } => Some(name),
                Work::Graph => Some(WHOLE_GRAPH),
                Work::Transfer { .. } => None,
            };
            let index = name.map(|name| {
                self.names
                    .get_index_of(name)
                    .unwrap_or_else(|| self.names.insert_full(name.into()).0)
            });
            self.operations.push((number, index, device, time.start, time.end));
        }
    }

    /// As JSON, with the process for its counts. Each name is short, demangled and mangled.
    pub fn take(&mut self, process: &Process) -> String {
        let Self { operations, names, left_out, .. } =
            std::mem::replace(self, Self { domain: self.domain, ..Self::default() });
        let mangled = Vec::from_iter(names);
        let readable = kernel_names::readable(&mangled).into_iter().zip(&mangled);
        let names =
            Vec::from_iter(readable.map(|(name, mangled)| (name.short, name.full, mangled)));
        serde_json::to_string(&Taken { operations, names, left_out, process }).unwrap_or_default()
    }
}
