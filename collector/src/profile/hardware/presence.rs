//! Roughly when a range had readings, in a few bytes, so that a merge can ask how far the GPU was
//! shared just then.

use crate::base::time::Interval;
use serde::{Deserialize, Serialize};

/// A cell is at least 2²⁷ ns, about one sample.
pub(super) const MIN_SHIFT: u32 = 27;
const CELLS: u64 = u128::BITS as u64;

/// The cells of time in which a range had readings. The cells are the shortest powers of two on the
/// clock that cover the hull, so joining gives the same result in any order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    hull: Interval,
    cells: u128,
}

impl Presence {
    pub fn of(time: Interval) -> Self {
        let mut presence = Self { hull: time, cells: 0 };
        presence.mark(time);
        presence
    }

    /// The cells' length as a shift, and the first one's number.
    fn grid(&self) -> (u32, u64) {
        let Interval { start, end } = self.hull;
        let fits = |shift: &u32| (end >> shift).saturating_sub(start >> shift) < CELLS;
        let shift = (MIN_SHIFT..63).find(fits).unwrap_or(63);
        (shift, start >> shift)
    }

    /// `time` is within the hull.
    fn mark(&mut self, time: Interval) {
        if time.length() > 0 {
            let (shift, first) = self.grid();
            let [from, to] = [time.start, time.end - 1].map(|moment| (moment >> shift) - first);
            self.cells |= (u128::MAX << from) & (u128::MAX >> (CELLS - 1 - to));
        }
    }

    pub fn stretches(&self) -> impl Iterator<Item = Interval> {
        let (shift, first) = self.grid();
        let edge = move |cell: u32| (first + u64::from(cell)).saturating_mul(1 << shift);
        let rests =
            std::iter::successors(Some(self.cells), |rest| Some(rest & rest.wrapping_sub(1)));
        let cells = rests.take_while(|&rest| rest > 0).map(u128::trailing_zeros);
        cells.map(move |cell| self.hull.clip(Interval { start: edge(cell), end: edge(cell + 1) }))
    }

    pub fn join(self, other: Self) -> Self {
        let mut joined = Self { hull: self.hull.hull(other.hull), cells: 0 };
        for part in [self, other] {
            if part.grid() == joined.grid() {
                joined.cells |= part.cells;
            } else {
                for time in part.stretches() {
                    joined.mark(time);
                }
            }
        }
        joined
    }
}
