//! What the hooks, the launch callbacks and the drain thread tell each other about counters.
//!
//! Only the collector knows which ranges a launch is in, so a launch asks the drain thread and
//! waits. To spare most launches that, they ask only once a range with a likely name has opened.

use crate::os::wait;
use crate::process::{Lifecycle, WATCHES_RANGES};
use crate::queue::record::{REGISTERED, RecordHeader};
use crate::queue::strings;
use crossbeam::channel::{Sender, bounded};
use crossbeam::queue::SegQueue;
use kerntally_collector::Collector;
use kerntally_collector::event::counters::{Counted, CounterDecision, CounterOutcome};
use kerntally_collector::event::{Correlation, Event};
use kerntally_collector::settings::Settings;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the drain thread waits for one who has asked to listen.
const LISTEN_TIMEOUT: Duration = Duration::from_millis(500);

/// A launch's question to the drain thread: does it get counters?
pub struct CounterQuery {
    correlation: Correlation,
    kernel: String,
    reply: Sender<CounterDecision>,
}

/// The launches that wait for an answer, and the results that wait for the drain thread.
pub struct CounterQueries {
    lifecycle: &'static Lifecycle,
    /// Text that is in the name of every range that could match `--metrics-range`.
    name_hint: String,
    /// How many ranges with that text have opened, and how many of those are known to be over.
    noticed: AtomicU64,
    cleared: AtomicU64,
    queries: SegQueue<CounterQuery>,
    pub outcomes: SegQueue<Counted>,
    pub spoiled_replays: AtomicU64,
}

impl CounterQueries {
    pub fn new(settings: &Settings, lifecycle: &'static Lifecycle) -> Self {
        let range = settings.counted_range();
        WATCHES_RANGES.fetch_or(range.is_some(), Relaxed);
        // It may have a domain, stand for numbers, lack PyTorch's counters, or be "(unnamed)".
        let bare = range.and_then(|range| range.rsplit(':').next()?.split(['#', ',', '(']).next());
        Self {
            lifecycle,
            name_hint: bare.filter(|_| settings.folds.is_empty()).unwrap_or_default().into(),
            noticed: 0.into(),
            cleared: 0.into(),
            queries: SegQueue::new(),
            outcomes: SegQueue::new(),
            spoiled_replays: 0.into(),
        }
    }

    /// For each range that opens while [`WATCHES_RANGES`] is set.
    #[cold]
    pub fn notice(&self, header: RecordHeader, name: &[u8]) {
        let name =
            if header.flags & REGISTERED != 0 { strings::registered(header.extra) } else { name };
        if String::from_utf8_lossy(name).contains(&self.name_hint) {
            self.noticed.fetch_add(1, SeqCst);
        }
    }

    pub fn may_be_in_range(&self) -> bool {
        self.noticed.load(SeqCst) > self.cleared.load(SeqCst)
    }

    /// For a launch that is in its thread's ring already.
    pub fn ask(&self, correlation: Correlation, kernel: &str) -> CounterDecision {
        let (noticed, (reply, answer)) = (self.noticed.load(SeqCst), bounded(0));
        self.queries.push(CounterQuery { correlation, kernel: kernel.into(), reply });
        self.lifecycle.drain.wake();
        let Some(answer) = wait::receive(&answer, ANSWER_TIMEOUT) else {
            return CounterDecision::default();
        };
        if !answer.is_call_open {
            self.cleared.fetch_max(noticed, SeqCst);
        }
        if answer.is_done {
            WATCHES_RANGES.store(false, Relaxed);
        }
        answer
    }

    /// Their launches are older than any reading of the clock after this.
    pub fn take_queries(&self) -> Vec<CounterQuery> {
        std::iter::from_fn(|| self.queries.pop()).collect()
    }
}

impl CounterQuery {
    pub fn answer(self, collector: &mut Collector) {
        let Self { correlation, kernel, reply } = self;
        let answer = collector.wants_counters(correlation, &kernel);
        if !wait::send(&reply, answer, LISTEN_TIMEOUT) && answer.is_wanted {
            let outcome = CounterOutcome::Skipped("kerntally was too busy to look at it".into());
            let counted = Counted { correlation, kernel, outcome, is_replayed: false, held_ns: 0 };
            collector.handle(Event::Counted(&counted));
        }
    }
}
