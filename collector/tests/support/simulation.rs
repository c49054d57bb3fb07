//! A host and a GPU that run a made-up program under a budget, with the real planner and collector.

use super::{Timeline, timeline_with};
use kerntally_collector::base::time::Interval;
use kerntally_collector::budget::{Feedback, Plan, Planner};
use kerntally_collector::event::*;
use kerntally_collector::profile::Profile;
use std::collections::BTreeMap;

/// What a switch takes once the GPU is idle, and how often the planner hears of the totals.
const SWITCH_NS: u64 = 7_000_000;
const ROUND_NS: u64 = 100_000_000;
/// How far the host can run ahead of the GPU.
const QUEUE_NS: u64 = 50_000_000;

/// One launch of the kernel `k`, in a range of its own.
pub struct Step {
    pub range: &'static str,
    pub shape: u32,
    pub host_ns: u64,
    pub gpu_ns: u64,
    /// What timing adds to `host_ns`.
    pub timing_ns: u64,
}

pub struct Outcome {
    pub profile: Profile,
    /// The launches and the GPU time that each range really had.
    pub truth: BTreeMap<&'static str, (u64, u64)>,
    pub slowdown: f64,
    pub windows: u32,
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

fn launch(timeline: &mut Timeline, step: &Step, correlation: Option<Correlation>) {
    let launch = Launch {
        correlation: correlation.unwrap_or(Correlation(0)),
        kind: LaunchKind::Kernel,
        context: 1,
        stream: None,
        function: 1,
        shape: Shape(step.shape),
    };
    let action = if correlation.is_some() { Action::Launch } else { Action::DetachedLaunch };
    timeline.push(step.range).act(action(launch)).pop();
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
    let (mut planner, mut feedback) = (Planner::new(budget, None, seed), Feedback::default());
    let (mut clocks, mut bare) = (Clocks::default(), Clocks::default());
    let (mut truth, mut round) = (BTreeMap::<_, (u64, u64)>::new(), 0);
    // How long the current window has lasted, if one is open.
    let (mut window_ns, mut windows) = (Some(0), 0);

    for number in 1.. {
        if bare.host > seconds * 1_000_000_000 {
            break;
        }
        let step = program(number, bare.host);
        let should_time = match planner.plan(feedback, window_ns.unwrap_or(0)) {
            Plan::Await(wanted) => wanted.shapes.contains(&Shape(step.shape)),
            plan => plan == Plan::Time,
        };
        if should_time != window_ns.is_some() {
            let waited_ns = clocks.gpu.saturating_sub(clocks.host) + SWITCH_NS;
            let timing = if should_time { Timing::On } else { Timing::Off { is_detached: true } };
            timeline.act(Action::Timing(timing)).act(Action::Timing(Timing::Waited(waited_ns)));
            if should_time {
                planner.begin_window(true)
            } else {
                planner.begin_gap(true)
            }
            clocks.host += waited_ns;
            (window_ns, windows) = (should_time.then_some(0), windows + u32::from(should_time));
        }

        let totals = truth.entry(step.range).or_default();
        *totals = (totals.0 + 1, totals.1 + step.gpu_ns);
        bare.run(step.host_ns, step.gpu_ns);
        let began = clocks.host;
        let time = clocks.run(step.host_ns + u64::from(should_time) * step.timing_ns, step.gpu_ns);
        window_ns = window_ns.map(|ns| ns + (clocks.host - began).min(40_000_000));
        timeline.now = timeline.now.max(clocks.host.saturating_sub(5000));
        launch(&mut timeline, &step, should_time.then_some(Correlation(number as u32)));
        if should_time {
            timeline.ran(number as u32, time.start, time.end);
        }
        if clocks.host / ROUND_NS > round {
            round = clocks.host / ROUND_NS;
            feedback = timeline.settle().feedback();
        }
    }
    let slowdown = clocks.gpu as f64 / bare.gpu as f64 - 1.0;
    Outcome { profile: timeline.finish(), truth, slowdown, windows }
}
