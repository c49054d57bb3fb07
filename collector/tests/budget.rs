//! Seeded programs under a budget, whose true totals are known.

#[path = "support/simulation.rs"]
mod simulation;
mod support;

use fastrand::Rng;
use kerntally_collector::event::*;
use kerntally_collector::output::ranges;
use simulation::{Outcome, Step, simulate};
use support::{Timeline, records, timeline_with};

const BUDGET: f64 = 0.005;
const SEEDS: u64 = 30;
const MS: u64 = 1_000_000;

fn about(random: &mut Rng, ns: u64) -> u64 {
    random.u64(ns * 9 / 10..=ns * 11 / 10)
}

/// Checks the counts and the slowdown of each run, and how often the intervals held.
fn check<P: FnMut(u64, u64) -> Step>(program: impl Fn(Rng) -> P) {
    let (mut held, mut intervals, mut errors, mut slowdowns) = (0, 0, 0.0, 0.0);
    for seed in 0..SEEDS {
        let Outcome { profile, truth, slowdown } =
            simulate(BUDGET, 30, seed, program(Rng::with_seed(!seed)));
        slowdowns += slowdown;
        for row in records(ranges::table(&profile, profile.ids())) {
            let (launches, gpu_ns) = truth[row["path"].as_str()];
            let cell = |column| row[column].parse::<u64>().ok();
            assert_eq!([cell("calls"), cell("kernels")], [Some(launches); 2]);
            assert!((1..launches / 2).contains(&cell("timed_kernels").unwrap()));
            let interval = cell("gpu_low_ns").zip(cell("gpu_high_ns"));
            held += u32::from(interval.is_some_and(|(low, high)| (low..=high).contains(&gpu_ns)));
            intervals += 1;
            errors += cell("gpu_ns").unwrap() as f64 / gpu_ns as f64 - 1.0;
        }
    }
    let (coverage, bias) = (f64::from(held) / f64::from(intervals), errors / f64::from(intervals));
    let slowdown = slowdowns / SEEDS as f64;
    println!("{held} of {intervals} held ({coverage:.3}), bias {bias:+.4}, slowdown {slowdown:.4}");
    assert!(coverage >= 0.9 && bias.abs() < 0.02 && slowdown <= BUDGET);
}

#[test]
fn steady_programs() {
    check(|mut random| {
        move |number, _| {
            let range = ["a", "b", "c"][number as usize % 3];
            Step { range, host_ns: 100_000, gpu_ns: about(&mut random, 20_000) }
        }
    });
}

/// The periods are around that of the windows, and in each a kernel is slow for a third of the
/// time.
#[test]
fn periodic_programs() {
    check(|mut random| {
        let period = [25, 50, 100, 200, 250, 400, 1000][random.usize(..7)] * MS;
        move |number, now| {
            let (range, shift) = [("a", 0), ("b", period / 2)][number as usize % 2];
            let gpu_ns = if (now + shift) % period < period / 3 { 40_000 } else { 10_000 };
            Step { range, host_ns: 100_000, gpu_ns: about(&mut random, gpu_ns) }
        }
    });
}

/// A burst has faster launches of longer kernels, and now and then the program falls idle.
#[test]
fn bursty_programs() {
    check(|mut random| {
        let (mut is_burst, mut until) = (false, 0);
        move |number, now| {
            let mut idle_ns = 0;
            if now >= until {
                is_burst = !is_burst;
                let mean_ns = if is_burst { 100 * MS } else { 700 * MS };
                idle_ns = if random.u8(..8) == 0 { 300 * MS } else { 0 };
                until = now + idle_ns + (mean_ns as f64 * -(1.0 - random.f64()).ln()) as u64;
            }
            let (host_ns, gpu_ns) = if is_burst { (50_000, 30_000) } else { (150_000, 8000) };
            let range = ["a", "b"][number as usize % 2];
            Step { range, host_ns: host_ns + idle_ns, gpu_ns: about(&mut random, gpu_ns) }
        }
    });
}

