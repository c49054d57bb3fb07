//! Moments and stretches of time.

use super::stats::total;
use serde::{Deserialize, Serialize};

/// A moment on the host, in nanoseconds since the Unix epoch. It never runs backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nanos(pub u64);

impl Nanos {
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// A stretch of time. A GPU's are on the wall clock, and the host's on a monotonic one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// How much time `intervals` cover between them.
    pub fn union_length(intervals: impl IntoIterator<Item = Self>) -> u64 {
        let mut intervals: Vec<_> = intervals.into_iter().collect();
        intervals.sort_unstable();
        let mut reached = 0;
        total(intervals.into_iter().map(|Self { start, end }| {
            let fresh = end.saturating_sub(start.max(reached));
            reached = reached.max(end);
            fresh
        }))
    }

    /// The part of `other` that is in this one, which may have no length.
    pub fn clip(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The smallest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}
