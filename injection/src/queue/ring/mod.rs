//! A wait-free byte ring with one writer and one reader.
//!
//! General ring libraries work out the free space and the wrap on every write, which was a third
//! of a hook's instructions. Here the writer reserves contiguous free bytes now and then,
//! and a write inside them is one comparison, the copy and one store.

mod copy;

use crate::os::hints;
use crossbeam::utils::CachePadded;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// How far ahead of a write the ring is fetched. The reader's core had those lines last.
const PREFETCH_BYTES: usize = 1024;

/// The bytes and the positions that a ring's two ends share. Positions count bytes from the start
/// and never wrap. The bytes from `read` to `written` are the reader's, and all others the
/// writer's.
struct RingMemory {
    written: CachePadded<AtomicUsize>,
    read: CachePadded<AtomicUsize>,
    is_closed: AtomicBool,
    memory: Box<[MaybeUninit<UnsafeCell<u8>>]>,
}

// SAFETY: each byte belongs to one side at a time, and changes hands by a release and an acquire.
unsafe impl Sync for RingMemory {}

impl RingMemory {
    /// The one or two runs of memory that `length` bytes from `position` take.
    fn runs(&self, position: usize, length: usize) -> [(*mut u8, usize); 2] {
        let start = UnsafeCell::raw_get(self.memory.as_ptr().cast::<UnsafeCell<u8>>());
        let offset = position.checked_rem(self.memory.len()).unwrap_or(0);
        let first = length.min(self.memory.len() - offset);
        [(start.wrapping_add(offset), first), (start, length - first)]
    }
}

/// The end of a ring that one of the program's threads writes to.
pub struct Writer {
    shared: Arc<RingMemory>,
    position: usize,
    /// Inside the reserved bytes, position `p` is at `origin + p`.
    origin: *mut u8,
    reserved_end: usize,
}

/// The end of a ring that the drain thread reads from.
pub struct Reader(Arc<RingMemory>);

pub fn new(capacity: usize) -> (Writer, Reader) {
    let shared = Arc::new(RingMemory {
        written: CachePadded::default(),
        read: CachePadded::default(),
        is_closed: false.into(),
        memory: Box::new_uninit_slice(capacity),
    });
    (
        Writer {
            shared: shared.clone(),
            position: 0,
            origin: std::ptr::null_mut(),
            reserved_end: 0,
        },
        Reader(shared),
    )
}

impl Writer {
    pub fn capacity(&self) -> usize {
        self.shared.memory.len()
    }

    pub fn free(&self) -> usize {
        self.capacity() - (self.position - self.shared.read.load(Acquire))
    }

    /// Lets [`Self::write_reserved`] take up to `most` bytes.
    pub fn reserve(&mut self, most: usize) {
        let [(start, length), _] = self.shared.runs(self.position, self.free().min(most));
        (self.origin, self.reserved_end) =
            (start.wrapping_sub(self.position), self.position + length);
    }

    #[inline(always)]
    pub fn has_reserved(&self, bytes: usize) -> bool {
        self.position + bytes <= self.reserved_end
    }

    /// Writes the first two of `words`, or all four if `is_long`, and then `body`. Returns false,
    /// and writes nothing, if they do not fit in the reserved bytes.
    #[inline(always)]
    pub fn write_reserved(&mut self, [a, b, c, d]: [u64; 4], is_long: bool, body: &[u8]) -> bool {
        let head = if is_long { 32 } else { 16 };
        let end = self.position + head + body.len();
        if end > self.reserved_end {
            return false;
        }
        let to = self.origin.wrapping_add(self.position);
        // SAFETY: the reserved bytes is contiguous and the writer's, and the record ends inside
        // them.
        unsafe {
            to.cast::<[u64; 2]>().write_unaligned([a, b]);
            if is_long {
                to.add(16).cast::<[u64; 2]>().write_unaligned([c, d]);
            }
            copy::slice(body, to.add(head));
        }
        self.publish(to, end);
        true
    }