/// One kernel grows fourfold and the other shrinks, while launches slow to half their rate.
#[test]
fn drifting_programs() {
    check(|mut random| {
        move |number, now| {
            let drift = now / MS;
            let (range, gpu_ns) =
                [("a", 10_000 + drift), ("b", 40_000 - drift)][number as usize % 2];
            Step { range, host_ns: 60_000 + 2 * drift, gpu_ns: about(&mut random, gpu_ns) }
        }
    });
}

#[test]
fn a_program_is_timed_throughout_once_its_gpu_is_what_it_waits_for() {
    let Outcome { profile, truth, slowdown } = simulate(0.01, 20, 1, |_, now| {
        let (range, gpu_ns) = match now / MS {
            0..5000 => ("launch-bound", 5000),
            5000..10_000 => ("turning", 100_000),
            _ => ("gpu-bound", 100_000),
        };
        Step { range, host_ns: 30_000, gpu_ns }
    });

    let rows = support::ranges(&profile, "estimated");
    assert_eq!([&rows[0], &rows[2]], ["launch-bound: true", "gpu-bound: false"]);
    assert!(support::ranges(&profile, "gpu_ns")[2].ends_with(&truth["gpu-bound"].1.to_string()));
    assert!(slowdown < 0.01);
}

#[test]
fn a_very_fast_loop_gets_an_interval_within_seconds() {
    let Outcome { profile, slowdown, .. } =
        simulate(0.01, 5, 1, |_, _| Step { range: "a", host_ns: 4000, gpu_ns: 1000 });

    assert_ne!(support::ranges(&profile, "gpu_low_ns"), ["a: -"]);
    assert!(slowdown < 0.02, "{slowdown}");
}

fn unsampled(timeline: &mut Timeline, correlation: u32, name: &str) {
    let (function, correlation) = (u64::from(correlation), Correlation(correlation));
    timeline.act(Action::Function { key: function, name: name.as_bytes() });
    let kind = LaunchKind::Kernel;
    timeline.act(Action::Launch(Launch { correlation, kind, context: 1, stream: None, function }));
}

#[test]
fn an_untimed_launch_can_fail_after_other_threads_have_launched() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.act(Action::Timing(Timing::Off { corrupts_graph_launches: false }));
    unsampled(timeline.push("fails once"), 1, "k");
    unsampled(&mut timeline, 2, "k");
    timeline.thread(2).push("busy");
    (3..1003).for_each(|correlation| unsampled(&mut timeline, correlation, "k"));
    let profile = timeline.thread(1).act(Action::LaunchFailed(Correlation(2))).finish();

    assert_eq!(support::ranges(&profile, "kernels"), ["fails once: 1", "busy: 1000"]);
}

#[test]
fn threads_that_launch_at_once_share_the_cost_and_those_that_take_turns_do_not() {
    let cost = |thread_of: fn(u32) -> u32| {
        let mut timeline = timeline_with(&[]);
        for number in 0..80_000 {
            timeline.now += 4000;
            let start = timeline.now + 1000;
            timeline.thread(thread_of(number)).launch(number).ran(number, start, start + 500);
        }
        timeline.finish().processes[0].overhead.as_ref().unwrap().total_ns as f64
    };

    let alone = cost(|_| 1);
    assert!((7.0..8.0).contains(&(alone / cost(|number| number % 8))));
    assert!((1.0..1.1).contains(&(alone / cost(|number| number / 4000 % 2))));
}

#[test]
fn what_was_never_timed_is_unknown_and_only_whole_calls_give_statistics() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.push("step").kernel(100).kernel(100).pop().push("step").kernel(100);
    timeline.act(Action::Timing(Timing::Off { corrupts_graph_launches: false }));
    unsampled(&mut timeline, 1, "k");
    unsampled(timeline.pop().push("rare"), 2, "k");
    let profile = timeline.pop().finish();

    let columns = "calls kernels timed_kernels unknown_kernels gpu_ns gpu_low_ns gpu_min_ns";
    assert_eq!(
        support::ranges(&profile, columns),
        ["step: 2 4 3 0 400 - 200", "rare: 1 1 0 1 - - -"]
    );
    assert_eq!(
        support::kernels(&profile, "count gpu_ns mean_ns"),
        ["step: 4 400 100.0", "rare: 1 - -"]
    );
}
