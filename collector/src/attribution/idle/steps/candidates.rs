//! Which few ranges and graphs are followed as ones that may be the step.

use super::series::Series;
use super::span::{Extent, Span};
use crate::attribution::tree::Path;
use crate::base::patterns::without_ids;

const MAX_CANDIDATES: usize = 8;
/// A range that the user has not named repeats once it has ended this often.
const REPEATS: u64 = 5;
/// It has stopped once it has not ended for this many of its usual periods.
const PERIODS_TO_STOP: u64 = 4;
const GRAPH_LAUNCH: &str = "(graph launch)";

/// How good a claim to be the step is. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Named,
    Optimizer,
    /// With its depth.
    Range(u32),
    Graph,
}

/// A range or a graph that may be the step.
pub struct Candidate {
    pub claim: Claim,
    /// Tells it from the others with that claim.
    key: u64,
    /// The keys of the ranges around it.
    outer_keys: Vec<u64>,
    /// In the ends of all ranges and graphs. Unlike time, those do not pass when the host stalls.
    span: Span,
    pub serial: u64,
    pub name: String,
    /// How often it has ended on the host, and how often since it last seemed to have stopped.
    pub count: u64,
    streak: u64,
    first_end: u64,
    /// When it will seem to have stopped.
    stops: u64,
    pub series: Series,
}

impl Candidate {
    pub fn extent(&self) -> Extent {
        let is_called_a_step = self.claim <= Claim::Optimizer
            || ["step", "iter"].iter().any(|word| self.name.contains(word));
        self.series.extent(self.count, is_called_a_step)
    }

    /// A slow first step makes a layer last far longer than the steps after it, but not span more.
    fn is_part_of(&self, outer: &Self) -> bool {
        self.outer_keys.contains(&outer.key) && self.span.length() <= 2 * outer.span.length()
    }
}

/// Those that are followed, oldest first.
#[derive(Default)]
pub struct Candidates {
    pub all: Vec<Candidate>,
    serial: u64,
    /// Of all ranges and graphs with a claim, followed or not.
    pub ends: u64,
    /// While a candidate repeats, those with a worse claim than this are not followed.
    bound: Option<(Claim, u64)>,
}

impl Candidates {
    #[inline]
    pub fn may_follow(&self, claim: Claim, at: u64) -> bool {
        self.bound.is_none_or(|(bound, until)| claim <= bound || at > until)
    }

    /// Those that repeat, and are not just a part of another that does.
    pub fn eligible(&self) -> impl Iterator<Item = &Candidate> {
        let repeating =
            self.all.iter().filter(|it| it.claim == Claim::Named || it.count >= REPEATS);
        repeating.clone().filter(move |it| !repeating.clone().any(|outer| it.is_part_of(outer)))
    }

    /// Returns its serial and its count, if it is followed. A graph has no `path`.
    pub fn count_end(
        &mut self,
        at: u64,
        claim: Claim,
        key: u64,
        path: Option<&Path>,
    ) -> Option<(u64, u64)> {
        let name = path.map_or(GRAPH_LAUNCH, |it| it.name());
        let known = self.all.iter().position(|it| (it.claim, it.key) == (claim, key));
        let index = known.or_else(|| self.admit(at, claim, key, name, path))?;
        let candidate = &mut self.all[index];
        if candidate.count == 1 && candidate.name != name {
            candidate.name = without_ids(name);
        }
        candidate.streak = if at > candidate.stops { 1 } else { candidate.streak + 1 };
        let period = at.saturating_sub(candidate.first_end).checked_div(candidate.count);
        candidate.stops =
            period.map_or(u64::MAX, |it| at.saturating_add(it.saturating_mul(PERIODS_TO_STOP)));
        candidate.count += 1;
        candidate.span.extend_to(self.ends);

        let Candidate { serial, count, streak, stops, .. } = *candidate;
        // The outermost range may be a phase of the run, so one level more is followed.
        let bound = if let Claim::Range(depth) = claim { Claim::Range(depth + 1) } else { claim };
        if streak >= REPEATS && self.may_follow(bound, at) {
            let shared = self.bound.filter(|it| it.0 == bound).map_or(0, |it| it.1);
            self.bound = Some((bound, stops.max(shared)));
            self.all.retain(|it| it.claim <= bound);
        }
        Some((serial, count))
    }

    /// With no room, it takes the place of one with a worse claim, or of one that has not repeated.
    /// Of those the newest goes every second time, the next every fourth, and so on, so that in a
    /// long cycle some stay until they come round again.
    fn admit(
        &mut self,
        at: u64,
        claim: Claim,
        key: u64,
        name: &str,
        path: Option<&Path>,
    ) -> Option<usize> {
        if self.all.len() == MAX_CANDIDATES {
            let indices = || (0..MAX_CANDIDATES).rev();
            let worse = indices().filter(|&it| self.all[it].claim > claim);
            let is_unproven =
                |it: &Candidate| it.count == 1 || (it.count < REPEATS && at > it.stops);
            let unproven = indices().filter(|&it| is_unproven(&self.all[it]));
            // A few with the best claim stay, since steps that come in bursts seem to have stopped.
            let best = self.all.iter().map(|it| it.claim).min()?;
            let are_few =
                2 * self.all.iter().filter(|it| it.claim == best).count() <= MAX_CANDIDATES;
            let gives_way = |it: &Candidate| {
                it.claim == claim || (it.count > 1 && !(are_few && it.claim == best))
            };
            let unproven = unproven.filter(|&it| gives_way(&self.all[it]));
            let turn = self.serial.trailing_zeros() as usize;
            let worst = worse.max_by_key(|&it| self.all[it].claim);
            self.all.remove(worst.or_else(|| unproven.take(turn + 1).last())?);
        }
        self.serial += 1;
        let (serial, name, series) = (self.serial, name.into(), Series::default());
        let outer_keys = match (claim, path) {
            (Claim::Range(_), Some(path)) => {
                path.ancestry().skip(1).map(|it| it.lineage()).collect()
            }
            // An optimizer ends a step whatever range it is in.
            _ => Vec::new(),
        };
        let new = Candidate {
            claim,
            key,
            outer_keys,
            span: Span::default(),
            serial,
            name,
            count: 0,
            streak: 0,
            first_end: at,
            stops: 0,
            series,
        };
        self.all.push(new);
        Some(self.all.len() - 1)
    }
}
