//! When a GPU was sampled and claimed, so that a merge can tell how far processes shared it.
//!
//! Each process reads the whole GPU, and the kernels of processes that take turns on it overlap by
//! the clock. Added as they are, their ranges would have the same joules twice.

use super::presence::{MIN_SHIFT, Presence};
use crate::base::stats::Merge;
use crate::base::time::Interval;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// In one process.
const MAX_BUCKETS: usize = 512;

/// When one physical GPU was sampled and claimed, in buckets of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Board {
    /// How often the buckets have been doubled.
    doublings: u8,
    /// By their start on the clock, so that all processes have the same ones.
    buckets: BTreeMap<u64, Bucket>,
    hull: Option<Interval>,
}

/// Nanoseconds, added over processes: sampled, of those with a kernel of theirs running, and of
/// those with a kernel of anyone's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Bucket([u64; 3]);

impl Board {
    fn length(&self) -> u64 {
        1 << (MIN_SHIFT + u32::from(self.doublings)).min(63)
    }

    fn add_bucket(&mut self, at: u64, bucket: Bucket) {
        let sums = &mut self.buckets.entry(at - at % self.length()).or_default().0;
        for (sum, ns) in sums.iter_mut().zip(bucket.0) {
            sum.merge(&ns);
        }
    }

    fn widen_to(&mut self, doublings: u8) {
        if doublings > self.doublings {
            self.doublings = doublings;
            for (at, b) in std::mem::take(&mut self.buckets) {
                self.add_bucket(at, b);
            }
        }
    }

    pub fn add(&mut self, within: Interval, sampled_ns: u64, claimed_ns: u64, busy_ns: u64) {
        self.hull = Some(self.hull.map_or(within, |hull| hull.hull(within)));
        let mut start = within.start;
        while start < within.end {
            let length = (within.end - start).min(self.length() - start % self.length());
            let share =
                |ns| (u128::from(ns) * u128::from(length) / u128::from(within.length())) as u64;
            self.add_bucket(start, Bucket([sampled_ns, claimed_ns, busy_ns].map(share)));
            start += length;
        }
        self.keep_small();
    }

    /// Only within one process: a merge must not depend on its order.
    pub fn keep_small(&mut self) {
        while self.buckets.len() > MAX_BUCKETS {
            self.widen_to(self.doublings + 1);
        }
    }

    pub(crate) fn sharing(&self) -> Sharing {
        let (mut sums, mut running) = (Vec::new(), [0.0; 4]);
        for (&start, bucket) in &self.buckets {
            let [sampled, claimed, busy] = bucket.0.map(|ns| ns as f64);
            let time = Interval { start, end: start.saturating_add(self.length()) };
            let room = self.hull.map_or(time, |hull| hull.clip(time)).length() as f64;
            let covered = sampled.min(room);
            // The GPU's utilisation says how far the claims overlapped, but it lags.
            let share = covered / sampled.max(1.0);
            let distinct = (busy * share).max(claimed * share).min(claimed);
            let terms = [sampled, covered, claimed, distinct];
            running = std::array::from_fn(|index| running[index] + terms[index]);
            sums.push((time, running));
        }
        Sharing(sums)
    }
}

impl Merge for Board {
    fn merge(&mut self, other: &Self) {
        self.widen_to(other.doublings);
        self.hull = self.hull.into_iter().chain(other.hull).reduce(Interval::hull);
        for (&at, &bucket) in &other.buckets {
            self.add_bucket(at, bucket);
        }
    }
}

/// Running sums, to each bucket's end, of the time that was sampled and that was claimed: each as
/// the processes added it, and then with overlaps counted once.
#[derive(Default)]
pub(crate) struct Sharing(Vec<(Interval, [f64; 4])>);

impl Sharing {
    /// How many times over that time was sampled, and how many times over it was claimed.
    pub fn multiples(&self, when: Presence) -> [f64; 2] {
        let before = |index: usize| index.checked_sub(1).map_or([0.0; 4], |last| self.0[last].1);
        let mut sums = [0.0; 4];
        for within in when.stretches() {
            let first = before(self.0.partition_point(|(time, _)| time.end <= within.start));
            let last = before(self.0.partition_point(|(time, _)| time.start < within.end));
            sums = std::array::from_fn(|index| sums[index] + last[index] - first[index]);
        }
        [0, 2].map(|index| {
            let [added, once] = [sums[index], sums[index + 1]];
            if once > 0.0 { (added / once).max(1.0) } else { 1.0 }
        })
    }
}
