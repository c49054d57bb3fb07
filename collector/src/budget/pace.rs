//! Measures what timing costs, by comparing the program with itself.
//!
//! Each launch comes some time after the one before it. In a gap, that time is learned for each
//! [`Shape`]. In a window, what it exceeds that by was lost to timing. The times add up to the
//! program's own, wherever it waits, and the program needs no ranges for this.

use crate::event::Shape;
use foldhash::HashMap;

const MAX_SHAPES: usize = 1 << 16;
/// A shape's mean is of about so many launches, and is not used with fewer than `MIN_LAUNCHES`.
const REMEMBERED_LAUNCHES: f64 = 16_384.0;
const MIN_LAUNCHES: f64 = 4.0;
/// A time counts for at most so many means and this much more, in gaps and windows alike, so that a
/// stall of the program's own is not taken for ours.
const MAX_MEANS: f64 = 3.0;
const SLACK_NS: f64 = 1e6;
/// A shape is not compared if the mean of its last few launches strays further than this share from
/// that of all, since a window would then only catch the program in another phase.
const RECENT_LAUNCHES: f64 = 32.0;
const MAX_STRAY: f64 = 0.2;
/// A gap begins with nothing queued on the GPU, so at first the host may run ahead of its pace.
const FILLING_NS: u64 = 100_000_000;
/// This far into a window, the last gap is too long ago to compare with.
const MAX_COMPARED_NS: u64 = 10_000_000_000;

/// Running totals of the windows' launches that could be compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compared {
    pub ns: u64,
    /// The part of that which timing added. Noise can make it negative.
    pub lost_ns: i64,
}

/// One shape's time in gaps.
#[derive(Default)]
struct Pace {
    mean_ns: f64,
    launches: f64,
    recent_ns: f64,
    /// The mean distance between the two means.
    stray_ns: f64,
}

/// The program's pace in gaps, and how far it has fallen behind that in windows.
#[derive(Default)]
pub struct Paces {
    of_shapes: HashMap<Shape, Pace>,
    /// `None` until the first launch after a switch, whose time holds the switch.
    since_switch_ns: Option<u64>,
    pub compared: Compared,
}

impl Paces {
    pub fn switch(&mut self) {
        self.since_switch_ns = None;
    }

    /// `interval_ns` is the time since the launch before.
    pub fn add(&mut self, shape: Shape, interval_ns: u64, is_timed: bool) {
        let Some(since_switch_ns) = &mut self.since_switch_ns else {
            return self.since_switch_ns = Some(0);
        };
        *since_switch_ns += interval_ns;
        if !is_timed && *since_switch_ns > FILLING_NS {
            if self.of_shapes.len() == MAX_SHAPES {
                self.of_shapes.clear();
            }
            self.of_shapes.entry(shape).or_default().add(interval_ns);
        } else if is_timed
            && *since_switch_ns < MAX_COMPARED_NS
            && let Some(pace) = self.of_shapes.get(&shape).filter(|it| it.is_steady())
        {
            let ns = pace.limited(interval_ns);
            self.compared.ns += ns as u64;
            self.compared.lost_ns += (ns - pace.mean_ns).round() as i64;
        }
    }
}

impl Pace {
    fn add(&mut self, interval_ns: u64) {
        let ns = self.limited(interval_ns);
        self.launches = REMEMBERED_LAUNCHES.min(self.launches + 1.0);
        self.mean_ns += (ns - self.mean_ns) / self.launches;
        self.recent_ns += (ns - self.recent_ns) / self.launches.min(RECENT_LAUNCHES);
        self.stray_ns += ((self.recent_ns - self.mean_ns).abs() - self.stray_ns) / self.launches;
    }

    fn is_steady(&self) -> bool {
        self.launches >= MIN_LAUNCHES && self.stray_ns <= MAX_STRAY * self.mean_ns
    }

    fn limited(&self, ns: u64) -> f64 {
        let most_ns =
            if self.launches > 0.0 { MAX_MEANS * self.mean_ns + SLACK_NS } else { f64::MAX };
        most_ns.min(ns as f64)
    }
}
