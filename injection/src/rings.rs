//! The way from one thread's hooks to the drain thread.
//!
//! A thread starts with a small ring and trades it for a larger one whenever it is full, so a ring
//! ends up holding one drain period. Only a large ring wakes the drain thread: when it is made, and
//! once it can grow no more, each time that an eighth of it has been written.

use crate::record::{Encoded, Header, Kind, encode_gap};
use crate::recorder::Recorder;
use crossbeam::queue::SegQueue;
use kerntally_collector::event::{StackAfterGap, ThreadId};
use rtrb::{Consumer, Producer, RingBuffer};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

const FIRST_BYTES: usize = 16 << 10;
const GROWTH: usize = 4;
const LARGEST_BYTES: usize = 4 << 20;
/// Large rings may take only part of the budget, so that a few busy threads cannot starve the rest.
const MODEST_BYTES: usize = 256 << 10;
const BUDGET_FOR_LARGE: usize = 32 << 20;
const BUDGET: usize = 96 << 20;
/// Records on the slow path. Starts may take half, which leaves room for the ends that they imply.
const SLOW_RECORDS: usize = 256 << 10;
/// The drain thread is woken after this many new threads, to free the rings of short-lived ones.
const THREADS_PER_WAKE: u32 = 64;

/// How far ahead of a write the ring is fetched. The drain thread's core had those lines last.
const PREFETCH_BYTES: usize = 1024;

/// What the drain thread reads, for all threads.
#[derive(Default)]
pub struct Inbox {
    pub new_rings: SegQueue<Ring>,
    /// Records that must not be dropped and did not fit in their ring.
    pub slow: SegQueue<(ThreadId, Vec<u8>)>,
    pub dropped: AtomicU64,
    ring_bytes: AtomicUsize,
    threads: AtomicU32,
}

/// The reading end of one ring.
pub struct Ring {
    pub thread: ThreadId,
    pub consumer: Consumer<u8>,
    address: usize,
    /// The ticks at which the thread entered the launch call that it is in, else 0.
    pub in_launch: Arc<AtomicU64>,
}

impl Ring {
    /// Takes a large ring's page faults here, so that the program's thread does not. Kernels before
    /// Linux 5.14 refuse, which does no harm.
    pub fn populate(&self) {
        let bytes = self.consumer.buffer().capacity();
        if bytes > MODEST_BYTES {
            // SAFETY: this only maps pages that overlap the ring, and changes no byte in them.
            unsafe {
                let start =
                    self.address - self.address % libc::sysconf(libc::_SC_PAGESIZE) as usize;
                libc::madvise(
                    std::ptr::without_provenance_mut(start),
                    bytes,
                    libc::MADV_POPULATE_WRITE,
                );
            }
        }
    }
}

impl Inbox {
    pub fn retire(&self, ring: &Ring) {
        self.ring_bytes.fetch_sub(ring.consumer.buffer().capacity(), Relaxed);
    }

    fn reserve(&self, bytes: usize) -> bool {
        let budget = if bytes > MODEST_BYTES { BUDGET_FOR_LARGE } else { BUDGET };
        let within = |used: usize| (used + bytes <= budget).then_some(used + bytes);
        self.ring_bytes.fetch_update(Relaxed, Relaxed, within).is_ok()
    }
}

/// What happens to a record that does not fit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFull {
    Drop,
    /// It takes the slow path while that is less than half full.
    Try,
    Keep,
}

/// The writing end of one thread's rings.
pub struct Outlet {
    pub recorder: &'static Recorder,
    thread: ThreadId,
    producer: Producer<u8>,
    in_launch: Arc<AtomicU64>,
    last_ticks: u64,
    /// Bytes that may be written before the slow branch is taken again. It is 0 during a gap.
    allowance: usize,
    /// Whether records were dropped since the last one that was written.
    in_gap: bool,
}

impl Outlet {
    pub fn new(recorder: &'static Recorder) -> Self {
        let number = recorder.inbox.threads.fetch_add(1, Relaxed);
        if number % THREADS_PER_WAKE == THREADS_PER_WAKE - 1 {
            recorder.wake_drain();
        }
        Self {
            recorder,
            thread: ThreadId(number),
            producer: RingBuffer::new(0).0,
            in_launch: Arc::default(),
            last_ticks: 0,
            allowance: 0,
            in_gap: false,
        }
    }

    /// Ticks rise strictly within a thread, which orders its records across rings and slow path.
    #[inline(always)]
    pub fn stamp(&mut self) -> u64 {
        self.last_ticks = self.recorder.clock.ticks().max(self.last_ticks + 1);
        self.last_ticks
    }

