//! Counts the samples that are not taken because the sampler is held up, in NVML most likely.

use crate::recorder::Recorder;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A shorter delay only makes one sample stand for a little longer.
const LATE_NS: u64 = 1_000_000_000;
const STUCK_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub struct Lateness {
    /// When the sample in progress began, or 0.
    began: AtomicU64,
    missed: AtomicU64,
}

impl Lateness {
    pub(super) fn of(&self, recorder: &Recorder, sample: impl FnOnce()) {
        self.began.store(recorder.clock.now().0, SeqCst);
        sample();
        let missed = self.missed(recorder);
        self.began.store(0, SeqCst);
        self.missed.store(missed, SeqCst);
    }

    pub(super) fn skip(&self) {
        self.missed.fetch_add(1, SeqCst);
    }

    fn delay_ns(&self, recorder: &Recorder) -> u64 {
        let began = Some(self.began.load(SeqCst)).filter(|&began| began > 0);
        began.map_or(0, |began| recorder.clock.now().0.saturating_sub(began))
    }

    pub fn missed(&self, recorder: &Recorder) -> u64 {
        let (missed, delay_ns) = (self.missed.load(SeqCst), self.delay_ns(recorder));
        let interval_ns = recorder.settings.hardware_interval.as_nanos() as u64;
        missed + if delay_ns < LATE_NS { 0 } else { delay_ns / interval_ns }
    }

    pub fn warn_if_stuck(&self, recorder: &Recorder) {
        if self.delay_ns(recorder) > STUCK_NS {
            recorder.warn("NVML did not answer for 5 s, and nothing is sampled meanwhile".into());
        }
    }
}
