//! Tells whose a record is, by what was turned on when its work was launched. The record may come
//! long after.

use super::wishes::Kinds;
use kerntally_collector::event::Correlation;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_SPANS: usize = 256;
/// Past this many, any thread's launch begins a run, or threads that launch once would use them up.
const MAX_THREADS: usize = 32;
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
    /// That of the launch that was noted last.
    latest: Audience,
    /// The threads that have had a launch noted since one last went unnoted.
    threads: Vec<usize>,
    changed: Option<Instant>,
}

fn precedes(one: Correlation, other: Correlation) -> bool {
    one.0.wrapping_sub(other.0).cast_signed() < 0
}

fn next(launch: Correlation) -> Correlation {
    Correlation(launch.0.wrapping_add(1))
}

impl Spans {
    /// A thread can be held up for any time between getting its id and this. The launches that have
    /// overtaken it keep their audience, so it may need a run of its own among them. Those that
    /// overtook a thread's first launch may have gone unnoted, so that one speaks only for itself.
    pub fn note(&mut self, thread: usize, launch: Correlation, audience: Audience) {
        let is_first = self.threads.len() < MAX_THREADS && !self.threads.contains(&thread);
        self.threads.extend(is_first.then_some(thread));
        let overtaker = self.newest.filter(|&newest| precedes(launch, newest));
        (self.newest, self.latest) = (overtaker.or(Some(launch)), audience);
        let last_run = self.runs.back().map_or_else(Audience::default, |run| run.1);
        if audience != last_run && (!is_first || audience == Audience::default()) {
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

    /// Launches go unnoted from now on, and are ours.
    pub fn stop_noting(&mut self) {
        self.threads.clear();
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
        if launch.0 == 0 {
            return self.latest;
        }
        let has_begun = |run: &&(_, _)| !precedes(launch, run.0);
        self.runs.iter().rfind(has_begun).map_or_else(Audience::default, |run| run.1)
    }

    pub fn expire(&mut self) {
        let is_old = self.changed.is_none_or(|at| at.elapsed() >= LIFE);
        if is_old && self.latest == Audience::default() {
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
            spans.note(1, Correlation(id), audience);
        }
        let ids = [u32::MAX - 2, u32::MAX - 1, 2, 3, 4];
        assert_eq!(
            ids.map(|id| spans.of(Correlation(id)) == guest),
            [false, true, true, false, false]
        );
    }

    #[test]
    fn a_launch_from_before_a_period_does_not_bring_the_unnoted_ones_into_it() {
        let guest = Audience { guests_kinds: Kinds::of(&[10]), is_guests_alone: false };
        let mut spans = Spans::default();
        spans.note(2, Correlation(1), Audience::default());
        spans.stop_noting();
        for (thread, id) in [(2, 2), (1, 50), (1, 51), (2, 52)] {
            spans.note(thread, Correlation(id), guest);
        }

        let guests = (1..=52).filter(|&id| spans.of(Correlation(id)) == guest);
        assert_eq!(guests.collect::<Vec<_>>(), [2, 50, 51, 52]);
    }

    #[test]
    fn a_thousand_threads_that_launch_once_all_keep_their_audience() {
        let guest = Audience { guests_kinds: Kinds::of(&[10]), is_guests_alone: false };
        let (mut spans, mut ids) = (Spans::default(), (1..=1000).map(|n| Correlation(3 * n)));
        ids.clone().for_each(|id| spans.note(id.0 as usize, id, guest));

        assert!(ids.all(|id| spans.of(id) == guest));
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
                spans.note(random.usize(..4), id, audience);
                noted.push(audience);
            }

            assert_eq!(ids.iter().map(|&id| spans.of(id)).collect::<Vec<_>>(), noted);
            assert_eq!(spans.of(Correlation(0)), audience);
            spans.note(4, Correlation(first.wrapping_sub(1)), Audience::default());
            assert_eq!(spans.of(Correlation(first.wrapping_add(40))), Audience::default());
        }
    }
}
