//! What a caller turns on or off and then waits for: a pause, or the suspension of a budget.

use super::Status;
use crate::deadline::wait_until;
use crate::recorder::{Recorder, Stage};
use kerntally_collector::event::Timing;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Each change of mind is one more than the last, and the odd ones are to turn it on.
#[derive(Clone, Copy)]
pub struct FlagRequest {
    number: u64,
    is_pending: bool,
}

impl FlagRequest {
    pub fn is_on(self) -> bool {
        self.number % 2 == 1
    }

    /// Whether its caller is still waiting.
    pub fn is_pending(self) -> bool {
        self.is_pending
    }
}

pub struct RequestedFlag {
    requested: AtomicU64,
    /// The last request that the collector was told of, and the last that CUPTI follows too.
    granted: AtomicU64,
    confirmed: AtomicU64,
    waiting_callers: AtomicU64,
}

impl RequestedFlag {
    pub fn new(is_on: bool) -> Self {
        let [requested, granted, confirmed] = [u64::from(is_on); 3].map(AtomicU64::new);
        Self { requested, granted, confirmed, waiting_callers: 0.into() }
    }

    pub fn request(&self) -> FlagRequest {
        let number = self.requested.load(SeqCst);
        let is_awaited = self.waiting_callers.load(SeqCst) > 0;
        FlagRequest { number, is_pending: is_awaited && self.confirmed.load(SeqCst) < number }
    }

    /// Returns whether the request is new.
    pub fn grant(&self, request: FlagRequest) -> bool {
        self.granted.fetch_max(request.number, SeqCst) < request.number
    }

    pub fn confirm(&self, request: FlagRequest) {
        self.confirmed.fetch_max(request.number, SeqCst);
    }

    fn change(&self, is_on: bool) -> FlagRequest {
        let next = |number: u64| (number % 2 != u64::from(is_on)).then_some(number + 1);
        let _ = self.requested.fetch_update(SeqCst, SeqCst, next);
        self.request()
    }
}

impl Recorder {
    pub fn grant_pause(&self, request: FlagRequest) {
        if self.pause.grant(request) {
            self.emit_timing_event(Timing::Paused(request.is_on()));
        }
    }

    pub(super) fn set_paused(&self, is_paused: bool) -> Status {
        let request = self.pause.change(is_paused);
        if self.tracer().is_none() {
            self.grant_pause(request);
        }
        self.wait_for_switch(&self.pause, request)
    }

    pub(super) fn suspend_budget(&self, is_suspended: bool) -> Status {
        self.wait_for_switch(&self.suspension, self.suspension.change(is_suspended))
    }

    fn wait_for_switch(&self, flag: &RequestedFlag, request: FlagRequest) -> Status {
        let Some(tracer) = self.tracer() else {
            flag.confirm(request);
            return Status::Ok;
        };
        flag.waiting_callers.fetch_add(1, SeqCst);
        tracer.flusher.wake();
        let is_done = || flag.confirmed.load(SeqCst) >= request.number;
        wait_until(TIMEOUT, || is_done() || self.has_reached(Stage::Ending));
        flag.waiting_callers.fetch_sub(1, SeqCst);
        Status::in_time(is_done())
    }
}
