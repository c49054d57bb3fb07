//! One example for each rule and each limit.

use crate::support::*;
use kerntally_collector::base::limits;
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::{Process, Profile};

#[test]
fn a_late_kernel_belongs_to_the_range_that_launched_it() {
    let profile = timeline().push("a").launch(1).pop().push("b").ran(1, 100, 150).pop().finish();
    assert_eq!(ranges(&profile, "calls host_ns kernels gpu_ns"), ["a: 1 20 1 50", "b: 1 10 0 0"]);
}

#[test]
fn busy_time_is_a_union_and_span_is_a_hull_on_each_device() {
    let mut t = timeline();
    t.push("a").launch(1).launch(2).launch(3).launch(4).pop();
    t.ran(3, 200, 210).ran(1, 100, 120).stream(1).ran(2, 110, 130).device(1).ran(4, 100, 105);
    let profile = t.finish();
    assert_eq!(ranges(&profile, "gpu_ns busy_ns span_ns"), ["a: 55 45 115"]);
    assert_eq!(kernels(&profile, "device count gpu_ns"), ["a: 0 3 50", "a: 1 1 5"]);
    assert_eq!(profile.processes[0].devices[0].totals.busy_ns, 40);
}

#[test]
fn a_kernel_that_starts_early_is_charged_from_the_end_of_the_one_before() {
    let mut t = timeline();
    t.push("step").push("gemm").launch(1).pop().push("norm").launch(2).launch(3).pop().pop();
    let profile = t.ran(1, 100, 200).ran(2, 105, 210).ran(3, 110, 208).finish();
    let expected = ["step: 3 110 193", "step > gemm: 1 100 0", "step > norm: 2 10 193"];
    assert_eq!(ranges(&profile, "kernels gpu_ns overlap_ns"), expected);

    let stored = profile_file::decode(&profile_file::encode(&profile).unwrap()).unwrap();
    let twice = Profile::from_iter([stored, profile]);
    assert_eq!(kernels(&twice, "gpu_ns overlap_ns")[1], "step > norm: 20 386");
}

#[test]
fn per_call_statistics_include_calls_that_launched_nothing() {
    let mut t = timeline();
    t.push("a").kernel(10).kernel(20).pop().push("a").pop().push("a").kernel(60).pop();
    let columns = "gpu_mean_ns gpu_stddev_ns gpu_min_ns gpu_p50_ns gpu_p99_ns gpu_max_ns";
    assert_eq!(ranges(&t.finish(), columns), ["a: 30.0 30.0 0 30 60 60"]);
}

#[test]
fn a_path_runs_across_domains_and_styles() {
    let profile = timeline().push("a").start(1, "s").push("1:b").kernel(5).finish();
    assert_eq!(
        ranges(&profile, "name domain depth gpu_ns self_gpu_ns"),
        ["a: a - 0 5 0", "a > s: s - 1 5 0", "a > s > d1:b: b d1 2 5 5"]
    );
}

#[test]
fn an_overlap_continues_under_the_ranges_still_open() {
    let mut t = timeline();
    t.push("a").push("1:b").kernel(1).pop().kernel(2).pop_in(1);
    assert_eq!(
        ranges(&t.finish(), "calls host_ns gpu_ns gpu_max_ns"),
        ["a: 1 30 1 1", "a > d1:b: 1 40 1 3", "d1:b: 0 - 2 -"]
    );
}

#[test]
fn another_thread_can_end_a_range_and_outlive_its_starter() {
    let mut t = timeline();
    t.start(1, "request").kernel(1).thread(2).end(1).thread(1).kernel(2);
    t.start(2, "orphan").push("unpopped").act(Action::Exited).thread(2).end(2);
    let profile = t.finish();
    assert_eq!(
        ranges(&profile, "host_ns gpu_ns"),
        ["request: 20 1", "orphan: 30 0", "orphan > unpopped: 10 0", "(no range): - 2"]
    );
    assert_eq!(profile.counts().unbalanced_pops, 0);
}

