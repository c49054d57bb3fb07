//! Threads that launch on another thread's behalf.

use crate::support::*;
use kerntally_collector::event::*;

const COLUMNS: &str = "self_gpu_ns inferred_kernels";

#[test]
fn an_autograd_thread_takes_its_owners_path_and_is_part_of_its_call() {
    let mut t = timeline();
    t.push("step").kernel(1).push("backward").helper(9).kernel(20).kernel(30).thread(1).pop().pop();
    assert_eq!(
        ranges(&t.finish(), "self_gpu_ns inferred_kernels gpu_max_ns"),
        ["step: 1 2 51", "step > backward: 50 2 50"]
    );
}

#[test]
fn inherit_none_keeps_to_the_launching_thread() {
    let mut t = timeline_with(&[("inherit", "none")]);
    t.start(1, "backward").kernel(1).helper(9).kernel(20);
    assert_eq!(ranges(&t.finish(), COLUMNS), ["backward: 1 0", "(no range): 20 0"]);
}

#[test]
fn an_unrelated_thread_borrows_push_pop_ranges_only_under_inherit_all() {
    let run = |inherit| {
        let mut t = timeline_with(&[("inherit", inherit)]);
        ranges(
            &t.push("a").kernel(1).thread(2).kernel(20).push("own").kernel(300).finish(),
            COLUMNS,
        )
    };
    assert_eq!(run("auto"), ["a: 1 0", "own: 300 0", "(no range): 20 0"]);
    assert_eq!(run("all"), ["a: 21 1", "own: 300 0"]);
}

#[test]
fn a_worker_takes_the_start_end_ranges_if_one_thread_owns_them_all() {
    let mut t = timeline();
    t.push("private").start(1, "request").thread(2).kernel(1);
    t.thread(3).start(2, "rival").thread(2).kernel(20);
    assert_eq!(
        ranges(&t.finish(), "self_gpu_ns gpu_max_ns"),
        [
            "private: 0 0",
            "private > request: 0 1",
            "rival: 0 0",
            "request: 1 -",
            "(no range): 20 -"
        ]
    );
}

#[test]
fn two_trainers_are_told_apart_by_their_streams() {
    let mut t = timeline();
    t.stream(1).push("first").kernel(1).thread(2).stream(2).push("second").kernel(2).helper(9);
    t.stream(1).kernel(10).stream(2).kernel(200).stream(1).kernel(10);
    assert_eq!(ranges(&t.finish(), COLUMNS), ["first: 21 2", "second: 202 1"]);
}

#[test]
fn a_stream_that_only_the_helper_uses_falls_back_to_the_device() {
    let profile = timeline().push("backward").kernel(1).helper(9).stream(5).kernel(20).finish();
    assert_eq!(ranges(&profile, COLUMNS), ["backward: 21 1"]);
}

#[test]
fn a_prefetch_thread_cannot_steal_a_pass_even_on_the_same_stream() {
    let mut t = timeline();
    t.push("backward").kernel(1);
    t.thread(2).push("prefetch").launch_as(5, LaunchKind::Transfer);
    t.helper(9).kernel(10).thread(2).kernel(500).thread(9).kernel(10);
    assert_eq!(ranges(&t.finish(), COLUMNS), ["backward: 21 2", "prefetch: 500 0"]);
}

#[test]
fn a_prefetch_thread_does_not_get_the_pass_of_a_trainer_without_ranges() {
    let mut t = timeline();
    t.kernel(1).thread(2).stream(2).push("prefetch").kernel(500).helper(9).stream(0).kernel(10);
    assert_eq!(ranges(&t.finish(), COLUMNS), ["prefetch: 500 0", "(no range): 11 0"]);
}

#[test]
fn a_hold_ends_with_the_owners_range() {
    let mut t = timeline();
    t.push("outer").push("first").kernel(1).helper(9).kernel(10).thread(1).pop();
    t.thread(2).push("second").kernel(2).thread(9).kernel(200);
    assert_eq!(
        ranges(&t.finish(), "self_gpu_ns"),
        ["outer: 0", "outer > first: 11", "second: 202"]
    );
}

#[test]
fn a_helpers_ranges_follow_their_first_launch_or_else_the_last_owner() {
    let mut t = timeline();
    t.stream(1).push("first").kernel(1).thread(2).stream(2).push("second").kernel(2).helper(9);
    t.push("MulBackward0, seq = 7, op_id = 12").stream(1).kernel(10).pop().push("View").pop();
    assert_eq!(
        ranges(&t.finish(), "calls self_gpu_ns"),
        ["first: 1 1", "first > MulBackward0: 1 10", "first > View: 1 0", "second: 1 2"]
    );
}
