//! Tells whose a record is, by what was turned on when its work was launched. The record may come
//! long after.

use super::wishes::Kinds;
use kerntally_collector::event::Correlation;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_SPANS: usize = 256;
/// Correlation ids come round again, though not this soon.
const LIFE: Duration = Duration::from_secs(600);

/// Who gets the records of a launch.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Audience {
    pub guests_kinds: Kinds,
    /// Our timing was off.
    pub is_guests_alone: bool,
}

/// Runs of launches with the same audience, each by its first. Those before them all are ours.
#[derive(Default, Clone)]
pub struct Spans {
    runs: VecDeque<(Correlation, Audience)>,
    /// The highest id that has been noted.
    newest: Option<Correlation>,
    changed: Option<Instant>,
}

fn precedes(one: Correlation, other: Correlation) -> bool {
    one.0.wrapping_sub(other.0).cast_signed() < 0
}

fn next(launch: Correlation) -> Correlation {
    Correlation(launch.0.wrapping_add(1))
}

impl Spans {
    pub fn latest(&self) -> Audience {
        self.runs.back().map_or_else(Audience::default, |run| run.1)
    }

    /// A thread can be held up for any time between getting its id and this. The launches that have
    /// overtaken it keep their audience, so it may need a run of its own among them.
    pub fn note(&mut self, launch: Correlation, audience: Audience) {
        let overtaker = self.newest.filter(|&newest| precedes(launch, newest));
        self.newest = overtaker.or(Some(launch));
        if audience != self.latest() {
            self.add_run(overtaker.map_or(launch, next), audience);
        }
        let around = self.of(launch);
        if around != audience {
            self.add_run(launch, audience);
            if self.runs.iter().all(|run| run.0 != next(launch)) {
                self.add_run(next(launch), around);
            }
        }
    }

    /// Of two runs with the same first launch, the later counts.
    fn add_run(&mut self, first: Correlation, audience: Audience) {
        self.runs.drain(..self.runs.len().saturating_sub(MAX_SPANS - 1));
        let before = self.runs.iter().rposition(|run| !precedes(first, run.0));
        self.runs.insert(before.map_or(0, |index| index + 1), (first, audience));
        self.changed = Some(Instant::now());
    }

    /// Work in the body of a conditional node may name no launch.
    pub fn of(&self, launch: Correlation) -> Audience {
        let has_begun = |run: &&(_, _)| launch.0 == 0 || !precedes(launch, run.0);
        self.runs.iter().rfind(has_begun).map_or_else(Audience::default, |run| run.1)
    }

    pub fn expire(&mut self) {
        let is_old = self.changed.is_none_or(|at| at.elapsed() >= LIFE);
        if is_old && self.latest() == Audience::default() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_keeps_its_audience_across_a_wrap_and_when_it_is_overtaken() {
        let guest = Audience { guests_kinds: Kinds::of(&[10]), is_guests_alone: false };
        let mut spans = Spans::default();
        for (id, audience) in [(u32::MAX, guest), (u32::MAX - 1, guest), (3, Audience::default())] {
            spans.note(Correlation(id), audience);
        }
        let ids = [u32::MAX - 2, u32::MAX - 1, 2, 3, 4];
        assert_eq!(
            ids.map(|id| spans.of(Correlation(id)) == guest),
            [false, true, true, false, false]
        );
    }

    #[test]
    fn launches_that_are_noted_in_any_order_keep_their_audiences() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let first = random.u32(..);
            let mut ids: Vec<_> = (0..40).map(|n| Correlation(first.wrapping_add(n))).collect();
            for _ in 0..random.usize(..8) {
                let held = random.usize(..ids.len());
                ids[held..random.usize(held + 1..=40)].rotate_left(1);
            }
            let (mut spans, mut audience) = (Spans::default(), Audience::default());
            let mut noted = Vec::new();
            for &id in &ids {
                if random.u8(..6) == 0 {
                    audience.guests_kinds = Kinds::of(&[9, 10][..random.usize(..3)]);
                }
                spans.note(id, audience);
                noted.push(audience);
            }

            assert_eq!(ids.iter().map(|&id| spans.of(id)).collect::<Vec<_>>(), noted);
            assert_eq!(spans.of(Correlation(first.wrapping_add(40))), audience);
        }
    }
}
