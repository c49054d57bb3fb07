//! Names that carry counters, and what is chosen to be recorded.

use crate::support::*;
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::details;
use kerntally_collector::profile::Profile;

fn steps(numbers: std::ops::Range<u32>, inner: &[String]) -> Timeline {
    let mut t = timeline();
    for n in numbers {
        t.push(&format!("step {n}"));
        inner.iter().for_each(|name| _ = t.push(name).kernel(3).pop());
        t.pop();
    }
    t
}

fn layers(count: u32) -> Vec<String> {
    (0..count).map(|n| format!("layer.{n}")).collect()
}

#[test]
fn a_thousand_siblings_stay_apart_and_one_more_folds_them_all() {
    assert_eq!(steps(0..1000, &[]).finish().rows.len(), 1000);
    let profile = steps(0..1500, &["a".into()]).finish();
    assert_eq!(
        ranges(&profile, "calls gpu_ns gpu_min_ns"),
        ["step #: 1500 4500 3", "step # > a: 1500 4500 3"]
    );
}

#[test]
fn when_paths_run_short_the_steps_fold_and_their_layers_do_not() {
    let profile = steps(0..400, &layers(300)).finish();
    assert_eq!(profile.rows.len(), 301);
    assert_eq!(
        ranges(&profile, "calls gpu_ns")[..2],
        ["step #: 400 360000", "step # > layer.0: 400 1200"]
    );
    assert_eq!(profile.counts().over_limit, 0);
}

#[test]
fn open_ranges_and_late_kernels_follow_a_fold() {
    let mut t = timeline();
    t.thread(2).push("step 0").push("open").launch(1).thread(1);
    (1..1200).for_each(|n| _ = t.push(&format!("step {n}")).push(&format!("job {n}")).pop().pop());
    t.ran(1, 5, 9).thread(2).kernel(10).pop().pop();
    assert_eq!(
        ranges(&t.finish(), "calls gpu_ns gpu_max_ns"),
        ["step #: 1200 14 14", "step # > open: 1 14 14", "step # > job #: 1199 0 0"]
    );
}

#[test]
fn a_stored_fold_applies_to_both_sides_of_a_merge_in_any_order() {
    let stored = |mut t: Timeline| {
        profile_file::decode(&profile_file::encode(&t.finish()).unwrap()).unwrap()
    };
    let [long, short, other] = [0..1001, 0..3, 2..9].map(|range| stored(steps(range, &layers(2))));
    let first =
        Profile::from_iter([Profile::from_iter([short.clone(), other.clone()]), long.clone()]);
    let second = Profile::from_iter([long, other, short]);
    assert_eq!(
        ranges(&first, "calls"),
        ["step #: 1011", "step # > layer.0: 1011", "step # > layer.1: 1011"]
    );
    assert_eq!(first.rows, second.rows);
}

#[test]
fn rules_rename_and_counters_are_stripped_unless_kept() {
    let run = |flags| {
        let mut t = timeline_with(flags);
        for name in ["get /a", "get /b", "mul, seq = 3, op_id = 4, sizes = [2]"] {
            t.push(name).pop();
        }
        ranges(&t.finish(), "calls")
    };
    assert_eq!(run(&[("fold", "^x=y\n^(get) /=$1 any")]), ["get any: 2", "mul, sizes = [2]: 1"]);
    assert_eq!(run(&[("keep-counters", "on")])[2], "mul, seq = 3, op_id = 4, sizes = [2]: 1");
}

#[test]
fn domains_can_be_chosen_or_left_out() {
    let run = |flag, list| {
        let mut t = timeline_with(&[(flag, list)]);
        t.push("a").push("1:b").start(1, "2:c").kernel(5).end(1).pop_in(1).pop();
        let profile = t.finish();
        assert_eq!(profile.counts().unbalanced_pops, 0);
        ranges(&profile, "self_gpu_ns").pop().unwrap()
    };
    assert_eq!(run("domains", "default,d2"), "a > d2:c: 5");
    assert_eq!(run("exclude-domains", "default, d2"), "d1:b: 5");
}

#[test]
fn ignored_kernels_are_counted_and_are_no_loss() {
    let mut t = timeline_with(&[("ignore-kernel", r"^nccl::AllReduce\(")]);
    t.push("a").launch(1).ran_named(1, "_ZN4nccl9AllReduceEv", 1, 900).kernel(5);
    let profile = t.finish();
    assert_eq!(ranges(&profile, "kernels gpu_ns busy_ns"), ["a: 1 5 5"]);
    assert_eq!(profile.counts().ignored_kernels, 1);
    assert!(profile.processes[0].is_complete());
}

#[test]
fn numbered_marks_fold_too() {
    let mut t = timeline();
    (0..5000).for_each(|n| _ = t.act(Action::Mark(annotation(&format!("1:token {n}")))));
    assert_eq!(
        show(details::MARKS.table(&t.finish()), "mark count"),
        ["(no range): d1:token # 5000"]
    );
}

/// Ten steps of 30 ns each, from 20 ns on, inside one range.
fn train(flags: &[(&str, &str)]) -> Profile {
    let mut t = timeline_with(flags);
    t.push("train");
    (1..=10).for_each(|n| _ = t.push("step").kernel(n).pop());
    t.finish()
}

#[test]
fn skip_leaves_out_the_first_calls_and_clips_the_range_around_them() {
    let profile = train(&[("skip", "step=8")]);
    assert_eq!(
        ranges(&profile, "calls host_ns gpu_ns"),
        ["train: 1 70 19", "train > step: 2 40 19"]
    );
    assert_eq!((profile.counts().skipped_launches, profile.counts().launches), (8, 2));
    assert!(profile.processes[0].is_complete());
}

