//! Decides when kernels are timed.
//!
//! Windows and gaps are counted in launches, not in time. Timing slows a program, and slows some
//! parts more than others, so windows of a set time would see too few launches of those parts.
//! Each gap has a random length, so that no period of the program can stay in step with them.

use super::cost::{RESIDUE_NS, coldness};

const WINDOW_NS: f64 = 25e6;
const MAX_WINDOW_NS: f64 = 3.2e9;
/// Where windows are dear they shrink so that one comes this often, since an interval rests on
/// their number. They stay long enough to cost more than their switches.
const CYCLE_NS: f64 = 500e6;
const MIN_COST_NS: f64 = 500e3;
const MIN_IN_WINDOW: f64 = 8.0;
/// How often a program that can afford timing throughout is looked at again.
const REVIEW_NS: f64 = 200e6;
/// Feedback is about this far behind the program.
const LAG_NS: u64 = 200_000_000;
/// How much of the past each decision keeps.
const MEMORY: f64 = 0.6;
/// The share of the budget that is aimed at, since costs are estimates.
const AIM: f64 = 0.8;

/// Running totals from the collector, which are a little behind the program.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feedback {
    pub launches: u64,
    /// The time that those took, without the program's long pauses.
    pub active_ns: u64,
    /// Timed launches whose operations have come, what they cost on the host, and of that and of
    /// their cost on the GPU, what slowed the program.
    pub costed_launches: u64,
    pub host_ns: u64,
    pub exposed_ns: u64,
    pub gpu_ns: u64,
    /// Graph launches that were timed, and how many of those a switch made useless.
    pub graph_launches: u64,
    pub discarded_graph_launches: u64,
}

/// What to do until the next decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimingPlan {
    pub is_timing: bool,
    /// For a window, how many unsampled launches each of its own stands for.
    pub weight: f32,
    /// The next decision is after this many launches, or this much active time if they slow down.
    pub launches: u64,
    pub most_active_ns: u64,
}

impl TimingPlan {
    /// Given the launches and the active time since it came into force.
    pub fn is_over(&self, launches: u64, active_ns: u64) -> bool {
        launches >= self.launches || (launches > 0 && active_ns > self.most_active_ns + LAG_NS)
    }
}

/// A quotient of two running totals, in which the recent past counts most.
#[derive(Default)]
struct MovingRatio {
    seen: [u64; 2],
    sums: [f64; 2],
}

impl MovingRatio {
    fn follow(&mut self, totals: [u64; 2]) -> Option<f64> {
        if totals[1] > self.seen[1] {
            let added = |index: usize| totals[index].saturating_sub(self.seen[index]) as f64;
            self.sums = [0, 1].map(|index| MEMORY * self.sums[index] + added(index));
            self.seen = totals;
        }
        (self.sums[1] > 0.0).then(|| self.sums[0] / self.sums[1])
    }
}

/// Chooses the lengths of windows and gaps that keep timing within the budget.
pub struct Planner {
    budget: f64,
    random: fastrand::Rng,
    window_ns: f64,
    /// How many launches the window after this gap will have.
    window: f64,
    period: MovingRatio,
    cost: MovingRatio,
    exposure: MovingRatio,
    switch_cost: MovingRatio,
    /// The counts of graph launches when the window's length was last judged.
    judged: Feedback,
    is_timing: bool,
}

impl Planner {
    pub const FIRST_PLAN: TimingPlan = TimingPlan {
        is_timing: true,
        weight: 0.0,
        launches: 2000,
        most_active_ns: REVIEW_NS as u64,
    };

    pub fn new(budget: f64, seed: u64) -> Self {
        Self {
            budget,
            random: fastrand::Rng::with_seed(seed),
            window_ns: WINDOW_NS,
            window: MIN_IN_WINDOW,
            period: MovingRatio::default(),
            cost: MovingRatio::default(),
            exposure: MovingRatio::default(),
            switch_cost: MovingRatio::default(),
            judged: Feedback::default(),
            is_timing: true,
        }
    }

    /// `launches` is how many the last plan lasted. `switches` is how long launchers have waited
    /// for switches, and how many those were.
    pub fn next(&mut self, launches: u64, seen: Feedback, switches: [u64; 2]) -> TimingPlan {
        let period = self.period.follow([seen.active_ns, seen.launches]).unwrap_or(0.0).max(1.0);
        let plan = |is_timing, weight, launches: f64, slack: f64| TimingPlan {
            is_timing,
            weight,
            launches: launches.ceil() as u64,
            most_active_ns: (slack * launches * period) as u64,
        };
        if !std::mem::replace(&mut self.is_timing, true) {
            return plan(true, (launches as f64 / self.window) as f32, self.window, 4.0);
        }

        let needs_long_windows = self.judge_window(seen);
        let Some(cost) = self.cost.follow([seen.exposed_ns + seen.gpu_ns, seen.costed_launches])
        else {
            return Self::FIRST_PLAN;
        };
        let exposure = self.exposure.follow([seen.exposed_ns, seen.host_ns]).unwrap_or(1.0);
        if cost <= self.budget * period {
            return plan(true, 0.0, (REVIEW_NS / period).max(MIN_IN_WINDOW), 2.0);
        }
        // Gaps cost something too. Where that alone is too much, starving the windows gains little.
        let allowed = AIM * self.budget * period;
        let residue = exposure * coldness(period) * RESIDUE_NS as f64;
        let allowed = (allowed - residue).max(allowed / 2.0);
        let switching = 2.0 * self.switch_cost.follow(switches).unwrap_or(0.0);
        let mut window = self.window_ns / period;
        if !needs_long_windows {
            let affordable_ns = CYCLE_NS / period * allowed - switching;
            window = window.min(affordable_ns.max(switching).max(MIN_COST_NS) / cost);
        }
        self.window = window.max(MIN_IN_WINDOW).ceil();
        let gap = (self.window * cost + switching) / allowed - self.window;
        self.is_timing = false;
        TimingPlan {
            launches: (gap * (0.25 + 1.5 * self.random.f64())).ceil() as u64,
            ..plan(false, 0.0, gap, 2.0)
        }
    }

    /// Each graph's last launch in a window is lost, so a window must hold several of each.
    /// Returns whether any has been lost since this was last called.
    fn judge_window(&mut self, seen: Feedback) -> bool {
        let graph_launches = seen.graph_launches - self.judged.graph_launches;
        let discarded = seen.discarded_graph_launches - self.judged.discarded_graph_launches;
        if let Some(each) = graph_launches.checked_div(discarded) {
            let factor = match each {
                0..3 => 2.0,
                3..12 => 1.0,
                _ => 0.5,
            };
            self.window_ns = (self.window_ns * factor).clamp(WINDOW_NS, MAX_WINDOW_NS);
            self.judged = seen;
        }
        discarded > 0
    }
}
