//! Charges each moment of a stream to one kernel.
//!
//! With programmatic dependent launch, a kernel starts before the one before it on its stream has
//! ended, and then waits for that. So it is charged from that end.

use crate::base::limits;
use crate::base::time::Interval;
use foldhash::HashMap;
use std::collections::{BTreeMap, VecDeque};

/// When a kernel really started, and a serial that orders those that started together.
type Start = (u64, u64);
/// A kernel, and the time that it was charged.
type Charged = (Start, Interval);

/// The time that was charged to each recent kernel of one stream.
#[derive(Default)]
struct Stream {
    /// Those that came in the order of their starts, as nearly all do.
    in_order: VecDeque<Charged>,
    /// Those that came after a later one. A forced flush can bring thousands.
    late: BTreeMap<Start, Interval>,
    serial: u64,
}

impl Stream {
    #[inline]
    fn charge(&mut self, time: Interval) -> Interval {
        self.serial += 1;
        let key = (time.start, self.serial);
        let is_late = self.in_order.back().is_some_and(|last| last.0 > key);
        let (previous, next) =
            if is_late { self.around(key) } else { (self.in_order.back().copied(), None) };
        let start = time.start.max(previous.map_or(0, |it| it.1.end));
        let end = time.end.min(next.map_or(u64::MAX, |it| it.1.start));
        let interval = Interval { start, end: end.max(start) };
        if is_late {
            if self.late.len() == limits::INTERVALS {
                self.late.pop_first();
            }
            self.late.insert(key, interval);
        } else {
            if self.in_order.len() == limits::INTERVALS {
                self.in_order.pop_front();
            }
            self.in_order.push_back((key, interval));
        }
        interval
    }

    /// The kernels that started right before and right after `key`.
    #[cold]
    fn around(&self, key: Start) -> (Option<Charged>, Option<Charged>) {
        let index = self.in_order.partition_point(|it| it.0 < key);
        let copied = |(start, interval): (&Start, &Interval)| (*start, *interval);
        let before = [
            index.checked_sub(1).map(|it| self.in_order[it]),
            self.late.range(..key).next_back().map(copied),
        ];
        let after = [self.in_order.get(index).copied(), self.late.range(key..).next().map(copied)];
        (
            before.into_iter().flatten().max_by_key(|it| it.0),
            after.into_iter().flatten().min_by_key(|it| it.0),
        )
    }
}

/// The recent kernels of each device and stream.
#[derive(Default)]
pub struct Streams(HashMap<(u32, u32), Stream>);

impl Streams {
    /// The part of `time` that is charged to a kernel, which may have no length.
    ///
    /// Two threads that share a stream have their records delivered apart, so a kernel can come
    /// after its successor. It is then charged until that one's start, which keeps the sum right.
    #[inline]
    pub fn charge(&mut self, device: u32, stream: u32, time: Interval) -> Interval {
        self.0.entry((device, stream)).or_default().charge(time)
    }

    /// No kernel from now on starts before `floor`.
    pub fn forget_before(&mut self, floor: u64) {
        self.0.retain(|_, Stream { in_order, late, .. }| {
            in_order.drain(..in_order.partition_point(|it| it.1.end <= floor));
            while let Some(first) = late.first_entry().filter(|first| first.get().end <= floor) {
                first.remove();
            }
            !in_order.is_empty()
        });
    }
}
