//! Remembers the module and the lines that each of autograd's nodes was made in.
//!
//! The thread that makes them writes, and those that run them read. PyTorch's own locks order the
//! two.

use super::autograd;
use super::places::Place;
use crate::os::hints;
use crate::queue::losses::OVER_LIMIT;
use kerntally_collector::event::source::{LineKey, Source};
use std::alloc::{Layout, alloc_zeroed};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// The newest nodes of a thread that are remembered.
const NODES: usize = 1 << 18;
const THREADS: usize = 64;
/// Nodes are made in order and mostly run in reverse, so slots are fetched this many ahead.
const AHEAD: u64 = 8;
const IN_USE: u64 = u64::MAX;

/// What is known of one node.
struct Slot {
    place: AtomicPtr<Place>,
    lines: [AtomicU64; 2],
}

/// One thread's nodes. It outlasts the thread, until another needs it.
struct Ledger {
    /// PyTorch's id.
    thread: AtomicU64,
    /// It orders those that are not [`IN_USE`] by when their threads ended.
    freed: AtomicU64,
    /// Nodes with lower numbers have been written.
    end: AtomicU64,
    slots: OnceLock<Option<&'static [Slot; NODES]>>,
}

static LEDGERS: [Ledger; THREADS] = [const { Ledger::new() }; _];
static THREADS_ENDED: AtomicU64 = AtomicU64::new(0);

impl Ledger {
    const fn new() -> Self {
        Self {
            thread: AtomicU64::new(0),
            freed: AtomicU64::new(0),
            end: AtomicU64::new(0),
            slots: OnceLock::new(),
        }
    }

    /// Takes the one that has been free for the longest.
    #[cold]
    fn claim() -> Option<&'static Self> {
        let ledger = loop {
            let all = LEDGERS.iter().map(|ledger| (ledger.freed.load(Acquire), ledger));
            let (freed, ledger) = all.min_by_key(|it| it.0).filter(|it| it.0 != IN_USE)?;
            if ledger.freed.compare_exchange(freed, IN_USE, AcqRel, Relaxed).is_ok() {
                break ledger;
            }
        };
        ledger.end.store(0, Release);
        ledger.thread.store(autograd::thread_id(), Release);
        // SAFETY: zeros are valid slots. They take no memory until they are written.
        ledger.slots.get_or_init(|| unsafe {
            alloc_zeroed(Layout::new::<[Slot; NODES]>()).cast::<[Slot; NODES]>().as_ref()
        });
        Some(ledger)
    }

    #[inline(always)]
    fn of(thread: u64) -> Option<&'static Self> {
        LEDGERS.iter().find(|ledger| thread != 0 && ledger.thread.load(Acquire) == thread)
    }

    fn slot(&self, number: u64) -> Option<&Slot> {
        Some(&(*self.slots.get()?)?[number as usize % NODES])
    }
}

/// The calling thread's end of its ledger.
#[derive(Default)]
pub struct Writer {
    ledger: Option<&'static Ledger>,
    end: u64,
}

impl Writer {
    /// Notes that the nodes since the last call were made there.
    #[inline(always)]
    pub fn note(&mut self, place: &'static Place, source: Source) -> Option<()> {
        let end = autograd::next_number();
        let start = std::mem::replace(&mut self.end, end).max(end.saturating_sub(NODES as u64));
        if start < end { self.write(start..end, place, source) } else { None }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn write(&mut self, numbers: Range<u64>, place: &'static Place, source: Source) -> Option<()> {
        let Range { start, end } = numbers;
        self.ledger = self.ledger.or_else(Ledger::claim);
        let Some(ledger) = self.ledger else {
            OVER_LIMIT.fetch_add(end - start, Relaxed);
            return None;
        };
        for number in start..end {
            let slot = ledger.slot(number)?;
            slot.place.store(std::ptr::from_ref(place).cast_mut(), Relaxed);
            slot.lines[0].store(source.user.0, Relaxed);
            slot.lines[1].store(source.library.0, Relaxed);
        }
        ledger.end.store(end, Release);
        hints::prefetch_for_writing(ledger.slot(end + AHEAD)?);
        Some(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(ledger) = self.ledger {
            ledger.freed.store(THREADS_ENDED.fetch_add(1, Relaxed) + 1, Release);
        }
    }
}

pub fn has_thread(thread: u64) -> bool {
    Ledger::of(thread).is_some()
}

/// Where that node was made, unless it has been forgotten or was made outside all that we follow.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub fn find(thread: u64, number: u64) -> Option<(&'static Place, Source)> {
    let ledger = Ledger::of(thread)?;
    if ledger.end.load(Acquire).checked_sub(number + 1)? >= NODES as u64 {
        OVER_LIMIT.fetch_add(1, Relaxed);
        return None;
    }
    let slot = ledger.slot(number)?;
    hints::prefetch_for_reading(ledger.slot(number.wrapping_sub(AHEAD))?);
    let [user, library] = slot.lines.each_ref().map(|line| LineKey(line.load(Relaxed)));
    // SAFETY: it is null or a place, and those are never freed.
    Some((unsafe { slot.place.load(Relaxed).as_ref() }?, Source { user, library }))
}
