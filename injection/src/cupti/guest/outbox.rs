//! Holds a guest's records until they go into the guest's own buffers.

use cupti_sys::cupti::CUcontext;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Records wait for a flush only once the guest has stopped, or the process is ending.
const MAX_BYTES: usize = 256 << 20;

/// The signature of a guest's function that lends a buffer.
pub type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
/// That of the one that takes it back.
pub type Complete = unsafe extern "C" fn(CUcontext, u32, *mut u8, usize, usize);

/// A buffer of the guest's.
struct Loan {
    address: usize,
    bytes: usize,
    max_records: usize,
    complete: Complete,
}

impl Loan {
    fn give_back(self, valid: usize) {
        let buffer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the guest lent it, and that many bytes of it are records.
        unsafe { (self.complete)(std::ptr::null_mut(), 0, buffer, self.bytes, valid) };
    }
}

/// Its lock is never held while the guest is called.
#[derive(Default)]
struct Contents {
    callbacks: Option<(Request, Complete)>,
    loan: Option<Loan>,
    records: VecDeque<Box<[u8]>>,
    bytes: usize,
    dropped: usize,
}

impl Contents {
    /// Returns the number of bytes written. A record that no buffer of that size can hold is lost.
    fn fill(&mut self, loan: &Loan) -> usize {
        let (mut valid, mut count) = (0, 0);
        while let Some(record) = self.records.pop_front() {
            if record.len() > loan.bytes {
                self.dropped += 1;
            } else if valid + record.len() > loan.bytes || count == loan.max_records {
                self.records.push_front(record);
                break;
            } else {
                let place = std::ptr::with_exposed_provenance_mut::<u8>(loan.address + valid);
                // SAFETY: the guest has lent us that many bytes.
                unsafe { place.copy_from_nonoverlapping(record.as_ptr(), record.len()) };
                (valid, count) = (valid + record.len(), count + 1);
            }
            self.bytes -= record.len();
        }
        valid
    }

    fn drop_all(&mut self) {
        self.dropped += std::mem::take(&mut self.records).len();
        self.bytes = 0;
    }
}

/// The records that wait, and the buffer that they will go into.
#[derive(Default)]
pub struct Outbox(Mutex<Contents>);

impl Outbox {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// They must keep CUPTI's contract for buffer callbacks.
    pub unsafe fn register(&self, request: Request, complete: Complete) {
        let mut contents = self.lock();
        contents.callbacks = Some((request, complete));
        let anothers = contents.loan.take_if(|it| !std::ptr::fn_addr_eq(it.complete, complete));
        drop(contents);
        if let Some(loan) = anothers {
            loan.give_back(0);
        }
    }

    pub fn owner(&self) -> Option<Complete> {
        self.lock().callbacks.map(|callbacks| callbacks.1)
    }

    /// Forgets the guest, and what it has not flushed.
    pub fn close(&self) {
        let contents = std::mem::take(&mut *self.lock());
        if let Some(loan) = contents.loan {
            loan.give_back(0);
        }
    }

    pub fn add(&self, records: Vec<Box<[u8]>>) {
        let mut contents = self.lock();
        let bytes: usize = records.iter().map(|record| record.len()).sum();
        if contents.bytes + bytes > MAX_BYTES {
            contents.dropped += records.len();
        } else {
            contents.bytes += bytes;
            contents.records.extend(records);
        }
    }

    pub fn add_dropped(&self, count: usize) {
        self.lock().dropped += count;
    }

    pub fn take_dropped(&self) -> usize {
        std::mem::take(&mut self.lock().dropped)
    }

    /// Returns whether there is a buffer now. PyTorch flushes only if it has lent one, so that
    /// cannot wait until the records come.
    pub fn borrow(&self) -> bool {
        let (request, complete) = match &*self.lock() {
            Contents { loan: None, callbacks: Some(callbacks), .. } => *callbacks,
            contents => return contents.loan.is_some(),
        };
        let (mut buffer, mut bytes, mut max_records) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: see `register`.
        unsafe { request(&mut buffer, &mut bytes, &mut max_records) };
        if buffer.is_null() || bytes == 0 {
            return false;
        }
        let max_records = if max_records == 0 { usize::MAX } else { max_records };
        let loan = Loan { address: buffer.expose_provenance(), bytes, max_records, complete };
        let another_threads = self.lock().loan.replace(loan);
        if let Some(loan) = another_threads {
            loan.give_back(0);
        }
        true
    }

    /// Hands over the buffers that can be filled, and at a flush the last one too.
    pub fn deliver(&self, is_flush: bool) {
        loop {
            let has_records = self.lock().bytes > 0;
            if has_records && !self.borrow() {
                return self.lock().drop_all();
            }
            let mut contents = self.lock();
            let (bytes, count) = (contents.bytes, contents.records.len());
            let is_due = |it: &mut Loan| is_flush || bytes >= it.bytes || count >= it.max_records;
            let Some(loan) = contents.loan.take_if(is_due) else { return };
            let (valid, is_last) = (contents.fill(&loan), contents.records.is_empty());
            drop(contents);
            // A guest that stops just now must find that it has lent one, or it would not flush.
            if !is_flush {
                self.borrow();
            }
            loan.give_back(valid);
            if is_last {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::{Cell, RefCell};

    const BYTES: usize = 64;

    thread_local! {
        static LOANS: Cell<u32> = const { Cell::new(0) };
        /// For each buffer that came back, its valid bytes and how many others were out.
        static RETURNED: RefCell<Vec<(usize, u32)>> = const { RefCell::new(Vec::new()) };
    }

    extern "C" fn lend(buffer: *mut *mut u8, bytes: *mut usize, _: *mut usize) {
        // SAFETY: the outbox passes places for both.
        unsafe { (*buffer, *bytes) = (vec![0; BYTES].leak().as_mut_ptr(), BYTES) };
        LOANS.set(LOANS.get() + 1);
    }

    extern "C" fn take(_: CUcontext, _: u32, _: *mut u8, _: usize, valid: usize) {
        LOANS.set(LOANS.get() - 1);
        RETURNED.with_borrow_mut(|it| it.push((valid, LOANS.get())));
    }

    #[test]
    fn a_guest_has_a_buffer_out_at_every_moment_until_it_flushes() {
        let outbox = Outbox::default();
        // SAFETY: they lend buffers that are never freed.
        unsafe { outbox.register(lend, take) };
        outbox.add(vec![[0; BYTES / 2].into(); 5]);
        outbox.deliver(false);
        outbox.deliver(true);

        assert_eq!(RETURNED.take(), [(BYTES, 1), (BYTES, 1), (BYTES / 2, 0)]);
    }
}
