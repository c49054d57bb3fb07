//! Decides when kernels are timed.
//!
//! The budget earns credit while the program uses the GPU, and all that profiling costs is paid
//! from it. A window opens once the credit covers its two switches twice over, and lasts as long as
//! the rest pays for.
//!
//! CUPTI leaks memory each time that it is attached, so where it is detached in gaps, they also
//! grow with the run. Each has a random length, so that no period of the program can stay in step.

use super::cost::MIN_MEASURED_SHARE;
use super::pace::Compared;
use super::units::Units;
use crate::event::Shape;

const MIN_WINDOW_NS: f64 = 25e6;
const MAX_WINDOW_NS: f64 = 10e9;
/// The most that is saved up, or owed. It is under 1% of any half minute.
const MAX_CREDIT_NS: f64 = 240e6;
/// How often a program that can afford timing throughout is looked at again.
const REVIEW_NS: f64 = 200e6;
/// The share of the budget that is aimed at, since costs are estimates.
const AIM: f64 = 0.8;
/// While start-up is being paid off, windows get this share of what a gap leaves over.
const SHARE_IN_DEBT: f64 = 0.6;
/// However much gaps cost, windows get this share of the aim, or the second once the estimates have
/// settled.
const MIN_SHARE: f64 = 0.25;
const MIN_SETTLED_SHARE: f64 = 0.1;
/// What detaching and attaching are taken to cost together, until they have been measured.
const DETACHED_CYCLE_NS: f64 = 14e6;
/// A gap is about this many times the run before it, which gives 15 windows in a day.
const EARLY_GROWTH: f64 = 0.5;
const EARLY_WINDOWS: u32 = 7;
const LATE_GROWTH: f64 = 1.5;
/// While windows disagree they come sooner, until there have been so many.
const UNSETTLED_GROWTH: f64 = 0.1;
const UNSETTLED_WINDOWS: u32 = 24;
/// Work that was never timed gets so many windows ahead of their time, and one more each time that
/// the run doubles in length.
const EXTRA_WINDOWS: f64 = 6.0;
/// The mean gap where CUPTI stays attached, and switches are cheap.
const ATTACHED_GAP_NS: f64 = 250e6;
/// How long a window that is due waits for a wanted launch.
const AWAIT_NS: f64 = 3e9;
/// How much of the past each look at a cost keeps.
const MEMORY: f64 = 0.25;

/// The launches that a window should open at.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wanted {
    /// Filled up with [`Shape::NONE`].
    pub shapes: [Shape; 8],
    pub was_never_timed: bool,
    /// The windows so far disagree.
    pub is_unsettled: bool,
}

/// Running totals from the collector, which are a little behind the program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feedback {
    /// The time in which the program has launched, without its long pauses.
    pub active_ns: u64,
    /// All that profiling has cost it.
    pub lost_ns: u64,
    /// The part of that for ranges, and for launches that were not timed.
    pub untimed_ns: u64,
    /// What the model says that timing cost, for launches that took `costed_ns` on the host and
    /// `costed_gpu_ns` on the GPU.
    pub modelled_ns: u64,
    pub costed_ns: u64,
    pub costed_gpu_ns: u64,
    pub compared: Compared,
    /// How many switches there have been, and how long launchers waited for them.
    pub switches: u64,
    pub switching_ns: u64,
    pub wanted: Wanted,
    pub units: Units,
    /// The recent units could all have been counted from earlier ones.
    pub may_repeat: bool,
}

/// What to do for now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plan {
    Time,
    Rest,
    /// Rest until one of those is launched.
    Await(Wanted),
}

/// A cost as a share of the time that it was spent in, in which the recent past counts most.
#[derive(Default)]
struct MovingShare([f64; 2]);

impl MovingShare {
    fn add(&mut self, cost_ns: f64, ns: f64) {
        if ns > 0.0 {
            self.0 = [MEMORY * self.0[0] + cost_ns, MEMORY * self.0[1] + ns];
        }
    }

