//! A host and a GPU that run a made-up program under a budget, with the real planner and collector.

use super::{Timeline, timeline_with};
use kerntally_collector::base::time::Interval;
use kerntally_collector::budget::{Feedback, Planner};
use kerntally_collector::event::*;
use kerntally_collector::profile::Profile;
use std::collections::BTreeMap;

/// What timing adds to a launch, what a switch takes, and how often the planner hears of the
/// totals.
const TIMING_NS: u64 = 2000;
const SWITCH_NS: u64 = 50_000;
const ROUND_NS: u64 = 100_000_000;
/// How far the host can run ahead of the GPU.
const QUEUE_NS: u64 = 50_000_000;

/// One launch of the kernel `k`, in a range of its own.
pub struct Step {
    pub range: &'static str,
    pub host_ns: u64,
    pub gpu_ns: u64,
}

pub struct Outcome {
    pub profile: Profile,
    /// The launches and the GPU time that each range really had.
    pub truth: BTreeMap<&'static str, (u64, u64)>,
    pub slowdown: f64,
}

#[derive(Default)]
struct Clocks {
    host: u64,
    gpu: u64,
}

impl Clocks {
    fn run(&mut self, host_ns: u64, gpu_ns: u64) -> Interval {
        self.host = (self.host + host_ns).max(self.gpu.saturating_sub(QUEUE_NS));
        let start = self.gpu.max(self.host);
        self.gpu = start + gpu_ns;
        Interval { start, end: self.gpu }
    }
}

fn launch(timeline: &mut Timeline, range: &str, correlation: Correlation) {
    let launch =
        Launch { correlation, kind: LaunchKind::Kernel, context: 1, stream: None, function: 1 };
    timeline.push(range).act(Action::Launch(launch)).pop();
}

/// `program` gives each step from its number, and from the time that the steps so far take with no
/// tool.
pub fn simulate(
    budget: f64,
    seconds: u64,
    seed: u64,
    mut program: impl FnMut(u64, u64) -> Step,
) -> Outcome {
    let mut timeline = timeline_with(&[("budget", &format!("{}%", 100.0 * budget))]);
    timeline.act(Action::Function { key: 1, name: b"k" });
    let (mut planner, mut plan) = (Planner::new(budget, seed), Planner::FIRST_PLAN);
    let (mut clocks, mut bare) = (Clocks::default(), Clocks::default());
    let (mut feedback, mut began, mut switches) = (Feedback::default(), (0, 0), 0);
    let (mut truth, mut round) = (BTreeMap::<_, (u64, u64)>::new(), 0);

    for number in 0.. {
        if bare.host > seconds * 1_000_000_000 {
            break;
        }
        let Step { range, host_ns, gpu_ns } = program(number, bare.host);
        let totals = truth.entry(range).or_default();
        *totals = (totals.0 + 1, totals.1 + gpu_ns);
        bare.run(host_ns, gpu_ns);
        let time = clocks.run(host_ns + u64::from(plan.is_timing) * TIMING_NS, gpu_ns);
        timeline.now = timeline.now.max(clocks.host.saturating_sub(5000));
        launch(&mut timeline, range, Correlation(number as u32));
        if plan.is_timing {
            timeline.ran(number as u32, time.start, time.end);
        }

        if clocks.host / ROUND_NS > round {
            round = clocks.host / ROUND_NS;
            feedback = timeline.settle().feedback();
        }
        let launches = number + 1 - began.0;
        if plan.is_over(launches, feedback.active_ns - began.1) {
            let was_timing = plan.is_timing;
            plan = planner.next(launches, feedback, [switches * SWITCH_NS, switches]);
            began = (number + 1, feedback.active_ns);
            timeline.act(Action::Timing(if plan.is_timing {
                Timing::On { weight: plan.weight }
            } else {
                Timing::Off { corrupts_graph_launches: false }
            }));
            if plan.is_timing != was_timing {
                timeline.act(Action::Timing(Timing::Waited(SWITCH_NS)));
                (switches, clocks.host) = (switches + 1, clocks.host + SWITCH_NS);
            }
        }
    }
    let slowdown = clocks.gpu as f64 / bare.gpu as f64 - 1.0;
    Outcome { profile: timeline.finish(), truth, slowdown }
}
