//! The way from one thread's hooks to the drain thread.
//!
//! A thread starts with a small ring and trades it for a larger one whenever it is full, so a ring
//! ends up holding one drain period. Only a large ring wakes the drain thread: when it is made, and
//! once it can grow no more, each time that an eighth of it has been written.

use super::host_queues::{HostQueues, MAX_RING_BYTES, MODEST_RING_BYTES, ThreadRing, ThreadStatus};
use super::record::{Encoded, LastingName, RecordHeader, RecordKind, encode_gap};
use super::{freeze, ring};
use crate::os::clock;
use kerntally_collector::event::{StackAfterGap, ThreadId};
use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

const FIRST_RING_BYTES: usize = 16 << 10;
const GROWTH: usize = 4;
/// Records in the overflow queue. Starts may take half, which leaves room for the ends that they
/// imply.
pub(super) const OVERFLOW_RECORDS: usize = 256 << 10;

/// What happens to a record that does not fit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFull {
    /// It is counted as lost.
    Drop,
    /// It takes the overflow queue while that is less than half full.
    OverflowIfRoom,
    /// It takes the overflow queue unless that is full.
    Overflow,
}

/// The writing end of one thread's rings. What each record needs comes first.
#[repr(C)]
pub struct EventProducer {
    writer: ring::Writer,
    last_ticks: u64,
    status: Arc<ThreadStatus>,
    queues: &'static HostQueues,
    thread: ThreadId,
    /// Its records are in order whatever their stamps, so only other threads need to thaw.
    takes_frozen_ticks: bool,
}

impl EventProducer {
    pub fn new(queues: &'static HostQueues) -> Self {
        Self {
            queues,
            thread: queues.add_thread(),
            writer: ring::new(0).0,
            status: Arc::default(),
            last_ticks: 0,
            takes_frozen_ticks: false,
        }
    }

    pub fn status(&self) -> &ThreadStatus {
        &self.status
    }

    /// Ticks rise strictly within a thread, which orders its records across rings and overflow
    /// queue.
    #[inline(always)]
    pub fn stamp(&mut self) -> u64 {
        self.stamp_at(self.queues.clock.ticks())
    }

    /// A thread's records are in order, so this may give later ticks.
    #[inline(always)]
    pub fn stamp_at(&mut self, ticks: u64) -> u64 {
        self.thaw();
        self.last_ticks = ticks.max(self.last_ticks + 1);
        self.last_ticks
    }

    #[inline(always)]
    fn thaw(&self) {
        if !self.takes_frozen_ticks {
            freeze::thaw();
        }
    }

    /// The ticks for a record that may yet be declined, if they can be had without a call.
    #[inline(always)]
    fn next_ticks(&self) -> Option<u64> {
        let ticks = clock::counter()?;
        self.thaw();
        Some(ticks.max(self.last_ticks + 1))
    }

    #[inline(always)]
    pub fn set_in_launch(&self, ticks: u64) {
        self.status.in_launch.store(ticks, Release);
    }

    /// Stamps and writes a record that has only a kind and a short name, or declines. Only the
    /// thread that `is_first` takes [frozen](freeze) ticks.
    ///
    /// # Safety
    ///
    /// `name` must be a C string.
    #[inline(always)]
    pub unsafe fn try_write_fast(
        &mut self,
        kind: RecordKind,
        name: Option<*const c_char>,
        is_first: bool,
    ) -> Option<()> {
        let ticks = match is_first.then(freeze::frozen_ticks).flatten() {
            Some(frozen) => {
                self.takes_frozen_ticks = true;
                frozen.max(self.last_ticks + 1)
            }
            None => self.next_ticks()?,
        };
        let [_, fields, ..] = RecordHeader::new(kind).encode(&[]).words;
        let is_written = match name {
            // SAFETY: this function's conditions.
            Some(name) => unsafe { self.writer.write_c_string(ticks, fields, name.cast()) },
            None => self.writer.write_reserved([ticks, fields, 0, 0], false, &[]),
        };
        is_written.then(|| self.last_ticks = ticks)
    }

    /// Stamps and writes a launch, or declines and leaves it to be stamped again.
    #[inline(always)]
    pub fn try_write_launch_fast(&mut self, mut header: RecordHeader, body: &[u8]) -> Option<()> {
        header.ticks = self.next_ticks()?;
        // Before the record, so that the drain thread never sees the launch without the flag.
        self.set_in_launch(header.ticks);
        self.try_write(header.encode(body)).then(|| self.last_ticks = header.ticks)
    }

    /// Writes a record whose time does not matter, straight after the last one, or declines.
    #[inline(always)]
    pub fn try_write_untimed(&mut self, kind: RecordKind, body: &[u8]) -> Option<()> {
        let header = RecordHeader { ticks: self.last_ticks + 1, ..RecordHeader::new(kind) };
        self.try_write(header.encode(body)).then(|| self.last_ticks = header.ticks)
    }

    /// Writes so many pops and then those pushes, with one reading of the clock, or declines.
    #[inline(always)]
    pub fn try_write_move(&mut self, domain: u16, pops: u32, names: &[LastingName]) -> Option<()> {
        self.writer.has_reserved(16 * pops as usize + 32 * names.len()).then_some(())?;
        let mut ticks = self.next_ticks()?;
        for _ in 0..pops {
            let header = RecordHeader { ticks, domain, ..RecordHeader::new(RecordKind::Pop) };
            self.writer.write_reserved(header.encode(&[]).words, false, &[]);
            ticks += 1;
        }
        for &name in names {
            let header = RecordHeader { ticks, domain, ..RecordHeader::lasting_push(name) };
            self.writer.write_reserved(header.encode(&[]).words, true, &[]);
            ticks += 1;
        }
        self.last_ticks = ticks - 1;
        Some(())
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
        let queues = self.queues;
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
            for word in &record.words[..record.word_count()] {
                self.writer.write(&word.to_ne_bytes());
            }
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
        let larger = (self.writer.capacity() * GROWTH).max(FIRST_RING_BYTES);
        let free = self.writer.free();
        if free < wanted && larger <= MAX_RING_BYTES && self.queues.reserve(larger) {
            let (writer, reader) = ring::new(larger);
            let ring = ThreadRing { thread: self.thread, reader, status: self.status.clone() };
            self.queues.new_rings.push(ring);
            if larger > MODEST_RING_BYTES {
                self.queues.wake_drain();
            }
            self.writer = writer;
            return true;
        }
        let may_grow = larger <= MAX_RING_BYTES && self.queues.has_room_for(larger);
        if !may_grow && !in_gap {
            self.queues.wake_drain();
        }
        free >= wanted
    }
}
