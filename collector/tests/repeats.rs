//! A gap's repeats give what recording each of their launches would.

use crate::support::{Timeline, ranges, seeded, timeline_with};
use kerntally_collector::environment::python::TORCH_DOMAIN;
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use proptest::prelude::*;

const TORCH: u16 = 3;

/// Each module that a pass calls, and how many kernels that launches.
type Pass<'a> = &'a [(&'a str, u64)];
const PASSES: [Pass; 3] = [&[("a", 2), ("b", 1)], &[("a", 2), ("c", 0), ("a", 3)], &[("b", 4)]];

fn in_gap() -> Timeline {
    let mut timeline = timeline_with(&[("budget", "1%")]);
    timeline.event(Event::Domain { id: DomainId(TORCH), name: TORCH_DOMAIN });
    timeline.act(Action::Function { key: 1, name: b"k" });
    timeline.act(Action::Timing(Timing::Off { is_detached: true }));
    timeline
}

/// A repeat takes twice as long.
fn run(timeline: &mut Timeline, pass: Pass, checksum: Option<u64>, is_repeat: bool) {
    let launch = Launch {
        correlation: Correlation(0),
        kind: LaunchKind::Kernel,
        context: 1,
        stream: Some(0),
        function: 1,
        shape: Shape(1),
    };
    timeline.push("3:Model");
    timeline.act(Action::Timing(Timing::Unit(Unit::Begin { is_repeat, is_pass: true })));
    let began = timeline.now;
    for &(name, launches) in pass.iter().filter(|_| !is_repeat) {
        timeline.push(&format!("3:{name}"));
        for _ in 0..launches {
            timeline.act(Action::DetachedLaunch(launch));
        }
        timeline.pop_in(TORCH);
    }
    timeline.now = began + 1000 * (1 + u64::from(is_repeat)) - 20;
    let launches = pass.iter().map(|module| module.1).sum();
    timeline.pop_in(TORCH).act(Action::Timing(Timing::Unit(Unit::End {
        launches,
        transfers: 0,
        checksum,
    })));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn calls_and_kernels_are_those_of_a_recording_wherever_the_scripts_come(
        steps in prop::collection::vec((0..3usize, any::<bool>(), any::<bool>()), 1..40)
    ) {
        let counts = |has_repeats: bool| {
            let mut timeline = in_gap();
            let recorded = (0..3).map(|kind| (kind, false, false));
            for (kind, is_repeat, settles) in steps.iter().copied().chain(recorded) {
                run(&mut timeline, PASSES[kind], Some(kind as u64), is_repeat && has_repeats);
                if settles {
                    timeline.settle();
                }
            }
            let mut rows = ranges(&timeline.finish(), "calls kernels self_kernels");
            rows.sort();
            rows
        };
        prop_assert_eq!(counts(true), counts(false));
    }
}

#[test]
fn modules_share_a_repeats_own_time_and_a_file_keeps_what_is_estimated() {
    let mut timeline = in_gap();
    for is_repeat in [false, true] {
        run(&mut timeline, PASSES[0], Some(1), is_repeat);
    }
    let stored = profile_file::decode(&profile_file::encode(&timeline.finish()).unwrap()).unwrap();

    let expected = ["Model: 3000 0", "Model > a: 90 60", "Model > b: 60 40"];
    assert_eq!(ranges(&stored, "host_ns estimated_host_ns"), expected);
}

#[test]
fn a_repeated_pass_is_charged_for_the_python_around_it() {
    let annotation_ns = |repeats| {
        let mut timeline = in_gap();
        for number in 0..=repeats {
            run(&mut timeline, PASSES[0], Some(1), number > 0);
        }
        timeline.finish().processes[0].overhead.as_ref().unwrap().annotation_ns
    };
    // That of the pass's own range is under a microsecond.
    assert_eq!((annotation_ns(10) - annotation_ns(0)) / 10 / 1000, 16);
}

#[test]
fn a_repeat_that_is_cut_short_is_unknown_where_units_differ() {
    let cut_after = |kinds: [usize; 4]| {
        let mut timeline = in_gap();
        for kind in kinds {
            run(&mut timeline, PASSES[kind], Some(kind as u64), false);
        }
        run(&mut timeline, &[("a", 1)], None, true);
        ranges(&timeline.finish(), "self_kernels").remove(0)
    };
    assert_eq!([cut_after([0; 4]), cut_after([2, 0, 2, 0])], ["Model: 0", "Model: 1"]);
}

#[test]
fn a_surprise_asks_for_a_longer_streak_and_a_shared_checksum_ends_the_repeats() {
    let mut timeline = in_gap();
    let streak = |timeline: &mut Timeline| {
        (1..200).find(|_| {
            run(timeline, PASSES[0], Some(0), false);
            timeline.feedback().may_repeat
        })
    };
    assert_eq!(streak(&mut timeline), Some(17));
    run(&mut timeline, PASSES[1], Some(1), true);
    assert_eq!(streak(&mut timeline), Some(64));

    run(&mut timeline, PASSES[0], Some(0), true);
    run(&mut timeline, &[("b", 2), ("a", 1)], Some(0), false);
    assert!((0..1000).all(|_| {
        run(&mut timeline, PASSES[2], Some(2), false);
        !timeline.feedback().may_repeat
    }));
    let warnings = timeline.finish().processes.remove(0).warnings;
    assert!(warnings.iter().any(|it| it.contains("counted under the wrong ones")), "{warnings:?}");
}
