//! What all threads' producers share with the drain thread.

use super::record::{RecordHeader, RecordKind, encode_value};
use super::{freeze, ring};
use crate::os::clock::Clock;
use crate::process::{FlagRequest, Lifecycle, RequestedFlag};
use crossbeam::queue::SegQueue;
use kerntally_collector::event::{ThreadId, Timing};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

pub const MAX_RING_BYTES: usize = 4 << 20;
pub const MODEST_RING_BYTES: usize = 256 << 10;
/// The drain thread is woken after this many new threads, to free the rings of short-lived ones.
const THREADS_PER_WAKE: u32 = 64;

/// What all rings may take with a new one of that size. The larger it is, the less, so that a few
/// busy threads cannot starve the rest.
fn budget_for(bytes: usize) -> usize {
    match bytes {
        ..=MODEST_RING_BYTES => 96 << 20,
        MAX_RING_BYTES.. => 32 << 20,
        _ => 64 << 20,
    }
}

/// The reading end of one ring.
pub struct ThreadRing {
    pub thread: ThreadId,
    pub reader: ring::Reader,
    pub status: Arc<ThreadStatus>,
}

impl ThreadRing {
    pub fn prepare(&self) {
        if self.reader.capacity() > MODEST_RING_BYTES {
            self.reader.populate();
        }
    }
}

/// What a thread shows of itself besides its records.
#[derive(Default)]
pub struct ThreadStatus {
    /// The ticks at which it entered the launch call that it is in, else 0.
    pub in_launch: AtomicU64,
    /// Whether records were dropped since the last one that was written.
    pub in_gap: AtomicBool,
}

/// The queues that the drain thread reads, for all threads.
pub struct HostQueues {
    pub clock: Clock,
    lifecycle: &'static Lifecycle,
    pub new_rings: SegQueue<ThreadRing>,
    /// Records that must not be dropped and did not fit in their ring.
    pub overflow: SegQueue<(ThreadId, Vec<u8>)>,
    pub dropped: AtomicU64,
    ring_bytes: AtomicUsize,
    threads: AtomicU32,
    /// The ticks of the last [`Self::emit_timing_event`].
    last_timing_event: AtomicU64,
}

impl HostQueues {
    pub fn new(clock: Clock, lifecycle: &'static Lifecycle) -> Self {
        Self {
            clock,
            lifecycle,
            new_rings: SegQueue::new(),
            overflow: SegQueue::new(),
            dropped: 0.into(),
            ring_bytes: 0.into(),
            threads: 0.into(),
            last_timing_event: 0.into(),
        }
    }

    pub(super) fn add_thread(&self) -> ThreadId {
        let number = self.threads.fetch_add(1, Relaxed);
        if number % THREADS_PER_WAKE == THREADS_PER_WAKE - 1 {
            self.wake_drain();
        }
        ThreadId(number)
    }

    pub(super) fn wake_drain(&self) {
        self.lifecycle.drain.wake();
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.ring_bytes.load(Relaxed) + bytes <= budget_for(bytes)
    }

    /// Takes room for a new ring, if there is any.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        let within = |used: usize| (used + bytes <= budget_for(bytes)).then_some(used + bytes);
        self.ring_bytes.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    pub(super) fn retire(&self, ring: &ThreadRing) {
        self.ring_bytes.fetch_sub(ring.reader.capacity(), Relaxed);
    }

    /// Puts a change of timing among the host events, from any thread.
    pub fn emit_timing_event(&self, timing: Timing) {
        let now = self.clock.ticks();
        freeze::thaw();
        let later = |last: u64| now.max(last + 1);
        let (Ok(last) | Err(last)) =
            self.last_timing_event.fetch_update(AcqRel, Acquire, |last| Some(later(last)));
        let header = RecordHeader { ticks: later(last), ..RecordHeader::new(RecordKind::Timing) };
        let record = header.encode(encode_value(&timing, &mut [0; _])).to_bytes();
        self.overflow.push((ThreadId(u32::MAX), record));
    }

    /// Tells the collector of a pause or a resumption, unless it has been told.
    pub fn grant_pause(&self, pause: &RequestedFlag, request: FlagRequest) {
        if pause.grant(request) {
            self.emit_timing_event(Timing::Paused(request.is_on()));
        }
    }
}