    fn get(&self) -> Option<f64> {
        (self.0[1] > 0.0).then(|| self.0[0] / self.0[1])
    }
}

/// A window or a gap.
#[derive(Clone, Copy)]
enum Phase {
    /// It is looked at again once it has lasted this long, or [`Feedback::lost_ns`] has passed that.
    Window { until_ns: f64, most_lost_ns: f64 },
    /// When it began, by [`Feedback::active_ns`], and the random factor in its length.
    Gap { began_ns: f64, factor: f64, due_since_ns: Option<f64> },
}

/// Chooses the lengths of windows and gaps that keep profiling within the budget.
pub struct Planner {
    budget: f64,
    max_gap_ns: f64,
    random: fastrand::Rng,
    phase: Phase,
    credit_ns: f64,
    untimed_before_gap_ns: u64,
    /// As of the last plan, and of the last look at the cost of timing.
    seen: Feedback,
    costed: Feedback,
    modelled: MovingShare,
    measured: MovingShare,
    /// Whether the last gap was spent detached.
    is_detaching: bool,
    windows: u32,
    extra_windows: u32,
}

impl Planner {
    /// A run begins in a window.
    pub fn new(budget: f64, max_gap_ns: Option<u64>, seed: u64) -> Self {
        Self {
            budget,
            max_gap_ns: max_gap_ns.map_or(f64::INFINITY, |ns| ns as f64),
            random: fastrand::Rng::with_seed(seed),
            phase: Phase::Window { until_ns: REVIEW_NS, most_lost_ns: f64::INFINITY },
            credit_ns: 0.0,
            untimed_before_gap_ns: 0,
            seen: Feedback::default(),
            costed: Feedback::default(),
            modelled: MovingShare::default(),
            measured: MovingShare::default(),
            is_detaching: false,
            windows: 0,
            extra_windows: 0,
        }
    }

    /// `window_ns` is how long the program has launched in the current window, with no lag.
    pub fn plan(&mut self, seen: Feedback, window_ns: u64) -> Plan {
        let earlier = std::mem::replace(&mut self.seen, seen);
        let earned_ns = AIM * self.budget * (seen.active_ns - earlier.active_ns) as f64;
        let spent_ns = seen.lost_ns as f64 - earlier.lost_ns as f64;
        self.credit_ns =
            (self.credit_ns + earned_ns - spent_ns).clamp(-MAX_CREDIT_NS, MAX_CREDIT_NS);
        match self.phase {
            Phase::Window { until_ns, most_lost_ns }
                if (window_ns as f64) < until_ns && (seen.lost_ns as f64) < most_lost_ns =>
            {
                Plan::Time
            }
            Phase::Window { .. } => self.review(window_ns as f64),
            Phase::Gap { began_ns, factor, due_since_ns } => {
                self.plan_gap(began_ns, factor, due_since_ns)
            }
        }
    }

    /// A gap has begun.
    pub fn begin_gap(&mut self, is_detached: bool) {
        (self.is_detaching, self.untimed_before_gap_ns) = (is_detached, self.seen.untimed_ns);
        let (began_ns, factor) = (self.seen.active_ns as f64, 0.75 + 0.5 * self.random.f64());
        self.phase = Phase::Gap { began_ns, factor, due_since_ns: None };
    }

    /// A window has begun. One that was not planned ends as soon as it can. One that is ahead of
    /// its time is short, since more work that was never timed may be waiting for its own.
    pub fn begin_window(&mut self, was_planned: bool) {
        let (mut until_ns, mut most_lost_ns) = (0.0, f64::INFINITY);
        if let (Phase::Gap { began_ns, due_since_ns, .. }, true) = (self.phase, was_planned) {
            // The program may now be dearer to time than it was in the last window.
            most_lost_ns = self.seen.lost_ns as f64 + 2.0 * self.usable_ns(began_ns);
            let left_ns = self.usable_ns(began_ns) - self.cycle_ns();
            let share = self.look_at_cost().unwrap_or(1.0).max(f64::EPSILON);
            let most_ns = if due_since_ns.is_some() { MAX_WINDOW_NS } else { MIN_WINDOW_NS };
            until_ns = (left_ns / share).clamp(MIN_WINDOW_NS, most_ns);
            *if due_since_ns.is_some() { &mut self.windows } else { &mut self.extra_windows } += 1;
        }
        self.phase = Phase::Window { until_ns, most_lost_ns };
    }

