//! Chooses the launches that get hardware counters, and puts what was read in their rows.

use super::Collector;
use crate::attribution::naming::is_called;
use crate::attribution::ranges::call::Place;
use crate::event::counters::{Answer, Counted, Outcome};
use crate::event::{Annotation, Correlation};
use crate::settings::Settings;
use foldhash::{HashMap, HashSet};

#[derive(Default)]
pub struct Counting {
    /// That of `--metrics-range`. Without one, a benchmark's annotations are wanted.
    range: Option<String>,
    calls_left: u64,
    /// The serials of the chosen calls that were open when last looked at, or have opened since.
    chosen: HashSet<u64>,
    /// Where each launch belongs that was wanted and has no outcome yet.
    wanted: HashMap<Correlation, Place>,
    /// A stretch of work is being counted as one, with timing off.
    pub is_in_stretch: bool,
}

impl Counting {
    pub fn new(settings: &Settings) -> Self {
        let range = settings.counted_range().map(String::from);
        let calls_left = if range.is_some() { settings.metrics_calls } else { 0 };
        Self { range, calls_left, ..Self::default() }
    }

    #[inline]
    pub fn is_choosing(&self) -> bool {
        self.calls_left > 0
    }
}

impl Collector {
    /// For a range that has just opened.
    #[cold]
    pub(super) fn choose_call(&mut self, range: Annotation) {
        let (counting, domain) = (&mut self.counting, self.tree.domain(range.domain));
        let name = self.naming.rename(range.name);
        let is_named = |wanted: &String| is_called(wanted, domain, &String::from_utf8_lossy(&name));
        if self.window.is_open()
            && self.naming.keeps(range.domain)
            && counting.range.as_ref().is_some_and(is_named)
        {
            counting.calls_left -= 1;
            counting.chosen.insert(self.threads.opened);
            self.tally.counts.metrics_calls += 1;
        }
    }

    /// For a launch whose call has not returned. If it is wanted, an [`crate::event::Event::Counted`]
    /// must follow.
    pub fn wants_counters(&mut self, correlation: Correlation, kernel: &str) -> Answer {
        let counting = &mut self.counting;
        counting.chosen =
            self.threads.open_serials().filter(|it| counting.chosen.contains(it)).collect();
        let is_wanted = |place: &Place| match counting.range {
            Some(_) => place.calls().any(|call| counting.chosen.contains(&call.serial)),
            None => self.probes.numbers(place).next().is_some(),
        };
        let place = self.launches.recorded_place(correlation).filter(|it| is_wanted(it)).cloned();
        let place = place.filter(|_| !self.tally.ignores(kernel));
        let is_call_open = counting.range.is_none() || !counting.chosen.is_empty();
        Answer {
            is_wanted: place.map(|place| counting.wanted.insert(correlation, place)).is_some(),
            is_call_open,
            is_done: !is_call_open && counting.calls_left == 0,
        }
    }

    pub(super) fn counted(&mut self, counted: &Counted) {
        let Some(place) = self.counting.wanted.remove(&counted.correlation) else { return };
        place.hold(counted.held_ns);
        if counted.outcome == Outcome::NotRun {
            return;
        }
        if counted.is_replayed && self.cancel(counted.correlation).is_some() {
            self.launches.counts.launches += 1;
            self.launches.counts.replayed += 1;
            place.mark_unsampled();
        }
        self.launches.counts.uncounted += u64::from(matches!(counted.outcome, Outcome::Skipped(_)));
        match (&self.counting.range, &counted.outcome) {
            (_, Outcome::Pass) => {}
            (None, outcome) => self.probes.add_counted(&place, &counted.kernel, outcome),
            (Some(_), Outcome::Read(measurement)) => {
                self.tally.make_room(&mut self.tree);
                self.tally.counters(&place.path, &counted.kernel, measurement);
            }
            (Some(_), _) => {}
        }
    }
}
