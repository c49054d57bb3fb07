//! What a caller turns on or off and then waits for: a pause, or the suspension of a budget.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// One change of a [`RequestedFlag`]. Each has a number one higher than the last, and the odd ones
/// are to turn it on.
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

/// A flag that a caller sets, and that takes effect when another thread has followed it.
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

    /// Runs `wait`, during which the request counts as pending. It is given the test for its end.
    pub fn await_confirmation(
        &self,
        request: FlagRequest,
        wait: impl FnOnce(&dyn Fn() -> bool),
    ) -> bool {
        let is_confirmed = || self.confirmed.load(SeqCst) >= request.number;
        self.waiting_callers.fetch_add(1, SeqCst);
        wait(&is_confirmed);
        self.waiting_callers.fetch_sub(1, SeqCst);
        is_confirmed()
    }

    pub fn change(&self, is_on: bool) -> FlagRequest {
        let next = |number: u64| (number % 2 != u64::from(is_on)).then_some(number + 1);
        let _ = self.requested.fetch_update(SeqCst, SeqCst, next);
        self.request()
    }
}