    /// Like [`Self::write_reserved`] with two words, the string as the body, and its length added
    /// to the second word. It finds the length while it copies, and declines a long string.
    ///
    /// # Safety
    ///
    /// `text` must end in a zero.
    #[inline(always)]
    pub unsafe fn write_c_string(&mut self, a: u64, b: u64, text: *const u8) -> bool {
        let position = self.position;
        if position + 16 + copy::SHORT_BYTES > self.reserved_end {
            return false;
        }
        let to = self.origin.wrapping_add(position);
        // SAFETY: this function's conditions, and the reserved bytes have room for all that is
        // written.
        unsafe {
            let Some(length) = copy::short_string(text, to.add(16)) else { return false };
            to.cast::<[u64; 2]>().write_unaligned([a, b + length as u64]);
            self.publish(to, position + 16 + length);
        }
        true
    }

    #[inline(always)]
    fn publish(&mut self, record: *const u8, end: usize) {
        self.position = end;
        self.shared.written.store(end, Release);
        hints::prefetch_for_writing(record.wrapping_add(PREFETCH_BYTES));
    }

    /// Writes across the ring's end too. The reader may see a record in part, and waits for the
    /// rest.
    pub fn write(&mut self, mut bytes: &[u8]) {
        assert!(bytes.len() <= self.free());
        for (to, length) in self.shared.runs(self.position, bytes.len()) {
            // SAFETY: the run is free, so it is the writer's.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), length) };
            bytes = &bytes[length..];
            self.position += length;
        }
        self.reserved_end = 0;
        self.shared.written.store(self.position, Release);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Release);
    }
}

impl Reader {
    pub fn capacity(&self) -> usize {
        self.0.memory.len()
    }

    /// Moves all that was written to the end of `out`. Returns false once no more will come.
    pub fn read_into(&mut self, out: &mut Vec<u8>) -> bool {
        let is_closed = self.0.is_closed.load(Acquire);
        let (read, written) = (self.0.read.load(Acquire), self.0.written.load(Acquire));
        out.reserve_exact(written - read);
        for (from, length) in self.0.runs(read, written - read) {
            // SAFETY: the run has been written and not yet given back, so it is the reader's.
            out.extend_from_slice(unsafe { std::slice::from_raw_parts(from, length) });
        }
        self.0.read.store(written, Release);
        !is_closed
    }

    /// Takes the ring's page faults on this thread, so that the writer does not. Kernels before
    /// Linux 5.14 refuse, which does no harm.
    pub fn populate(&self) {
        let start = self.0.memory.as_ptr().cast_mut();
        // SAFETY: this only maps pages that overlap the ring, and changes no byte in them.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(
                start.map_addr(|at| at - at % page).cast(),
                self.capacity(),
                libc::MADV_POPULATE_WRITE,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_every_length_cross_threads_and_laps_intact() {
        let (mut writer, mut reader) = new(251);
        let reading = std::thread::spawn(move || {
            let mut received = Vec::new();
            while reader.read_into(&mut received) {
                std::thread::yield_now();
            }
            received
        });

        let (mut sent, mut in_reserved) = (Vec::new(), 0);
        for n in 0..20_000u64 {
            let (words, is_long) = ([n, !n, 3 * n, 5 * n], n % 3 == 0);
            let body: Vec<u8> = (0..n % 41).map(|i| (n + i) as u8).collect();
            let head =
                words[..if is_long { 4 } else { 2 }].iter().flat_map(|word| word.to_ne_bytes());
            let record: Vec<u8> = head.chain(body.iter().copied()).collect();
            if writer.write_reserved(words, is_long, &body) {
                in_reserved += 1;
            } else {
                while writer.free() < record.len() {
                    std::thread::yield_now();
                }
                writer.write(&record);
                writer.reserve(200);
            }
            sent.extend(record);
        }
        drop(writer);

        assert!(reading.join().unwrap() == sent);
        assert!((1..20_000).contains(&in_reserved), "both ways of writing must have been used");
    }
}
