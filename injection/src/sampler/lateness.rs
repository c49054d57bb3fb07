//! Counts the samples that are not taken because the sampler is held up, in NVML most likely.

use crate::process::Context;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// A shorter delay only makes one sample stand for a little longer.
const LATE_NS: u64 = 1_000_000_000;
const STUCK_NS: u64 = 5_000_000_000;

/// A count of those samples.
pub struct Lateness {
    context: &'static Context,
    /// When the sample in progress began, or 0.
    began: AtomicU64,
    missed: AtomicU64,
}

impl Lateness {
    pub(super) fn new(context: &'static Context) -> Self {
        Self { context, began: 0.into(), missed: 0.into() }
    }

    pub(super) fn of(&self, sample: impl FnOnce()) {
        self.began.store(self.context.clock.now().0, SeqCst);
        sample();
        let missed = self.missed();
        self.began.store(0, SeqCst);
        self.missed.store(missed, SeqCst);
    }

    pub(super) fn skip(&self) {
        self.missed.fetch_add(1, SeqCst);
    }

    fn delay_ns(&self) -> u64 {
        let began = Some(self.began.load(SeqCst)).filter(|&began| began > 0);
        began.map_or(0, |began| self.context.clock.now().0.saturating_sub(began))
    }

    pub fn missed(&self) -> u64 {
        let (missed, delay_ns) = (self.missed.load(SeqCst), self.delay_ns());
        let interval_ns = self.context.settings.hardware_interval.as_nanos() as u64;
        missed + if delay_ns < LATE_NS { 0 } else { delay_ns / interval_ns }
    }

    pub fn warn_if_stuck(&self) {
        if self.delay_ns() > STUCK_NS {
            self.context
                .warnings
                .warn("NVML did not answer for 5 s, and nothing is sampled meanwhile".into());
        }
    }
}