    /// Whether a window that has had its time goes on.
    fn review(&mut self, window_ns: f64) -> Plan {
        let Some(share) = self.look_at_cost() else { return Plan::Time };
        // What the start has saved is spent here, so that a passing burst costs no exactness.
        let has_savings = self.seen.switches == 0 && self.credit_ns > share * REVIEW_NS;
        if share > self.budget && !has_savings {
            return Plan::Rest;
        }
        self.phase = Phase::Window { until_ns: window_ns + REVIEW_NS, most_lost_ns: f64::INFINITY };
        Plan::Time
    }

    fn plan_gap(&mut self, began_ns: f64, factor: f64, due_since_ns: Option<f64>) -> Plan {
        let (now_ns, wanted) = (self.seen.active_ns as f64, self.seen.wanted);
        let share = self.cost().unwrap_or(0.0);
        let worthwhile_ns = if wanted.was_never_timed { 0.0 } else { self.cycle_ns() };
        let price_ns = self.cycle_ns() + worthwhile_ns.max(share * MIN_WINDOW_NS);
        if due_since_ns.is_none() && self.usable_ns(began_ns) < factor * price_ns {
            return Plan::Rest;
        }
        let growth = match self.windows {
            ..UNSETTLED_WINDOWS if wanted.is_unsettled => UNSETTLED_GROWTH,
            ..EARLY_WINDOWS => EARLY_GROWTH,
            _ => LATE_GROWTH,
        };
        let gap_ns = if self.is_detaching { growth * began_ns } else { ATTACHED_GAP_NS };
        if now_ns - began_ns < (factor * gap_ns).min(self.max_gap_ns) {
            let most = EXTRA_WINDOWS + (1.0 + now_ns / 1e9).log2();
            let is_extra =
                self.is_detaching && wanted.was_never_timed && f64::from(self.extra_windows) < most;
            return if is_extra { Plan::Await(wanted) } else { Plan::Rest };
        }

        let due_ns = due_since_ns.unwrap_or(now_ns);
        self.phase = Phase::Gap { began_ns, factor, due_since_ns: Some(due_ns) };
        // Windows that all opened at one launch would see only what follows it.
        let is_steered = wanted.was_never_timed || self.windows % 2 == 1;
        let may_wait = now_ns - due_ns < AWAIT_NS && now_ns - began_ns < self.max_gap_ns;
        if self.is_detaching && is_steered && may_wait && wanted.shapes[0] != Shape::NONE {
            Plan::Await(wanted)
        } else {
            Plan::Time
        }
    }

    /// What the window after a gap that began then may cost.
    fn usable_ns(&self, began_ns: f64) -> f64 {
        let earned_ns = AIM * self.budget * (self.seen.active_ns as f64 - began_ns);
        let left_ns =
            earned_ns - self.seen.untimed_ns.saturating_sub(self.untimed_before_gap_ns) as f64;
        let least_ns = earned_ns * if self.needs_windows() { MIN_SHARE } else { MIN_SETTLED_SHARE };
        self.credit_ns.max(SHARE_IN_DEBT * left_ns).max(least_ns).min(MAX_CREDIT_NS)
    }

    /// Whether the estimates lack something, or the user has asked for fresh ones.
    fn needs_windows(&self) -> bool {
        let Wanted { was_never_timed, is_unsettled, .. } = self.seen.wanted;
        self.windows == 0 || was_never_timed || is_unsettled || self.max_gap_ns.is_finite()
    }

