//! The thread that makes every call into CUPTI or the driver that could block. Whatever happens to
//! it, the drain thread still saves what has arrived.

use super::Tracer;
use super::stall::{self, Backlog, BacklogMonitor};
use super::switch::TimingSwitcher;
use crate::recorder::{self, Stage};
use crate::{deadline, guard};
use cupti_sys::DeviceInfo;
use cupti_sys::cupti::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
/// With no buffer lent, only migrations and the kernels of conditional nodes can be waiting. In a stall,
/// each flush strands one more part-filled buffer.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
/// How often the driver is asked for its devices before that is given up.
const MAX_LISTINGS: u32 = 3;

#[derive(Default)]
pub struct Flusher {
    thread: OnceLock<Thread>,
    is_cuda_up: AtomicBool,
    may_doze: AtomicBool,
    asked: AtomicU64,
    served: AtomicU64,
    should_force: AtomicBool,
    /// Held during a flush, and by a replay, whose switches must not meet one.
    pub(super) turn: Mutex<()>,
    pub devices: OnceLock<Vec<DeviceInfo>>,
}

/// Stands for a flush that began after it was asked for.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

impl Flusher {
    pub fn wake(&self) {
        self.thread.get().into_iter().for_each(Thread::unpark);
    }

    /// Keeps flushes out, unless one goes on for longer than `timeout`.
    pub(super) fn turn_within(&self, timeout: Duration) -> Option<MutexGuard<'_, ()>> {
        let mut turn = None;
        deadline::wait_until(timeout, || {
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
            recorder::finish_at_exit();
            self.wake();
        }
    }

    pub fn ask(&self) -> Ticket {
        let ticket = Ticket(self.asked.fetch_add(1, SeqCst) + 1);
        self.wake();
        ticket
    }

    /// A kernel that is still running is then delivered without a time and never again, so this is
    /// for the very end.
    pub fn ask_forced(&self) -> Ticket {
        self.should_force.store(true, SeqCst);
        self.ask()
    }

    /// Rises with each flush that was asked for and has ended.
    pub fn served(&self) -> u64 {
        self.served.load(SeqCst)
    }

    pub fn has_served(&self, ticket: Ticket) -> bool {
        self.served() >= ticket.0
    }
}

impl Tracer {
    pub(super) fn start_flusher(&'static self) {
        match guard::spawn("kerntally-flush", || self.flush_until_exit()) {
            Ok(thread) => drop(self.flusher.thread.set(thread)),
            Err(error) => self.recorder.warn(format!(
                "cannot start a thread, so the last kernels will be untimed: {error}"
            )),
        }
    }

    /// A failure is a loss only if the flush `is_awaited`, since the next one delivers the same records.
    pub(super) fn flush(&self, is_forced: bool, is_awaited: bool) {
        let _turn = self.flusher.turn.lock();
        match self.flush_in_turn(is_forced) {
            Err(reason) if is_awaited => self.count_error("deliver its records", &reason),
            Err(reason) => {
                self.recorder
                    .warn(format!("CUPTI failed to deliver its records on time ({reason})"));
            }
            Ok(()) => {}
        }
    }

    pub(super) fn flush_in_turn(&self, is_forced: bool) -> Result<(), String> {
        let flags = if is_forced { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED } else { 0 };
        if self.has_failed() {
            return Ok(());
        }
        // SAFETY: takes no pointer, and this thread is inside no CUPTI callback.
        self.cupti.check(unsafe { self.cupti.cuptiActivityFlushAll(flags) })
    }

    /// The sampler waits for the list, so after the last try it is empty.
    fn list_devices(&self, is_last_try: bool) {
        let listed = match self.driver() {
            Some(driver) => driver.devices().map_err(|error| error.to_string()),
            None => Err("the driver cannot be loaded".into()),
        };
        match listed {
            Ok(devices) => _ = self.flusher.devices.set(devices),
            Err(reason) if is_last_try => {
                self.recorder
                    .warn(format!("the GPUs cannot be listed, so they have no names: {reason}"));
                let _ = self.flusher.devices.set(Vec::new());
            }
            Err(_) => {}
        }
    }

    fn flush_until_exit(&'static self) {
        let flusher = &self.flusher;
        let (mut last_flush, mut monitor) = (Instant::now(), BacklogMonitor::default());
        let (mut switcher, mut listings) = (TimingSwitcher::new(self), 0);
        while !self.recorder.has_reached(Stage::Writing) && !guard::has_panicked() {
            let is_in_a_hurry = !self.recorder.has_reached(Stage::Ending) && switcher.step();
            let asked = flusher.asked.load(SeqCst);
            let is_asked = asked > flusher.served.load(SeqCst);
            // Once the program is ending, CUDA may be torn down as soon as we stop asking.
            if flusher.is_cuda_up() && (is_asked || !self.recorder.has_reached(Stage::Ending)) {
                if flusher.devices.get().is_none() {
                    listings += 1;
                    self.list_devices(
                        listings == MAX_LISTINGS || self.recorder.has_reached(Stage::Ending),
                    );
                }
                let counts = self.buffers.counts();
                let backlog = if self.buffers.take_overdraft() {
                    Backlog::Growing
                } else {
                    monitor.look(Instant::now(), counts)
                };
                let is_due = match backlog {
                    Backlog::Moving => counts.has_loans_out(),
                    Backlog::Stalled => false,
                    Backlog::Growing => true,
                };
                if backlog == Backlog::Growing {
                    self.recorder.warn(stall::WARNING.into());
                }
                if is_asked || is_due || last_flush.elapsed() > IDLE_PERIOD {
                    self.flush(
                        backlog == Backlog::Growing || flusher.should_force.load(SeqCst),
                        is_asked,
                    );
                    last_flush = Instant::now();
                }
            }
            if is_asked {
                flusher.served.store(asked, SeqCst);
                self.recorder.wake_drain();
            }
            let is_idle = flusher.may_doze.load(SeqCst) && !self.buffers.counts().has_loans_out();
            std::thread::park_timeout(match (is_in_a_hurry, is_idle) {
                (true, _) => Duration::from_millis(1),
                (false, true) => IDLE_PERIOD,
                (false, false) => PERIOD,
            });
        }
    }
}