#[test]
fn concurrent_requests_count_once_and_the_newest_takes_the_kernel() {
    let mut t = timeline();
    t.start(1, "request").start(2, "request").kernel(7).end(2).kernel(100).end(1);
    assert_eq!(ranges(&t.finish(), "calls gpu_ns gpu_min_ns gpu_max_ns"), ["request: 2 107 7 100"]);
}

#[test]
fn a_range_named_like_a_special_row_stays_apart() {
    let profile = timeline().kernel(1).push("(no range)").kernel(2).finish();
    assert_eq!(ranges(&profile, "calls gpu_ns"), ["(no range) (2): 1 2", "(no range): 0 1"]);
}

#[test]
fn a_snapshot_counts_open_ranges_without_disturbing_them() {
    let mut t = timeline();
    t.push("a").kernel(5);
    assert_eq!(ranges(&t.snapshot(), "calls host_ns busy_ns"), ["a: 1 20 5"]);
    assert_eq!(ranges(&t.kernel(6).pop().finish(), "calls host_ns busy_ns"), ["a: 1 30 11"]);
}

#[test]
fn a_call_with_an_untimed_kernel_gives_no_sample() {
    let mut t = timeline();
    t.push("a").launch(1).kernel(1).pop().settle();
    t.push("a").launch(2).ran(2, 9, 3).pop().push("a").kernel(50).pop();
    let profile = t.finish();
    assert_eq!(ranges(&profile, "calls kernels gpu_min_ns"), ["a: 3 2 50"]);
    assert_eq!((profile.counts().launches, profile.counts().untimed), (4, 2));
    assert!(!profile.processes[0].is_complete());
}

#[test]
fn failed_and_captured_launches_are_not_losses() {
    let mut t = timeline();
    t.launch(1).act(Action::LaunchFailed(Correlation(1)));
    t.launch(2).graph(GraphChange::NodeAdded { node: NodeId(1), captured: Some(Correlation(2)) });
    let profile = t.finish();
    assert_eq!((profile.counts().launches, profile.counts().failed_launches), (0, 1));
    assert!(profile.processes[0].is_complete());
}

#[test]
fn a_kernel_without_a_launch_is_shown_as_lost() {
    let profile = timeline().push("a").ran(9, 1, 4).finish();
    assert_eq!(ranges(&profile, "gpu_ns"), ["a: 0", "(lost): 3"]);
    assert_eq!(profile.counts().unplaced, 1);
}

#[test]
fn after_a_gap_only_the_levels_that_changed_are_lost() {
    let mut t = timeline();
    t.push("kept").push("popped");
    t.act(Action::Gap(&[StackAfterGap { domain: DomainId(0), lowest: 1, depth: 2 }]));
    t.kernel(1).pop().push("later").kernel(2).pop().pop();
    let profile = t.finish();
    assert_eq!(
        ranges(&profile, "calls self_gpu_ns gpu_max_ns"),
        ["kept: 1 0 -", "kept > popped: 1 0 -", "kept > later: 1 2 2", "kept > (lost): 1 1 1"]
    );
    assert_eq!(profile.counts().unbalanced_pops, 0);
}

#[test]
fn launches_made_while_the_program_ends_are_left_out() {
    let mut t = timeline();
    t.push("a").launch(1);
    t.event(Event::Ending { at: Nanos(50) }).launch(2).launch(3).ran(1, 1, 3).ran(2, 3, 9).pop();
    let profile = t.finish();
    assert_eq!(ranges(&profile, "host_ns gpu_ns"), ["a: 40 2"]);
    assert!(profile.processes[0].is_complete());
}

#[test]
fn pushes_beyond_the_depth_limit_are_counted_and_undone_by_their_pops() {
    let mut t = timeline();
    (0..1000).for_each(|_| _ = t.push("a"));
    t.kernel(1);
    (0..999).for_each(|_| _ = t.pop());
    let profile = t.kernel(2).pop().pop().finish();
    assert_eq!(profile.rows.len(), limits::DEPTH);
    assert_eq!(ranges(&profile, "gpu_ns self_gpu_ns")[0], "a: 3 2");
    assert_eq!(profile.counts().too_deep, 1000 - limits::DEPTH as u64);
    assert_eq!(profile.counts().unbalanced_pops, 1);
}

