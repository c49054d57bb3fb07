//! The length of a union of intervals that arrive in any order, in bounded memory.

use crate::base::limits;
use crate::base::time::Interval;
use smallvec::SmallVec;

/// Tidying starts at this many intervals, and then whenever their number has doubled.
const FIRST_TIDY: usize = 64;

/// The time that a growing set of intervals covers.
#[derive(Clone)]
pub struct Busy {
    pub hull: Interval,
    /// Those that a later arrival could still overlap.
    recent: SmallVec<[Interval; 2]>,
    tidy_at: usize,
    /// The length of those that are no longer kept.
    retired_ns: u64,
    /// The end of the last one that was retired only for lack of room.
    forced_until: u64,
}

impl Busy {
    pub fn new(first: Interval) -> Self {
        let recent = SmallVec::from_elem(first, 1);
        Self { hull: first, recent, tidy_at: FIRST_TIDY, retired_ns: 0, forced_until: 0 }
    }

    /// No interval from now on starts before `floor`. Returns false if the union may have become
    /// too long, because this one reaches back among intervals that there was no room to keep.
    pub fn add(&mut self, interval: Interval, floor: u64) -> bool {
        self.hull = self.hull.hull(interval);
        match self.recent.last_mut() {
            Some(last) if touch(*last, interval) => *last = last.hull(interval),
            _ => self.recent.push(interval),
        }
        let is_exact = interval.start >= self.forced_until;
        if self.recent.len() >= self.tidy_at {
            self.retire_before(floor);
        }
        is_exact
    }

    fn retire_before(&mut self, floor: u64) {
        self.join();
        let mut retired = self.recent.partition_point(|interval| interval.end <= floor);
        if self.recent.len() - retired > limits::INTERVALS {
            retired = self.recent.len() - limits::INTERVALS / 2;
            self.forced_until = self.recent[retired - 1].end;
        }
        self.retired_ns += self.recent.drain(..retired).map(Interval::length).sum::<u64>();
        self.tidy_at = FIRST_TIDY.max(2 * self.recent.len());
    }

    /// Sorts the intervals and joins those that touch.
    fn join(&mut self) {
        self.recent.sort_unstable();
        self.recent.dedup_by(|next, kept| {
            let joined = touch(*kept, *next);
            if joined {
                *kept = kept.hull(*next);
            }
            joined
        });
    }

    pub fn length(&mut self) -> u64 {
        self.join();
        let length = self.retired_ns + self.recent.iter().map(|i| i.length()).sum::<u64>();
        length.min(self.hull.length())
    }
}

fn touch(a: Interval, b: Interval) -> bool {
    a.start <= b.end && b.start <= a.end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nth(n: u64) -> Interval {
        Interval { start: 10 * n, end: 10 * n + 4 }
    }

    #[test]
    fn settled_intervals_are_not_kept() {
        let mut busy = Busy::new(nth(0));
        for n in 1..100_000 {
            assert!(busy.add(nth(n), nth(n).start.saturating_sub(100)));
            assert!(busy.recent.len() < FIRST_TIDY);
        }
        assert_eq!(busy.length(), 400_000);
    }

    #[test]
    fn without_settling_memory_is_capped_and_a_late_overlap_is_owned_up_to() {
        let mut busy = Busy::new(nth(0));
        assert!((1..1_000_000).all(|n| busy.add(nth(n), 0)));
        assert!(busy.recent.len() <= 2 * limits::INTERVALS);
        assert_eq!(busy.length(), 4_000_000);
        assert!(!busy.add(nth(5), 0));
    }
}
