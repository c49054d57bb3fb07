//! Guards against the one order that makes detaching fault the GPU: a graph that has been timed is
//! launched with timing off, and CUPTI is finalised later. Another profiler can turn timing off
//! without our knowing, so each graph launch must be seen to have had a record.

use super::activity::Batch;
use foldhash::HashSet;
use kerntally_collector::event::Correlation;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// With this many it stays full, and so is never empty again.
const MAX_LAUNCHES: usize = 1 << 16;

/// The graph launches that have had no record yet.
#[derive(Default)]
pub struct UnansweredGraphs(Mutex<HashSet<Correlation>>);

impl UnansweredGraphs {
    fn launches(&self) -> Option<MutexGuard<'_, HashSet<Correlation>>> {
        let launches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Some(launches).filter(|launches| launches.len() < MAX_LAUNCHES)
    }

    pub fn add(&self, launch: Correlation) {
        self.launches().map(|mut launches| launches.insert(launch));
    }

    /// For a launch that failed or was captured.
    pub fn cancel(&self, launch: Correlation) {
        self.launches().map(|mut launches| launches.remove(&launch));
    }

    pub fn answer(&self, batch: &Batch) {
        if self.is_empty() {
            return;
        }
        let mut ids: Vec<_> = batch.correlations().collect();
        ids.dedup();
        if let Some(mut launches) = self.launches() {
            for id in ids {
                launches.remove(&id);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.launches().is_some_and(|launches| launches.is_empty())
    }
}
