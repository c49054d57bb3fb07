//! Notices when one long kernel makes CUPTI's memory grow.
//!
//! CUPTI returns a thread's buffers in order, so an unfinished kernel holds back every later record
//! of that thread, and keeps all threads' launches from settling. One forced flush ends both, at
//! the price of the times of whatever is running or queued just then.
//!
//! Before 13.5, CUPTI also reuses no timestamp buffer until that kernel ends, flushed or not. Only
//! a limit on their number bounds that, and only one that is set before CUDA starts.

use super::buffers::LoanCounts;
use std::time::{Duration, Instant};

/// The oldest loan has stalled once it has been the oldest for this long.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_HELD_BYTES: u64 = 64 << 20;
/// What CUPTI keeps of a kernel whose record it has delivered.
const TIMESTAMP_BYTES: u64 = 32;
/// Each is for 100,000 kernels, on the host and on the GPU. That is more than our buffers hold
/// records for, and CUPTI's own limit of 250 would take a gigabyte of each.
pub const TIMESTAMP_BUFFERS: usize = 32;

pub const WARNING: &str = "a long kernel made CUPTI hold much memory for later ones, so it and the \
    kernels then in flight were left untimed; before CUPTI 13.5, only about three million kernels \
    can be timed while it runs";

/// Whether CUPTI is handing its buffers back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    Moving,
    Stalled,
    /// Stalled, with much memory held and more being lent.
    Growing,
}

/// Watches the buffers that are on loan, to tell the [`Backlog`].
#[derive(Default)]
pub struct BacklogMonitor {
    /// When the oldest loan became that, and how things stood.
    since: Option<(Instant, LoanCounts)>,
    loans_made: u64,
}

impl BacklogMonitor {
    pub fn look(&mut self, now: Instant, counts: LoanCounts) -> Backlog {
        // A program that has only queued much work behind a long kernel soon stops launching.
        let is_launching =
            std::mem::replace(&mut self.loans_made, counts.loans_made) < counts.loans_made;
        self.since.take_if(|(_, then)| then.first_out != counts.first_out);
        if !counts.has_loans_out() {
            return Backlog::Moving;
        }
        let (since, then) = *self.since.get_or_insert((now, counts));
        let held = counts.lent_bytes + TIMESTAMP_BYTES * (counts.records - then.records);
        match (now - since >= PATIENCE, is_launching && held >= MAX_HELD_BYTES) {
            (false, _) => Backlog::Moving,
            (true, false) => Backlog::Stalled,
            (true, true) => {
                self.since = None;
                Backlog::Growing
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Backlog::*;
    use super::*;

    /// One look a second: loans made, the first that is out, MiB lent, and records delivered.
    fn flows<const N: usize>(looks: [[u64; 4]; N]) -> Vec<Backlog> {
        let (mut monitor, start) = (BacklogMonitor::default(), Instant::now());
        let look = |(second, [loans_made, first_out, lent, records]): (u64, [u64; 4])| {
            let counts = LoanCounts { loans_made, first_out, lent_bytes: lent << 20, records };
            monitor.look(start + Duration::from_secs(second), counts)
        };
        (0..).zip(looks).map(look).collect()
    }

    #[test]
    fn growth_behind_a_long_kernel_is_noticed_on_its_own_thread_and_on_others() {
        let own = [[1, 0, 1, 0], [100, 0, 25, 0], [300, 0, 75, 0]];
        let others = [[1, 0, 1, 9_000_000], [100, 0, 1, 9_100_000], [3000, 0, 1, 12_000_000]];
        assert_eq!([own, others].map(flows), [[Moving, Stalled, Growing]; 2]);
    }

    #[test]
    fn a_deep_queue_is_left_alone() {
        assert_eq!(flows([[900, 0, 200, 0], [900, 0, 200, 0]]), [Moving, Stalled]);
        assert_eq!(flows([[900, 0, 200, 0], [901, 1, 200, 1000]]), [Moving, Moving]);
    }
}
