//! Lends CUPTI buffers from a pool, and passes on what comes back in them.

use super::activity::{Batch, MIN_KERNEL_RECORD, TimeCheck};
use super::api_calls::Correlations;
use super::exit_filter::{self, ExitFilter};
use super::flush_requests::FlushRequests;
use super::library::Library;
use super::unanswered::UnansweredGraphs;
use crate::process::{Lifecycle, Stage};
use crossbeam::queue::SegQueue;
use cupti_sys::cupti::CUcontext;
use foldhash::HashMap;
use kerntally_collector::event::Operation;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread's first buffer is small, in case the program has CUPTI take one for each thread.
const SMALL_BYTES: usize = 8 << 10;
const LARGE_BYTES: usize = 256 << 10;
/// A buffer that is lent without being listed as a loan. Its size tells it from the others.
pub const SPARE_BYTES: usize = SMALL_BYTES + 64;
/// Large buffers that are kept for reuse.
const POOL_SIZE: usize = 32;
/// Beyond this CUPTI is refused, and counts what it then drops. A version that would crash gets its
/// buffer all the same, and a forced flush takes the others back.
const LENT_BYTES: usize = 512 << 20;
/// The flush thread is woken after this many loans, so that short threads' buffers come back.
const LOANS_PER_WAKE: u64 = 256;
/// Records that may always wait for the drain thread, and how many it takes to wake it.
const QUEUED_RECORDS: usize = 256 << 10;
const RECORDS_PER_WAKE: usize = 8 << 10;

/// A buffer that CUPTI holds.
struct Loan {
    number: u64,
    bytes: usize,
}

/// The buffers that are lent, and those kept for reuse. Its lock is held only to change this, never
/// across a CUPTI call.
#[derive(Default)]
struct Loans {
    /// By address.
    out: HashMap<usize, Loan>,
    lent_bytes: usize,
    /// The most that was ever lent at once.
    peak_bytes: usize,
    loans_made: u64,
    records: u64,
    pool: Vec<usize>,
}

/// The buffers that CUPTI has, and the batches of records that wait for the drain thread.
pub struct Buffers {
    library: &'static Library,
    correlations: &'static Correlations,
    flushes: &'static FlushRequests,
    exit_filter: &'static ExitFilter,
    lifecycle: &'static Lifecycle,
    loans: Mutex<Loans>,
    batches: SegQueue<Batch>,
    queued: AtomicUsize,
    time_check: TimeCheck,
    /// More has been lent than [`LENT_BYTES`].
    has_overdraft: AtomicBool,
    pub dropped_records: AtomicU64,
    pub unanswered_graphs: UnansweredGraphs,
}

/// Counts of the buffers that CUPTI has been lent. Loans are numbered from 0 as they are made.
#[derive(Clone, Copy)]
pub struct LoanCounts {
    pub loans_made: u64,
    /// Every loan before this one has come back, and its records are queued.
    pub first_out: u64,
    pub lent_bytes: u64,
    /// How many have been delivered.
    pub records: u64,
}

impl LoanCounts {
    pub fn has_loans_out(self) -> bool {
        self.first_out < self.loans_made
    }
}

impl Buffers {
    pub fn new(
        library: &'static Library,
        correlations: &'static Correlations,
        flushes: &'static FlushRequests,
        exit_filter: &'static ExitFilter,
        lifecycle: &'static Lifecycle,
    ) -> Self {
        Self {
            library,
            correlations,
            flushes,
            exit_filter,
            lifecycle,
            loans: Mutex::default(),
            batches: SegQueue::new(),
            queued: 0.into(),
            time_check: TimeCheck::from_now(&library.cupti),
            has_overdraft: false.into(),
            dropped_records: 0.into(),
            unanswered_graphs: UnansweredGraphs::default(),
        }
    }

    fn loans(&self) -> MutexGuard<'_, Loans> {
        self.loans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counts(&self) -> LoanCounts {
        let loans = self.loans();
        let first_out = loans.out.values().map(|loan| loan.number).min();
        LoanCounts {
            loans_made: loans.loans_made,
            first_out: first_out.unwrap_or(loans.loans_made),
            lent_bytes: loans.lent_bytes as u64,
            records: loans.records,
        }
    }

    pub fn take_overdraft(&self) -> bool {
        self.has_overdraft.swap(false, Relaxed)
    }

    /// The batches that are queued now.
    pub fn take_batches(&self) -> Vec<Batch> {
        let batches: Vec<_> = (0..self.batches.len()).map_while(|_| self.batches.pop()).collect();
        self.queued.fetch_sub(batches.iter().map(Batch::len).sum(), Relaxed);
        batches
    }