    pub fn set_in_launch(&self, ticks: u64) {
        self.in_launch.store(ticks, Release);
    }

    /// The hot path. If it declines, call [`Self::write_slowly`].
    #[inline(always)]
    pub fn try_write(&mut self, record: Encoded) -> bool {
        let (Encoded { words: [ticks, fields, wide, halves], body }, bytes) =
            (record, record.size());
        let Some(left) = self.allowance.checked_sub(bytes) else { return false };
        let Ok(mut chunk) = self.producer.write_chunk_uninit(bytes) else { return false };
        // A record that wraps round the ring's end takes the slow branch.
        let (room, []) = chunk.as_mut_slices() else { return false };
        let to = room.as_mut_ptr().cast::<u8>();
        // SAFETY: `room` is `bytes` long, and every one of them is written before the commit.
        unsafe {
            to.cast::<[u64; 2]>().write_unaligned([ticks, fields]);
            if record.word_count() == 4 {
                to.cast::<[u64; 2]>().add(1).write_unaligned([wide, halves]);
            }
            if !body.is_empty() {
                to.add(bytes - body.len()).copy_from_nonoverlapping(body.as_ptr(), body.len());
            }
            chunk.commit_all();
        }
        prefetch_for_writing(to.wrapping_add(PREFETCH_BYTES));
        self.allowance = left;
        true
    }

    /// Returns false if the record was dropped. `stacks` tells what the dropped records did, and
    /// is asked only when a gap ends.
    #[cold]
    pub fn write_slowly(
        &mut self,
        mut record: Encoded,
        if_full: IfFull,
        stacks: impl FnOnce() -> Vec<StackAfterGap>,
    ) -> bool {
        let fits = self.make_room(record.size());
        let inbox = &self.recorder.inbox;
        let has_slow_path = match if_full {
            IfFull::Drop => false,
            IfFull::Try => inbox.slow.len() < SLOW_RECORDS / 2,
            IfFull::Keep => inbox.slow.len() < SLOW_RECORDS,
        };
        if !fits && !has_slow_path {
            inbox.dropped.fetch_add(1, Relaxed);
            (self.in_gap, self.allowance) = (true, 0);
            return false;
        }
        if std::mem::take(&mut self.in_gap) {
            let gap = Header { ticks: record.words[0], ..Header::new(Kind::Gap) };
            inbox.slow.push((self.thread, gap.encode(&encode_gap(&stacks())).to_bytes()));
            record.words[0] = self.stamp();
        }
        if fits {
            // The reader waits for the rest of a record, so it can be written in pieces.
            for word in &record.words[..record.word_count()] {
                let _ = self.producer.push_entire_slice(&word.to_ne_bytes());
            }
            let _ = self.producer.push_entire_slice(record.body);
        } else {
            inbox.slow.push((self.thread, record.to_bytes()));
        }
        self.allowance = self.producer.slots().min(self.capacity() / 8);
        true
    }

    fn capacity(&self) -> usize {
        self.producer.buffer().capacity()
    }

    fn make_room(&mut self, bytes: usize) -> bool {
        // A gap lasts until there is real room, or every other record would end one.
        let wanted = if self.in_gap { bytes + self.capacity() / 8 } else { bytes };
        let larger = (self.capacity() * GROWTH).max(FIRST_BYTES);
        let free = self.producer.slots();
        if free < wanted && larger <= LARGEST_BYTES && self.recorder.inbox.reserve(larger) {
            let (mut producer, consumer) = RingBuffer::new(larger);
            let address = producer
                .write_chunk_uninit(1)
                .map_or(0, |mut chunk| chunk.as_mut_slices().0.as_ptr().addr());
            let ring =
                Ring { thread: self.thread, consumer, address, in_launch: self.in_launch.clone() };
            self.recorder.inbox.new_rings.push(ring);
            if larger > MODEST_BYTES {
                self.recorder.wake_drain();
            }
            self.producer = producer;
            return true;
        }
        let may_grow = larger <= LARGEST_BYTES
            && self.recorder.inbox.ring_bytes.load(Relaxed) + larger <= BUDGET_FOR_LARGE;
        if !may_grow && !self.in_gap {
            self.recorder.wake_drain();
        }
        free >= wanted
    }
}

#[inline(always)]
fn prefetch_for_writing(address: *const u8) {
    // SAFETY: a prefetch is only a hint, and never faults, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
