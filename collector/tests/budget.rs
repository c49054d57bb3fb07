//! Seeded programs under a budget, whose true totals are known.

use crate::support::simulation::{Outcome, Step, simulate};
use crate::support::{self, Timeline, records, timeline_with};
use fastrand::Rng;
use kerntally_collector::event::*;
use kerntally_collector::output::ranges;

const BUDGET: f64 = 0.01;
const SEEDS: u64 = 20;
const MS: u64 = 1_000_000;

fn about(random: &mut Rng, ns: u64) -> u64 {
    random.u64(ns * 9 / 10..=ns * 11 / 10)
}

/// A range's launches all have one shape. Timing them costs five times what the cost model says, so
/// only measuring can keep the budget.
fn step(range: &'static str, host_ns: u64, gpu_ns: u64) -> Step {
    Step { range, shape: range.as_bytes()[0].into(), host_ns, gpu_ns, timing_ns: 20_000 }
}

/// Checks the counts and the slowdown of runs of a minute, and how often the intervals held.
/// Returns the largest error of any estimate.
fn check<P: FnMut(u64, u64) -> Step>(program: impl Fn(Rng) -> P) -> f64 {
    let (mut held, mut errors, mut slowdowns, mut misstated) = (0, Vec::new(), 0.0, 0);
    for seed in 0..SEEDS {
        let Outcome { profile, truth, slowdown, .. } =
            simulate(BUDGET, 60, seed, program(Rng::with_seed(!seed)));
        slowdowns += slowdown;
        let stated = profile.processes[0].slowdown(|overhead| overhead.total_ns).unwrap();
        misstated += u64::from((stated - slowdown).abs() > 0.005);
        for row in records(ranges::table(&profile, profile.ids())) {
            let (launches, gpu_ns) = truth[row["path"].as_str()];
            let cell = |column| row[column].parse::<u64>().ok();
            assert_eq!([cell("calls"), cell("kernels")], [Some(launches); 2]);
            assert!((1..launches / 2).contains(&cell("timed_kernels").unwrap()));
            let interval = cell("gpu_low_ns").zip(cell("gpu_high_ns"));
            held += u32::from(interval.is_some_and(|(low, high)| (low..=high).contains(&gpu_ns)));
            errors.push(cell("gpu_ns").unwrap() as f64 / gpu_ns as f64 - 1.0);
        }
    }
    let estimates = errors.len() as f64;
    let (coverage, bias) = (f64::from(held) / estimates, errors.iter().sum::<f64>() / estimates);
    let worst = errors.into_iter().map(f64::abs).fold(0.0, f64::max);
    let slowdown = slowdowns / SEEDS as f64;
    println!("held {coverage:.3}, bias {bias:+.4}, worst {worst:.4}, slowdown {slowdown:.4}");
    println!("{misstated} runs misstated it by over half a point");
    assert!(coverage >= 0.9 && bias.abs() < 0.02 && slowdown <= BUDGET);
    assert!(misstated <= SEEDS / 20, "{misstated}");
    worst
}

#[test]
fn steady_programs() {
    let worst = check(|mut random| {
        move |number, _| {
            step(["a", "b", "c"][number as usize % 3], 200_000, about(&mut random, 20_000))
        }
    });
    assert!(worst < 0.01);
}

/// The periods are around the length of a window, and in each a kernel is slow for a third of the
/// time.
#[test]
fn periodic_programs() {
    check(|mut random| {
        let period = [25, 50, 100, 200, 250, 400, 1000][random.usize(..7)] * MS;
        move |number, now| {
            let (range, shift) = [("a", 0), ("b", period / 2)][number as usize % 2];
            let gpu_ns = if (now + shift) % period < period / 3 { 40_000 } else { 10_000 };
            step(range, 200_000, about(&mut random, gpu_ns))
        }
    });
}

/// A burst has faster launches of longer kernels, and now and then the program falls idle. Such a
/// pace is too uneven to measure against, so this has the cost that the model knows.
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
            let (range, gpu_ns) = (["a", "b"][number as usize % 2], about(&mut random, gpu_ns));
            Step { timing_ns: 4000, ..step(range, host_ns + idle_ns, gpu_ns) }
        }
    });
}

/// One kernel grows fourfold and the other shrinks, while launches slow to half their rate.
#[test]
fn drifting_programs() {
    check(|mut random| {
        move |number, now| {
            let drift = now / MS / 2;
            let (range, gpu_ns) =
                [("a", 10_000 + drift), ("b", 40_000 - drift)][number as usize % 2];
            step(range, 120_000 + 4 * drift, about(&mut random, gpu_ns))
        }
    });
}

/// One call in a hundred is a prefill, which has three sizes.
#[test]
fn a_rare_and_uneven_range_draws_windows_to_itself() {
    let worst = check(|mut random| {
        move |number, _| match (number % 3000, 1 + number as u32 / 3000 % 3) {
            (2970.., size) => {
                let gpu_ns = about(&mut random, 50_000 << size);
                Step { shape: size, ..step("prefill", 500_000, gpu_ns) }
            }
            _ => step("decode", 200_000, about(&mut random, 20_000)),
        }
    });
    assert!(worst < 0.03);
}

