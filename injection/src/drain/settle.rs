//! Works out up to when every launch is accounted for.
//!
//! CUPTI reserves a launch's records inside the launch call, in a buffer that we lent. So once all
//! calls begun before some moment have returned, their records are in the loans made so far, and
//! once those loans are back nothing more will come for them.
//!
//! ```text
//! proposed ──(no earlier launch call is still running)──► sealed ──(loans are back)──► settled
//! ```

use crate::os::clock::ClockReading;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::Event;
use std::collections::VecDeque;

/// One endless kernel keeps its buffer for ever. Past this many, the newest moment is replaced.
const MAX_SEALED: usize = 256;
/// Allows for jitter in how CUPTI maps each device's time onto its own clock.
const FLOOR_MARGIN_NS: u64 = 1_000_000;

/// A moment on the host's clock and on the GPU's.
#[derive(Clone, Copy)]
struct SettlePoint {
    at: ClockReading,
    /// Work that had been delivered by then had ended, so later launches start after it.
    gpu_floor: u64,
}

/// Works out up to when every launch has had all its records.
#[derive(Default)]
pub struct Settler {
    proposed: Option<SettlePoint>,
    /// With the number of loans that must be back.
    sealed: VecDeque<(SettlePoint, u64)>,
    pub settled: Nanos,
}

impl Settler {
    /// `latest_end` is that of the operations handled before `at` was read.
    pub fn propose(&mut self, at: ClockReading, latest_end: u64) {
        let gpu_floor = latest_end.saturating_sub(FLOOR_MARGIN_NS);
        self.proposed.get_or_insert(SettlePoint { at, gpu_floor });
    }

    /// `loans_made` must be read after `is_launching` has answered.
    pub fn seal(
        &mut self,
        is_launching: impl FnOnce(u64) -> bool,
        loans_made: impl FnOnce() -> u64,
    ) {
        let Some(point) = self.proposed.take_if(|point| !is_launching(point.at.ticks)) else {
            return;
        };
        let loans = loans_made();
        if self.sealed.len() == MAX_SEALED || self.sealed.back().is_some_and(|last| last.1 == loans)
        {
            self.sealed.pop_back();
        }
        self.sealed.push_back((point, loans));
    }

    /// Every loan before `first_out` has come back and been handled.
    pub fn settle(&mut self, first_out: u64, now: Nanos) -> Option<Event<'static>> {
        let ready = self.sealed.partition_point(|(_, loans)| *loans <= first_out);
        let (point, _) = self.sealed.drain(..ready).next_back()?;
        self.settled = point.at.time;
        Some(Event::Settled { before: point.at.time, now, gpu_floor: point.gpu_floor })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(point: u64) -> ClockReading {
        ClockReading { ticks: point, time: Nanos(point) }
    }

    #[test]
    fn a_point_waits_for_running_calls_and_then_for_their_buffers() {
        let mut settler = Settler::default();
        settler.propose(at(10), 0);
        settler.seal(|_| true, || 0);
        assert!(settler.settle(0, Nanos(40)).is_none());

        // The call has returned, having borrowed a buffer.
        settler.propose(at(20), 0);
        settler.seal(|_| false, || 1);
        assert!(settler.settle(0, Nanos(40)).is_none());

        settler.propose(at(30), 0);
        settler.seal(|_| false, || 2);
        assert!(settler.settle(1, Nanos(40)).is_some());
        assert_eq!(settler.settled, Nanos(10));
    }
}
