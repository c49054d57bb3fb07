//! Leaves out what other threads launch after the program has ended.
//!
//! They go on while the last kernels are waited for. Their work is not wanted, but it could fill
//! the queues, delay the exit and be reported as lost. Graphs are never left out here, since the
//! kernels of a conditional node can need the next replay to tell whose they are.

use crossbeam::queue::SegQueue;
use kerntally_collector::event::{Correlation, Launch, LaunchKind, Operation, Work};
use std::sync::OnceLock;

/// Past this many buffers, a dropped record counts as lost at once.
const MOST_IN_DOUBT: usize = 4096;

/// Correlation ids wrap.
fn is_before(one: Correlation, other: Correlation) -> bool {
    one.0.wrapping_sub(other.0).cast_signed() < 0
}

/// `None` for the work of a graph.
pub fn plain_id(operation: &Operation) -> Option<Correlation> {
    let is_plain = operation.node.is_none() && !matches!(operation.work, Work::Graph);
    is_plain.then_some(operation.correlation)
}

#[derive(Default)]
pub struct Cutoff {
    /// Never set unless something is launched after the end.
    first_unwanted: OnceLock<Correlation>,
    in_doubt: SegQueue<Vec<Correlation>>,
}

impl Cutoff {
    pub fn is_set(&self) -> bool {
        self.first_unwanted.get().is_some()
    }

    pub fn wants(&self, operation: &Operation) -> bool {
        plain_id(operation).is_none_or(|id| self.wants_id(id))
    }

    fn wants_id(&self, id: Correlation) -> bool {
        self.first_unwanted.get().is_none_or(|&first| is_before(id, first))
    }

    /// Notes records that were dropped before it could be known whether they are wanted. Returns
    /// how many it has taken on.
    pub fn doubt(&self, ids: Vec<Correlation>) -> usize {
        if self.in_doubt.len() >= MOST_IN_DOUBT {
            return 0;
        }
        let count = ids.len();
        self.in_doubt.push(ids);
        count
    }

    /// How many of those were wanted. Call it once the last kernels have been waited for.
    pub fn take_lost(&self) -> u64 {
        let batches = (0..self.in_doubt.len()).map_while(|_| self.in_doubt.pop());
        batches.flatten().filter(|&id| self.wants_id(id)).count() as u64
    }
}

/// Follows the launches in time order, to set the cutoff.
#[derive(Default)]
pub struct Finder {
    /// Not always the last one's, since a thread gets its id before it reads the clock.
    highest: Option<Correlation>,
    has_ended: bool,
}

impl Finder {
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Whether the collector is to see this launch.
    #[inline]
    pub fn admits(&mut self, launch: &Launch, cutoff: &Cutoff) -> bool {
        let id = launch.correlation;
        let is_highest = self.highest.is_none_or(|highest| is_before(highest, id));
        if !self.has_ended {
            if is_highest {
                self.highest = Some(id);
            }
            return true;
        }
        if is_highest {
            let _ = cutoff.first_unwanted.set(id);
        }
        matches!(launch.kind, LaunchKind::Graph(_)) || cutoff.wants_id(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kerntally_collector::event::{InstanceHandle, NodeId, Transfer};

    fn launch(id: u32, kind: LaunchKind) -> Launch {
        Launch { correlation: Correlation(id), kind, context: 0, stream: None, function: 0 }
    }

    fn record(id: u32, node: Option<NodeId>) -> Operation<'static> {
        let (correlation, work) =
            (Correlation(id), Work::Transfer { kind: Transfer::Memset, bytes: 1 });
        Operation { correlation, device: 0, stream: 0, time: None, work, node, source_node: None }
    }

    /// With the later launches that were admitted.
    fn after(before_end: &[u32], later: &[u32]) -> (Cutoff, Vec<u32>) {
        let (cutoff, mut finder) = (Cutoff::default(), Finder::default());
        for &id in before_end {
            assert!(finder.admits(&launch(id, LaunchKind::Kernel), &cutoff));
        }
        finder.end();
        let mut admitted = later.to_vec();
        admitted.retain(|&id| finder.admits(&launch(id, LaunchKind::Kernel), &cutoff));
        (cutoff, admitted)
    }

    #[test]
    fn nothing_is_left_out_unless_something_is_launched_after_the_end() {
        assert!(after(&[1, 2], &[]).0.wants(&record(9, None)));
    }

    #[test]
    fn the_cutoff_is_above_every_launch_before_the_end_also_where_ids_wrap() {
        for first in [0, u32::MAX - 4, u32::MAX / 2 - 4] {
            let id = |n| first.wrapping_add(n);
            let (cutoff, admitted) = after(&[3, 1].map(id), &[2, 6, 4, 7].map(id));

            assert_eq!(admitted, [2, 4].map(id));
            let wanted = [1, 3, 4, 6, 7].map(|n| cutoff.wants(&record(id(n), None)));
            assert_eq!(wanted, [true, true, true, false, false]);
        }
    }

    #[test]
    fn graphs_are_kept() {
        let (cutoff, mut finder) = (Cutoff::default(), Finder::default());
        finder.end();

        assert!(finder.admits(&launch(5, LaunchKind::Graph(InstanceHandle(1))), &cutoff));
        assert!(cutoff.wants(&record(5, Some(NodeId(1)))));
        assert!(cutoff.wants(&Operation { work: Work::Graph, ..record(5, None) }));
        assert!(!cutoff.wants(&record(6, None)));
    }

    #[test]
    fn a_dropped_record_is_lost_only_if_it_was_wanted() {
        let (cutoff, _) = after(&[1, 2], &[3]);

        assert_eq!(cutoff.doubt([1, 2, 3, 4, 5].map(Correlation).into()), 5);
        assert_eq!(cutoff.take_lost(), 2);
        let taken_on = (0..=MOST_IN_DOUBT).map(|_| cutoff.doubt(vec![Correlation(9)]));
        assert_eq!(taken_on.sum::<usize>(), MOST_IN_DOUBT);
    }
}