    /// What the two switches of a window cost.
    fn cycle_ns(&self) -> f64 {
        let Feedback { switches, switching_ns, .. } = self.seen;
        if self.is_detaching && switches < 2 {
            return DETACHED_CYCLE_NS;
        }
        // A dearer one could never be saved up for.
        (2.0 * switching_ns as f64 / switches.max(1) as f64).min(MAX_CREDIT_NS / 4.0)
    }

    /// Takes in what has been timed since the last look, and returns [`Self::cost`].
    fn look_at_cost(&mut self) -> Option<f64> {
        let (now, then) = (self.seen, std::mem::replace(&mut self.costed, self.seen));
        let ns = (now.costed_ns - then.costed_ns).max(now.costed_gpu_ns - then.costed_gpu_ns);
        self.modelled.add((now.modelled_ns - then.modelled_ns) as f64, ns as f64);
        let compared_ns = now.compared.ns - then.compared.ns;
        if compared_ns == 0 && ns as f64 > REVIEW_NS / 2.0 {
            self.measured = MovingShare::default();
        }
        self.measured
            .add((now.compared.lost_ns - then.compared.lost_ns) as f64, compared_ns as f64);
        self.cost()
    }

    /// The share of a window's time that timing takes. The model knows whether the GPU waits for
    /// the host, so a noisy measurement is kept within reach of it.
    fn cost(&self) -> Option<f64> {
        let modelled = self.modelled.get()?;
        Some(
            self.measured
                .get()
                .map_or(modelled, |it| it.clamp(modelled * MIN_MEASURED_SHARE, modelled * 8.0)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When windows open in the first two minutes under a budget of 1%, in seconds. Gaps cost 0.8%,
    /// a switch 10 ms, and timing a fifth of its time.
    fn windows_beside_dear_gaps(wanted: Wanted, max_gap_ns: Option<u64>) -> Vec<u64> {
        const TICK_NS: u64 = 10_000_000;
        let mut planner = Planner::new(0.01, max_gap_ns, 1);
        let mut seen = Feedback { wanted, ..Feedback::default() };
        let (mut window_ns, mut opened) = (Some(0), Vec::new());
        while seen.active_ns < 120_000_000_000 {
            seen.active_ns += TICK_NS;
            if let Some(ns) = &mut window_ns {
                *ns += TICK_NS;
                seen.costed_ns += TICK_NS;
                seen.modelled_ns += TICK_NS / 5;
            } else {
                seen.untimed_ns += TICK_NS / 125;
            }
            seen.lost_ns = seen.untimed_ns + seen.modelled_ns + seen.switching_ns;
            let should_time = planner.plan(seen, window_ns.unwrap_or(0)) != Plan::Rest;
            if should_time != window_ns.is_some() {
                seen.switches += 1;
                seen.switching_ns += TICK_NS;
                window_ns = should_time.then_some(0);
                if should_time {
                    planner.begin_window(true);
                    opened.push(seen.active_ns / 1_000_000_000);
                } else {
                    planner.begin_gap(true);
                }
            }
        }
        opened
    }

    #[test]
    fn where_gaps_use_up_the_budget_windows_are_rare_once_no_estimate_needs_them() {
        let steady = windows_beside_dear_gaps(Wanted::default(), None);
        assert!(steady[0] < 30 && steady[1] > 55 && steady.len() <= 3, "{steady:?}");

        for (wanted, max_gap_ns) in [
            (Wanted { is_unsettled: true, ..Wanted::default() }, None),
            (Wanted { was_never_timed: true, ..Wanted::default() }, None),
            (Wanted::default(), Some(1_000_000_000)),
        ] {
            let needed = windows_beside_dear_gaps(wanted, max_gap_ns);
            assert!(needed.len() >= 5, "{needed:?}");
        }
    }
}