#[test]
fn delay_and_duration_choose_by_the_time_of_the_launch() {
    let profile = train(&[("delay", "45ns"), ("duration", "60ns")]);
    assert_eq!(ranges(&profile, "calls host_ns gpu_ns"), ["train: 1 60 5", "train > step: 2 40 5"]);
}

#[test]
fn a_window_that_never_opens_says_why() {
    let profile = train(&[("skip", "step=12")]);
    assert_eq!(profile.rows, []);
    assert!(profile.processes[0].warnings[0].contains("\"step\" to end 2 more times"));
}

#[test]
fn a_late_record_is_judged_by_when_it_was_launched() {
    let mut t = timeline_with(&[("capture-range", "cuda-profiler")]);
    t.push("a").launch(1).act(Action::Profiler(true)).ran(1, 1, 2).launch(2);
    t.act(Action::Profiler(false))
        .ran(2, 10, 30)
        .kernel(300)
        .act(Action::Profiler(true))
        .kernel(4000);
    assert_eq!(ranges(&t.finish(), "calls gpu_ns gpu_min_ns"), ["a: 2 4020 20"]);
}

#[test]
fn steps_fold_before_their_kernels_use_up_the_rows() {
    let mut t = timeline();
    for step in 0..600 {
        t.push(&format!("step {step}"));
        for kernel in 0..1000 {
            if kernel % 100 == 0 {
                t.push(&format!("layer.{}", kernel / 100));
            }
            t.launch(1).ran_named(1, &format!("k{kernel}"), 1, 2);
            if kernel % 100 == 99 {
                t.pop();
            }
        }
        t.pop();
    }
    let profile = t.finish();
    assert_eq!((profile.rows.len(), profile.counts().over_limit), (11, 0));
}

#[test]
fn files_fold_whatever_their_folders_and_numbers() {
    let mut t = timeline();
    t.push("load a/cat_1.jpg").pop().push("load notes.txt").pop();
    (0..1500).for_each(|n| _ = t.push(&format!("load {}/{n}.jpg", word(n))).kernel(2).pop());
    assert_eq!(
        ranges(&t.finish(), "calls gpu_ns"),
        ["load #.jpg: 1501 3000", "load notes.txt: 1 0"]
    );
}

#[test]
fn a_merge_gives_the_widest_fold_in_any_order() {
    let flood = |name: fn(u64) -> String| {
        let mut t = timeline();
        (0..1001).for_each(|n| _ = t.push(&name(n)).pop());
        t.finish()
    };
    let narrow = flood(|n| format!("img{n}.jpg"));
    let wide = flood(|n| format!("{}.jpg", word(n)));
    assert_eq!(ranges(&narrow, "calls"), ["img#.jpg: 1001"]);
    for both in [[narrow.clone(), wide.clone()], [wide, narrow]] {
        assert_eq!(ranges(&Profile::from_iter(both), "calls"), ["#.jpg: 2002"]);
    }
}

#[test]
fn a_flood_with_no_pattern_makes_way_and_keeps_its_totals() {
    let mut t = timeline();
    t.push("model");
    layers(3000).chunks(30).for_each(|names| {
        t.push(&names[0]);
        names.iter().for_each(|name| _ = t.push(name).pop());
        t.pop();
    });
    t.pop().push("setup").pop();
    for n in 0..120_000 {
        t.push(&word(n)).push("decode").kernel(1).pop().pop();
        if n % 10_000 == 0 {
            t.push("same length!").pop();
        }
    }
    let profile = t.push("evaluate").kernel(7).pop().finish();
    let rows = ranges(&profile, "calls gpu_ns");
    for row in
        ["setup: 1 0", "same length!: 12 0", "evaluate: 1 7", "model > layer.30 > layer.59: 1 0"]
    {
        assert!(rows.iter().any(|it| it == row), "{row}");
    }
    assert!(rows.iter().any(|row| row.starts_with("(other) > decode: ")));
    assert_eq!(profile.gpu_ns(), 120_007);
    assert!(profile.rows.len() <= 100_000 && profile.counts().over_limit > 0);
}

#[test]
fn a_flood_of_marks_makes_way() {
    let mut t = timeline();
    let names = (0..20_000).map(word).chain(["saved".into()]).chain((0..9000).map(|n| word(!n)));
    names.for_each(|name| _ = t.act(Action::Mark(annotation(&name))));
    let marks = show(details::MARKS.table(&t.finish()), "mark count");
    assert!(marks.iter().any(|mark| mark == "(no range): saved 1"));
    assert!(marks.len() <= 4096);
}

#[test]
fn a_flood_inside_numbered_ranges_makes_way_once_those_have_folded() {
    let mut t = timeline();
    for batch in 0..700 {
        t.push(&format!("batch {batch}"));
        (0..200).for_each(|n| _ = t.push(&word(200 * batch + n)).pop());
        t.pop();
    }
    let rows = ranges(&t.push("evaluate").kernel(7).pop().finish(), "calls gpu_ns");
    assert!(rows.contains(&"evaluate: 1 7".into()));
}

#[test]
fn names_beside_a_flood_of_paths_keep_their_rows() {
    let mut t = timeline();
    for n in 0..2000 {
        t.push("GET /api/health").pop().push(&format!("GET /api/users/{}", word(n))).pop();
        for mark in ["train/save".into(), format!("train/step_{n}"), format!("train/load_{n}")] {
            t.act(Action::Mark(annotation(&mark)));
        }
    }
    let profile = t.finish();
    assert_eq!(ranges(&profile, "calls")[..2], ["GET /api/health: 2000", "GET /api/users/#: 2000"]);
    assert_eq!(
        show(details::MARKS.table(&profile), "mark count"),
        ["train/load_#", "train/save", "train/step_#"].map(|it| format!("(no range): {it} 2000"))
    );
}
