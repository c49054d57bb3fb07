//! The slowest calls of a path, so that a reader can find those moments in a timeline.

use crate::base::stats::Merge;
use crate::base::time::Nanos;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// How many calls are kept for each measure.
const KEPT: usize = 5;

/// Stands for a process of the profile, as [`super::Process::key`] gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessKey(pub(super) u64);

/// One call of a range, with what is needed to find it in a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlowCall {
    /// When the range opened, or its graph was launched.
    pub start: Nanos,
    pub process: ProcessKey,
    /// The system's id of the thread.
    pub thread: u32,
    /// Unknown inside a graph launch, and where the range's end was lost.
    pub host_ns: Option<u64>,
    /// Unknown if one of its kernels was lost.
    pub gpu_ns: Option<u64>,
}

/// The slowest calls of a row. Each list is in order, slowest first, and has only calls that took
/// some of that time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slowest {
    pub by_gpu: Vec<SlowCall>,
    pub by_host: Vec<SlowCall>,
}

impl Slowest {
    #[inline]
    pub(crate) fn add(&mut self, call: SlowCall) {
        keep(&mut self.by_gpu, call, |call| call.gpu_ns);
        keep(&mut self.by_host, call, |call| call.host_ns);
    }

    /// A file's reader must ask.
    pub(crate) fn is_consistent(&self) -> bool {
        self.by_gpu.len() <= KEPT && self.by_host.len() <= KEPT
    }

    pub(crate) fn assign_to(&mut self, process: ProcessKey) {
        for call in self.by_gpu.iter_mut().chain(&mut self.by_host) {
            call.process = process;
        }
    }
}

/// Returns false if the call is too fast for the list. Of equally slow calls the earlier stays, so
/// the order of adding does not matter.
#[inline]
fn keep(list: &mut Vec<SlowCall>, call: SlowCall, time: impl Fn(&SlowCall) -> Option<u64>) -> bool {
    if time(&call) < list.get(KEPT - 1).map_or(Some(1), &time) {
        return false;
    }
    let order = |call: &SlowCall| (Reverse(time(call)), *call);
    if let Err(place @ ..KEPT) = list.binary_search_by_key(&order(&call), order) {
        list.truncate(KEPT - 1);
        list.reserve_exact(1);
        list.insert(place, call);
    }
    true
}

impl Merge for Slowest {
    fn merge(&mut self, other: &Self) {
        other.by_gpu.iter().all(|&call| keep(&mut self.by_gpu, call, |call| call.gpu_ns));
        other.by_host.iter().all(|&call| keep(&mut self.by_host, call, |call| call.host_ns));
    }
}
