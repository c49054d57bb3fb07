//! The way from one thread's hooks to the drain thread.
//!
//! A thread starts with a small ring and trades it for a larger one whenever it is full, so a ring
//! ends up holding one drain period. Only a large ring wakes the drain thread: when it is made, and
//! once it can grow no more, each time that an eighth of it has been written.

use crate::clock::Clock;
use crate::record::{Encoded, RecordHeader, RecordKind, encode_gap};
use crate::recorder::Recorder;
use crate::ring;
use crossbeam::queue::SegQueue;
use kerntally_collector::event::{StackAfterGap, ThreadId};
use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

const FIRST_BYTES: usize = 16 << 10;
const GROWTH: usize = 4;
const MAX_BYTES: usize = 4 << 20;
const MODEST_BYTES: usize = 256 << 10;
/// Records on the overflow queue. Starts may take half, which leaves room for the ends that they imply.
const OVERFLOW_RECORDS: usize = 256 << 10;
/// The drain thread is woken after this many new threads, to free the rings of short-lived ones.
const THREADS_PER_WAKE: u32 = 64;

/// What all rings may take with a new one of that size. The larger it is, the less, so that a few
/// busy threads cannot starve the rest.
fn budget_for(bytes: usize) -> usize {
    match bytes {
        ..=MODEST_BYTES => 96 << 20,
        MAX_BYTES.. => 32 << 20,
        _ => 64 << 20,
    }
}

/// What the drain thread reads, for all threads.
#[derive(Default)]
pub struct HostQueues {
    pub new_rings: SegQueue<Ring>,
    /// Records that must not be dropped and did not fit in their ring.
    pub overflow: SegQueue<(ThreadId, Vec<u8>)>,
    pub dropped: AtomicU64,
    ring_bytes: AtomicUsize,
    threads: AtomicU32,
}

/// The reading end of one ring.
pub struct Ring {
    pub thread: ThreadId,
    pub reader: ring::Reader,
    pub status: Arc<ThreadStatus>,
}

/// What a thread shows of itself besides its records.
#[derive(Default)]
pub struct ThreadStatus {
    /// The ticks at which it entered the launch call that it is in, else 0.
    pub in_launch: AtomicU64,
    /// Whether records were dropped since the last one that was written.
    pub in_gap: AtomicBool,
}

impl Ring {
    pub fn prepare(&self) {
        if self.reader.capacity() > MODEST_BYTES {
            self.reader.populate();
        }
    }
}

impl HostQueues {
    pub fn retire(&self, ring: &Ring) {
        self.ring_bytes.fetch_sub(ring.reader.capacity(), Relaxed);
    }

    fn reserve(&self, bytes: usize) -> bool {
        let within = |used: usize| (used + bytes <= budget_for(bytes)).then_some(used + bytes);
        self.ring_bytes.fetch_update(Relaxed, Relaxed, within).is_ok()
    }
}

/// What happens to a record that does not fit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFull {
    Drop,
    /// It takes the overflow queue while that is less than half full.
    OverflowIfRoom,
    Overflow,
}

/// The writing end of one thread's rings.
pub struct EventProducer {
    pub recorder: &'static Recorder,
    thread: ThreadId,
    writer: ring::Writer,
    clock: Clock,
    status: Arc<ThreadStatus>,
    last_ticks: u64,
}

impl EventProducer {
    pub fn new(recorder: &'static Recorder) -> Self {
        let number = recorder.queues.threads.fetch_add(1, Relaxed);
        if number % THREADS_PER_WAKE == THREADS_PER_WAKE - 1 {
            recorder.wake_drain();
        }
        Self {
            recorder,
            thread: ThreadId(number),
            writer: ring::new(0).0,
            clock: recorder.clock,
            status: Arc::default(),
            last_ticks: 0,
        }
    }

    pub fn status(&self) -> &ThreadStatus {
        &self.status
    }

    /// Ticks rise strictly within a thread, which orders its records across rings and overflow queue.
    #[inline(always)]
    pub fn stamp(&mut self) -> u64 {
        self.last_ticks = self.clock.ticks().max(self.last_ticks + 1);
        self.last_ticks
    }

