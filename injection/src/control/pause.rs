//! Pausing and resuming.

use super::Status;
use crate::recorder::{Recorder, Stage, wait_until};
use kerntally_collector::event::Timing;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Each change of mind is one more than the last, and the odd ones are to pause.
#[derive(Clone, Copy)]
pub struct Wish {
    number: u64,
    is_pending: bool,
}

impl Wish {
    pub fn is_paused(self) -> bool {
        self.number % 2 == 1
    }

    /// Whether its caller is still waiting.
    pub fn is_pending(self) -> bool {
        self.is_pending
    }
}

pub struct Pause {
    wished: AtomicU64,
    /// The last wish that the collector was told of, and the last that CUPTI follows too.
    granted: AtomicU64,
    confirmed: AtomicU64,
    waiting_callers: AtomicU64,
}

impl Pause {
    pub fn new(is_paused: bool) -> Self {
        let [wished, granted, confirmed] = [u64::from(is_paused); 3].map(AtomicU64::new);
        Self { wished, granted, confirmed, waiting_callers: 0.into() }
    }

    pub fn wish(&self) -> Wish {
        let number = self.wished.load(SeqCst);
        let is_awaited = self.waiting_callers.load(SeqCst) > 0;
        Wish { number, is_pending: is_awaited && self.confirmed.load(SeqCst) < number }
    }

    pub fn grant(&self, wish: Wish, recorder: &Recorder) {
        if self.granted.fetch_max(wish.number, SeqCst) < wish.number {
            recorder.note(Timing::Paused(wish.is_paused()));
        }
    }

    pub fn confirm(&self, wish: Wish) {
        self.confirmed.fetch_max(wish.number, SeqCst);
    }
}

impl Recorder {
    pub(super) fn set_paused(&self, is_paused: bool) -> Status {
        let pause = &self.pause;
        let _ = pause
            .wished
            .fetch_update(SeqCst, SeqCst, |n| (n % 2 != u64::from(is_paused)).then_some(n + 1));
        let wish = pause.wish();
        let Some(tracer) = self.tracer() else {
            pause.grant(wish, self);
            pause.confirm(wish);
            return Status::Ok;
        };
        pause.waiting_callers.fetch_add(1, SeqCst);
        tracer.flusher.wake();
        let is_done = || pause.confirmed.load(SeqCst) >= wish.number;
        wait_until(TIMEOUT, || is_done() || self.has_reached(Stage::Ending));
        pause.waiting_callers.fetch_sub(1, SeqCst);
        Status::in_time(is_done())
    }
}
