//! What the other threads tell the flush thread.

use super::library::Library;
use crate::os::requests::Ticket;
use crate::os::wait;
use crate::process::Mailbox;
use crate::shutdown::exit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// The requests to the flush thread, and the lock that keeps it from flushing.
pub struct FlushRequests {
    mailbox: &'static Mailbox,
    is_cuda_up: AtomicBool,
    may_doze: AtomicBool,
    should_force: AtomicBool,
    /// Held during a flush, and by a replay, whose switches must not meet one.
    pub turn: Mutex<()>,
}

impl FlushRequests {
    pub fn new(mailbox: &'static Mailbox) -> Self {
        Self {
            mailbox,
            is_cuda_up: false.into(),
            may_doze: false.into(),
            should_force: false.into(),
            turn: Mutex::default(),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn wake(&self) {
        self.mailbox.flush_thread.wake();
    }

    /// Keeps flushes out, unless one goes on for longer than `timeout`.
    pub(super) fn turn_within(&self, timeout: Duration) -> Option<MutexGuard<'_, ()>> {
        let mut turn = None;
        wait::wait_until(timeout, || {
            turn = self.turn.try_lock().ok();
            turn.is_some()
        });
        turn
    }

    /// Says whether the program is quiet.
    pub fn doze(&self, is_quiet: bool) {
        if self.may_doze.swap(is_quiet, SeqCst) && !is_quiet {
            self.wake();
        }
    }

    pub(super) fn is_cuda_up(&self) -> bool {
        self.is_cuda_up.load(SeqCst)
    }

    /// Call when a context has been created.
    pub fn cuda_is_up(&self) {
        if !self.is_cuda_up.swap(true, SeqCst) {
            exit::finish_at_exit();
            self.wake();
        }
    }

    pub(super) fn may_doze(&self) -> bool {
        self.may_doze.load(SeqCst)
    }

    /// The ticket is served by a flush that begins after this.
    pub fn ask(&self) -> Ticket {
        let ticket = self.mailbox.flushes.ask();
        self.wake();
        ticket
    }

    /// A kernel that is still running is then delivered without a time and never again, so this is
    /// for the very end.
    pub fn ask_forced(&self) -> Ticket {
        self.should_force.store(true, SeqCst);
        self.ask()
    }

    pub(super) fn should_force(&self) -> bool {
        self.should_force.load(SeqCst)
    }

    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.mailbox.flushes.has_served(ticket)
    }

    /// Flushes now. A failure is a loss only if the flush `is_awaited`, since the next one delivers
    /// the same records.
    pub(super) fn flush(&self, library: &Library, is_forced: bool, is_awaited: bool) {
        let _turn = self.turn.lock();
        match library.flush(is_forced) {
            Err(reason) if is_awaited => library.count_error("deliver its records", &reason),
            Err(reason) => library
                .warnings
                .warn(format!("CUPTI failed to deliver its records on time ({reason})")),
            Ok(()) => {}
        }
    }
}