    /// A null buffer is a refusal.
    pub fn lend(&self) -> Option<(*mut u8, usize)> {
        thread_local!(static HAS_BORROWED: Cell<bool> = const { Cell::new(false) });
        let bytes = if HAS_BORROWED.replace(true) { LARGE_BYTES } else { SMALL_BYTES };

        // If we attached late, no context was created in our sight.
        self.flushes.cuda_is_up();

        let mut loans = self.loans();
        if loans.lent_bytes + bytes > LENT_BYTES {
            if self.library.version.may_be_refused_a_buffer() {
                return Some((std::ptr::null_mut(), 0));
            }
            self.has_overdraft.store(true, Relaxed);
            self.flushes.wake();
        }
        let pooled = if bytes == LARGE_BYTES { loans.pool.pop() } else { None };
        // SAFETY: a plain allocation. It is from `malloc` because a tool that takes over CUPTI's
        // buffer callbacks may `free` what is still lent.
        let address = pooled.unwrap_or_else(|| unsafe { libc::malloc(bytes) }.expose_provenance());
        if address == 0 {
            return None;
        }
        let number = loans.loans_made;
        loans.out.insert(address, Loan { number, bytes });
        loans.lent_bytes += bytes;
        loans.peak_bytes = loans.peak_bytes.max(loans.lent_bytes);
        loans.loans_made += 1;
        if loans.loans_made.is_multiple_of(LOANS_PER_WAKE)
            && loans.out.len() as u64 >= LOANS_PER_WAKE
        {
            self.flushes.wake();
        }
        Some((std::ptr::with_exposed_provenance_mut(address), bytes))
    }

    /// Returns how many records CUPTI has dropped. `is_ours` tells our operations from a guest's.
    ///
    /// # Safety
    ///
    /// CUPTI must have finished with `buffer`, which holds `valid` bytes of records.
    pub unsafe fn take_back(
        &self,
        (context, stream): (CUcontext, u32),
        buffer: *mut u8,
        valid: usize,
        is_ours: Option<&dyn Fn(&Operation) -> bool>,
    ) -> usize {
        let Library { cupti, version, .. } = self.library;
        let mut dropped = 0;
        // SAFETY: this function's conditions. The records are read here and not on the drain
        // thread, because the names that they point to can go stale later.
        let (status, mut batch) = unsafe {
            (
                cupti.cuptiActivityGetNumDroppedRecords(context, stream, &mut dropped),
                Batch::read(cupti, *version, buffer, valid, &self.time_check, self.correlations),
            )
        };
        if let Err(reason) = cupti.check(status) {
            self.library.count_error("say how many records it dropped", &reason);
        }
        if let Some(reason) = &batch.failure {
            self.library.count_error("read a buffer's records", reason);
        }
        self.unanswered_graphs.answer(&batch);
        batch.correlations().next_back().inspect(|&id| self.correlations.note(id));
        let (records, dropped_by_cupti) = (batch.len(), dropped);
        if let Some(is_ours) = is_ours {
            batch.retain(is_ours);
        }
        let exit_filter = self.exit_filter;
        if exit_filter.is_set() {
            batch.retain(|operation| exit_filter.wants(operation));
        }
        let queued = self.queued.load(Relaxed) + batch.len();
        // All that a long kernel held back comes at once, and takes less room here than it did
        // there.
        if queued > QUEUED_RECORDS + self.loans().peak_bytes / MIN_KERNEL_RECORD {
            dropped += batch.len();
            if self.lifecycle.has_reached(Stage::Ending) && !exit_filter.is_set() {
                let ids = batch.operations().filter_map(|it| exit_filter::plain_id(&it));
                dropped -= exit_filter.defer_dropped(ids.collect());
            }
        } else if batch.len() > 0 {
            self.queued.fetch_add(batch.len(), Relaxed);
            self.batches.push(batch);
        }
        self.dropped_records.fetch_add(dropped as u64, Relaxed);

        // Only now, so that a loan that counts as back has its records in the queue.
        let mut loans = self.loans();
        loans.records += records as u64;
        if let Some(loan) = loans.out.remove(&buffer.addr()) {
            loans.lent_bytes -= loan.bytes;
            if loan.bytes == LARGE_BYTES && loans.pool.len() < POOL_SIZE {
                loans.pool.push(buffer.addr());
            } else {
                // SAFETY: the list of loans shows that it is ours, from `malloc`.
                unsafe { libc::free(buffer.cast()) };
            }
        }
        if queued >= RECORDS_PER_WAKE {
            self.lifecycle.drain.wake();
        }
        dropped_by_cupti
    }
}
