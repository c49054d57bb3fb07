//! Matches migrations to prefetches whose addresses are unknown, as they are in an import.
//!
//! One prefetch moves one run of ascending addresses, or nothing if its pages are there already. So
//! between two operations, the runs belong to the prefetches in order if there are as many of each.
//! Otherwise a run goes to the path that all those prefetches share.

use super::{CausingPath, MAX_PREFETCHES, Migrations};
use crate::event::{Migration, MigrationCause};

/// Migrations that follow on from one another.
struct MigrationRun {
    /// Their indices.
    members: Vec<usize>,
    /// Its prefetch was launched after the operations that started before it, and before the next.
    floor: u64,
    ceiling: u64,
}

fn continues(last: &Migration, next: &Migration) -> bool {
    (last.address.saturating_add(last.bytes), last.to) == (next.address, next.to)
}

impl Migrations {
    /// The cause of each of `due` that such a prefetch made. They and the operations are in order.
    pub(super) fn match_unaddressed(&mut self, due: &[Migration]) -> Vec<Option<CausingPath>> {
        let mut causes = vec![None; due.len()];
        if self.prefetches.back().is_none_or(|prefetch| prefetch.request.bytes > 0) {
            return causes;
        }
        let mut runs = self.runs(due);
        // The last call may have seen the beginning of the first.
        let is_continued = |(last, _): &&(Migration, CausingPath)| {
            runs.first().is_some_and(|run| continues(last, &due[run.members[0]]))
        };
        if let Some((_, cause)) = self.last_unaddressed.as_ref().filter(is_continued) {
            for &index in &runs.remove(0).members {
                causes[index] = Some(cause.clone());
            }
        }
        for runs in runs.chunk_by(|one, next| one.floor == next.floor) {
            for (run, cause) in runs.iter().zip(self.causes_of(runs)) {
                for &index in &run.members {
                    causes[index] = cause.clone();
                }
            }
        }
        if let Some(index) = causes.iter().rposition(Option::is_some) {
            self.last_unaddressed = Some((due[index], causes[index].clone().flatten()));
        }
        causes
    }

    fn runs(&self, due: &[Migration]) -> Vec<MigrationRun> {
        let (mut runs, mut floor) = (Vec::<MigrationRun>::new(), 0);
        let mut operations = self.operations.iter().peekable();
        let prefetched = due.iter().enumerate().filter(|it| it.1.cause == MigrationCause::Prefetch);
        for (index, migration) in prefetched {
            let start = migration.time.start;
            while let Some(ran) = operations.next_if(|ran| ran.time.start <= start) {
                floor = floor.max(ran.launched);
            }
            let next = operations.peek().map(|ran| ran.launched).filter(|&it| it > floor);
            let ceiling = next.map_or(start, |next| next.min(start));
            match runs.last_mut() {
                Some(run)
                    if run.members.last().is_some_and(|&it| continues(&due[it], migration)) =>
                {
                    run.members.push(index)
                }
                _ => runs.push(MigrationRun { members: vec![index], floor, ceiling }),
            }
        }
        runs
    }

    /// For runs of one floor.
    fn causes_of(&mut self, runs: &[MigrationRun]) -> Vec<Option<CausingPath>> {
        let launched_by = |time| self.prefetches.partition_point(|it| it.launched <= time);
        let first = launched_by(runs[0].floor.max(self.matched_until));
        let ends: Vec<_> = runs.iter().map(|run| launched_by(run.ceiling).max(first)).collect();
        let is_one_each = ends.last() == Some(&(first + runs.len()))
            && ends.iter().zip(first..).all(|(&end, own)| own < end);
        if is_one_each {
            self.matched_until = self.prefetches[first + runs.len() - 1].launched;
            let prefetches = self.prefetches.range(first..first + runs.len());
            return prefetches.map(|prefetch| Some(prefetch.cause.clone())).collect();
        }
        let shared = |end: usize| {
            let candidates = self.prefetches.range(first..end).rev().take(MAX_PREFETCHES);
            let causes = candidates.map(|prefetch| prefetch.cause.clone());
            causes.reduce(|one, other| Some(one?.shared_with(&other?)))
        };
        ends.into_iter().map(shared).collect()
    }
}