#[test]
fn a_program_is_timed_throughout_once_its_gpu_is_what_it_waits_for() {
    let Outcome { profile, truth, slowdown, .. } = simulate(0.01, 50, 1, |_, now| match now / MS {
        0..5000 => step("launch-bound", 100_000, 5000),
        5000..35_000 => step("turning", 100_000, 300_000),
        _ => step("gpu-bound", 100_000, 300_000),
    });

    let rows = support::ranges(&profile, "estimated");
    assert_eq!([&rows[0], &rows[2]], ["launch-bound: true", "gpu-bound: false"]);
    assert!(support::ranges(&profile, "gpu_ns")[2].ends_with(&truth["gpu-bound"].1.to_string()));
    assert!(slowdown < 0.01);
}

/// CUPTI leaks 0.6 MB for each.
#[test]
fn a_day_has_no_more_than_sixteen_windows() {
    let outcome = simulate(0.0002, 24 * 3600, 1, |_, _| step("a", 20 * MS, 1000));
    assert!((8..=16).contains(&outcome.windows), "{}", outcome.windows);
}

#[test]
fn the_slowdown_is_of_the_time_in_which_the_gpu_was_used() {
    let slowdown_after = |start_up_ns| {
        let mut timeline = timeline_with(&[]);
        timeline.now += start_up_ns;
        for number in 0..20_000 {
            timeline.now += 10_000;
            let start = timeline.now + 1000;
            timeline.launch(number).ran(number, start, start + 500);
        }
        timeline.finish().processes[0].slowdown(|overhead| overhead.total_ns).unwrap()
    };

    assert!(slowdown_after(0) > 0.2);
    assert!((slowdown_after(60_000 * MS) / slowdown_after(0) - 1.0).abs() < 0.01);
}

fn unsampled(timeline: &mut Timeline, correlation: u32, name: &str) {
    let (function, correlation) = (u64::from(correlation), Correlation(correlation));
    timeline.act(Action::Function { key: function, name: name.as_bytes() });
    let kind = LaunchKind::Kernel;
    timeline.act(Action::Launch(Launch {
        correlation,
        kind,
        context: 1,
        stream: None,
        function,
        shape: Shape::NONE,
    }));
}

#[test]
fn an_untimed_launch_can_fail_after_other_threads_have_launched() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.act(Action::Timing(Timing::Off { is_detached: false }));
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
    timeline.act(Action::Timing(Timing::Off { is_detached: false }));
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

fn shaped(correlation: u32, shape: u32) -> Launch {
    Launch {
        correlation: Correlation(correlation),
        kind: LaunchKind::Kernel,
        context: 1,
        stream: None,
        function: 1,
        shape: Shape(shape),
    }
}

#[test]
fn a_shape_that_was_timed_only_in_another_path_has_that_time_and_no_interval() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.act(Action::Function { key: 1, name: b"k" }).push("warm-up");
    timeline.act(Action::Launch(shaped(1, 7))).ran(1, 1000, 1100);
    timeline.act(Action::Launch(shaped(2, 8))).ran(2, 2000, 2900).pop();
    timeline.act(Action::Timing(Timing::Off { is_detached: true }));
    timeline.push("known").act(Action::DetachedLaunch(shaped(0, 8))).pop();
    timeline.now += 1_000_000;
    let profile = timeline.push("new").act(Action::DetachedLaunch(shaped(0, 9))).pop().finish();

    assert_eq!(
        support::ranges(&profile, "unknown_kernels gpu_ns gpu_low_ns")[1..],
        ["known: 0 900 -", "new: 1 - -"]
    );
    assert!(profile.processes[0].devices[0].totals.active.unwrap().end > 1_000_000);
}

#[test]
fn a_window_for_an_untimed_range_awaits_a_shape_that_no_timed_range_has() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.act(Action::Function { key: 1, name: b"k" }).push("common");
    timeline.act(Action::Launch(shaped(1, 7))).ran(1, 1000, 1100).pop().settle();
    timeline.act(Action::Timing(Timing::Off { is_detached: true }));
    for (range, shape) in [("common", 7), ("rare", 7), ("rare", 8)].repeat(10) {
        timeline.push(range).act(Action::DetachedLaunch(shaped(0, shape))).pop();
    }

    let wanted = timeline.settle().feedback().wanted;
    assert!(wanted.was_never_timed);
    assert_eq!(wanted.shapes[..2], [Shape(8), Shape::NONE]);
}

#[test]
fn the_part_after_a_reset_is_estimated_from_the_windows_before_it() {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.push("step").kernel(100).pop().settle();
    timeline.act(Action::Timing(Timing::Off { is_detached: true }));
    timeline.part();
    unsampled(timeline.push("step"), 1, "k");

    assert_eq!(support::ranges(&timeline.pop().settle().part(), "kernels gpu_ns"), ["step: 1 100"]);
    assert_eq!(support::ranges(&timeline.finish(), "kernels gpu_ns"), ["step: 2 200"]);
}