#[test]
fn paths_beyond_the_limit_go_to_other_and_keep_their_time() {
    // Five levels of ten siblings each, in which nothing is a flood that could make way.
    let mut t = timeline();
    for n in 0..limits::PATHS {
        let letters =
            format!("{n:05}").into_bytes().into_iter().map(|digit| char::from(digit + 55));
        letters.for_each(|letter| _ = t.push(&letter.to_string()));
        t.kernel(1).pop().pop().pop().pop().pop();
    }
    let profile = t.finish();
    assert_eq!(profile.rows.len(), limits::PATHS + 1);
    // The first nine top-level ranges take 99,999 paths, and the tenth the last one.
    assert_eq!(ranges(&profile, "gpu_ns").last().unwrap(), "p > (other): 10000");
    assert_eq!(profile.gpu_ns(), limits::PATHS as u64);
}

#[test]
fn an_endless_kernel_outlasts_the_graph_launches_that_pile_up_behind_it() {
    let mut t = timeline();
    t.push("endless").launch(0).pop();
    for n in 1..=limits::PENDING_WORK as u32 {
        let start = u64::from(n) * 10;
        t.push("graph").launch_as(n, LaunchKind::Graph(InstanceHandle(1))).pop().ran(
            n,
            start,
            start + 1,
        );
    }
    let profile = t.ran(0, 1, 6).finish();
    let graphs = format!("graph: {}", limits::PENDING_WORK);
    assert_eq!(ranges(&profile, "gpu_ns"), ["endless: 5", &graphs]);
    assert!(profile.counts().finished_early > 0);
    assert!(profile.processes[0].is_complete());
}

#[test]
fn a_graph_launch_that_may_lack_records_at_exit_is_counted() {
    let graph = LaunchKind::Graph(InstanceHandle(1));
    let mut t = timeline();
    t.push("a").launch_as(1, graph).pop().ran(1, 10, 15).settle();
    t.push("a").launch_as(2, graph).pop().ran(2, 20, 21);
    let profile = t.event(Event::Abandoned).finish();
    assert_eq!(ranges(&profile, "gpu_ns gpu_min_ns"), ["a: 6 5"]);
    assert_eq!(profile.counts().untimed_replays, 1);
}

#[test]
fn a_conditional_body_that_comes_after_settling_goes_by_its_id_if_it_has_one() {
    let (graph, handle) = (GraphId(1), InstanceHandle(7));
    let record = |id, start| {
        Event::Operation(Operation {
            correlation: Correlation(id),
            device: 0,
            stream: 0,
            time: Some(Interval { start, end: start + 10 }),
            work: Work::Kernel {
                name: "k",
                config: LaunchConfig::default(),
                details: Default::default(),
            },
            node: Some(NodeId(0).in_graph(graph)),
            source_node: None,
        })
    };
    let with_body_id = |id| {
        let (mut t, source) = (timeline(), GraphId(2));
        let node = NodeId(0).in_graph(source);
        t.graph(GraphChange::Began(source)).graph(GraphChange::Conditional(node));
        t.graph(GraphChange::Instantiated { instance: graph, handle, source }).push("loop");
        for (id, name) in [(1, "first"), (2, "second")] {
            t.push(name).launch_as(id, LaunchKind::Graph(handle)).pop();
            t.event(record(id, 100 * u64::from(id)));
        }
        ranges(&t.pop().settle().event(record(id, 150)).finish(), "self_kernels")
    };
    assert_eq!(with_body_id(1), ["loop: 0", "loop > first: 2", "loop > second: 1"]);
    assert_eq!(with_body_id(0), ["loop: 1", "loop > first: 1", "loop > second: 1"]);
}

#[test]
fn another_tool_is_not_blamed_for_records_that_we_dropped() {
    let blames_a_tool = |dropped_records| {
        let (mut timeline, mut process) = (timeline(), Process::default());
        timeline.launch(1);
        process.counts.dropped_records = dropped_records;
        let profile = timeline.collector.finish(process);
        let [warning] = &profile.processes[0].warnings[..] else { panic!("not one warning") };
        assert!(warning.contains("got no record"));
        warning.contains("another tool")
    };
    assert_eq!([0, 1].map(blames_a_tool), [true, false]);
}
