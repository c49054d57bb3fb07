//! Adds a replayed kernel's counters to its row.

use super::Tally;
use crate::attribution::tree::Path;
use crate::base::stats::Merge;
use crate::event::counters::{CounterReading, Measurement};
use crate::profile::{Counter, CounterKey, OTHER};

impl Tally {
    pub fn ignores(&mut self, kernel: &str) -> bool {
        self.intern(kernel).1.is_ignored
    }

    pub fn counters(&mut self, path: &Path, kernel: &str, measurement: &Measurement) {
        let (name, _) = self.intern(kernel);
        let counters = &mut path.totals().counters;
        for reading in &measurement.readings {
            let CounterReading { metric, unit, .. } = reading.clone();
            let mut key = CounterKey { name, device: measurement.device, metric, unit };
            if !counters.contains_key(&key) && !self.make_detail_row() {
                key.name = self.intern(OTHER).0;
            }
            counters.entry(key).or_default().merge(&Counter::of(reading, measurement.ns));
        }
    }
}
