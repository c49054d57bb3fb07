//! Reads every thread's ring and gives the records in time order.
//!
//! The caller reads the clock first, and only records older than that reading are given. If one
//! hook returned before another began, then the first was published before the second was stamped,
//! so a cause is never seen after its effect. Newer records wait for the next round.

use super::host_queues::{HostQueues, ThreadRing};
use super::record::RecordHeader;
use kerntally_collector::event::ThreadId;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Acquire;

/// A run of one thread's records, in time order.
struct RecordSource {
    thread: ThreadId,
    /// `None` for a record from the overflow queue, and once the ring is closed and empty.
    ring: Option<ThreadRing>,
    bytes: Vec<u8>,
    read: usize,
}

impl RecordSource {
    fn next_ticks(&self) -> Option<u64> {
        RecordHeader::parse(&mut &self.bytes[self.read..]).map(|(header, _)| header.ticks)
    }

    fn refill(&mut self, queues: &HostQueues) {
        if let Some(ring) = self.ring.take_if(|ring| !ring.reader.read_into(&mut self.bytes)) {
            queues.retire(&ring);
        }
    }
}

/// Merges the records of all threads in time order.
#[derive(Default)]
pub struct RingMerger {
    sources: Vec<RecordSource>,
}

impl RingMerger {
    /// Returns how many records were given.
    pub fn drain(
        &mut self,
        queues: &HostQueues,
        before: u64,
        mut give: impl FnMut(ThreadId, RecordHeader, &[u8]),
    ) -> usize {
        self.gather(queues);
        let heads = self.sources.iter().enumerate();
        let heads =
            heads.filter_map(|(index, source)| Some(Reverse((source.next_ticks()?, index))));
        let mut heads: BinaryHeap<_> = heads.collect();

        let mut given = 0;
        while let Some(Reverse((_, index))) = heads.pop().filter(|head| head.0.0 < before) {
            // Stay with this source until another one is due.
            let until = heads.peek().map_or(before, |head| before.min(head.0.0.saturating_add(1)));
            let source = &mut self.sources[index];
            let mut rest = &source.bytes[source.read..];
            while let Some((header, body)) = RecordHeader::parse(&mut rest) {
                if header.ticks >= until {
                    heads.push(Reverse((header.ticks, index)));
                    break;
                }
                give(source.thread, header, body);
                source.read = source.bytes.len() - rest.len();
                given += 1;
            }
        }

        self.sources.retain_mut(|source| {
            let was_idle = source.read == 0;
            source.bytes.drain(..std::mem::take(&mut source.read));
            if was_idle {
                source.bytes.shrink_to_fit();
            }
            source.ring.is_some() || !source.bytes.is_empty()
        });
        given
    }

    fn gather(&mut self, queues: &HostQueues) {
        for ring in (0..queues.new_rings.len()).map_while(|_| queues.new_rings.pop()) {
            ring.prepare();
            self.sources.push(RecordSource {
                thread: ring.thread,
                ring: Some(ring),
                bytes: Vec::new(),
                read: 0,
            });
        }
        for (thread, bytes) in (0..queues.overflow.len()).map_while(|_| queues.overflow.pop()) {
            self.sources.push(RecordSource { thread, ring: None, bytes, read: 0 });
        }
        for source in &mut self.sources {
            source.refill(queues);
        }
    }

    pub fn in_gap(&self) -> impl Iterator<Item = ThreadId> {
        let rings = self.sources.iter().filter_map(|source| source.ring.as_ref());
        rings.filter(|ring| ring.status.in_gap.load(Acquire)).map(|ring| ring.thread)
    }

    /// Whether a thread is still inside a launch call that it entered before `ticks`.
    pub fn is_launching_since_before(&self, ticks: u64) -> bool {
        let mut rings = self.sources.iter().filter_map(|source| source.ring.as_ref());
        rings.any(|ring| (1..ticks).contains(&ring.status.in_launch.load(Acquire)))
    }
}