    #[inline(always)]
    pub fn set_in_launch(&self, ticks: u64) {
        self.status.in_launch.store(ticks, Release);
    }

    /// Stamps and writes a record that has only a kind and a short name, or declines.
    ///
    /// # Safety
    ///
    /// `name` must be a C string.
    #[inline(always)]
    pub unsafe fn try_write_fast(
        &mut self,
        kind: RecordKind,
        name: Option<*const c_char>,
    ) -> Option<()> {
        let ticks = self.clock.counter()?.max(self.last_ticks + 1);
        let [_, fields, ..] = RecordHeader::new(kind).encode(&[]).words;
        let is_written = match name {
            // SAFETY: the caller's promise.
            Some(name) => unsafe { self.writer.write_c_string(ticks, fields, name.cast()) },
            None => self.writer.write_reserved([ticks, fields, 0, 0], false, &[]),
        };
        is_written.then(|| self.last_ticks = ticks)
    }

    /// Stamps and writes a launch, or declines and leaves it to be stamped again.
    #[inline(always)]
    pub fn try_write_launch_fast(&mut self, mut header: RecordHeader, body: &[u8]) -> Option<()> {
        header.ticks = self.clock.counter()?.max(self.last_ticks + 1);
        // Before the record, so that the drain thread never sees the launch without the flag.
        self.set_in_launch(header.ticks);
        self.try_write(header.encode(body)).then(|| self.last_ticks = header.ticks)
    }

    /// The hot path. If it declines, call [`Self::write_cold`].
    #[inline(always)]
    pub fn try_write(&mut self, record: Encoded) -> bool {
        self.writer.write_reserved(record.words, record.word_count() == 4, record.body)
    }

    /// Returns false if the record was dropped. `stacks` tells what the dropped records did, and
    /// is asked only when a gap ends.
    #[cold]
    pub fn write_cold(
        &mut self,
        mut record: Encoded,
        if_full: IfFull,
        stacks: impl FnOnce() -> Vec<StackAfterGap>,
    ) -> bool {
        let fits = self.make_room(record.size());
        let queues = &self.recorder.queues;
        let may_overflow = match if_full {
            IfFull::Drop => false,
            IfFull::OverflowIfRoom => queues.overflow.len() < OVERFLOW_RECORDS / 2,
            IfFull::Overflow => queues.overflow.len() < OVERFLOW_RECORDS,
        };
        if !fits && !may_overflow {
            queues.dropped.fetch_add(1, Relaxed);
            self.status.in_gap.store(true, Release);
            self.writer.reserve(0);
            return false;
        }
        if self.status.in_gap.swap(false, Release) {
            let gap = RecordHeader { ticks: record.words[0], ..RecordHeader::new(RecordKind::Gap) };
            queues.overflow.push((self.thread, gap.encode(&encode_gap(&stacks())).to_bytes()));
            record.words[0] = self.stamp();
        }
        if fits {
            record.words[..record.word_count()]
                .iter()
                .for_each(|word| self.writer.write(&word.to_ne_bytes()));
            self.writer.write(record.body);
        } else {
            queues.overflow.push((self.thread, record.to_bytes()));
        }
        self.writer.reserve(self.writer.capacity() / 8);
        true
    }

    fn make_room(&mut self, bytes: usize) -> bool {
        // A gap lasts until there is real room, or every other record would end one.
        let in_gap = self.status.in_gap.load(Relaxed);
        let wanted = if in_gap { bytes + self.writer.capacity() / 8 } else { bytes };
        let larger = (self.writer.capacity() * GROWTH).max(FIRST_BYTES);
        let free = self.writer.free();
        if free < wanted && larger <= MAX_BYTES && self.recorder.queues.reserve(larger) {
            let (writer, reader) = ring::new(larger);
            let ring = Ring { thread: self.thread, reader, status: self.status.clone() };
            self.recorder.queues.new_rings.push(ring);
            if larger > MODEST_BYTES {
                self.recorder.wake_drain();
            }
            self.writer = writer;
            return true;
        }
        let may_grow = larger <= MAX_BYTES
            && self.recorder.queues.ring_bytes.load(Relaxed) + larger <= budget_for(larger);
        if !may_grow && !in_gap {
            self.recorder.wake_drain();
        }
        free >= wanted
    }
}
