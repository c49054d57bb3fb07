//! What Python's frameworks and annotations add: XLA's scopes, lines, and followed ranges.

use crate::support::*;
use kerntally_collector::base::limits;
use kerntally_collector::event::source::{Code, LineKey, Source};
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::lines;
use kerntally_collector::profile::Profile;

fn with_domain(flags: &[(&str, &str)], name: &str) -> Timeline {
    let mut t = timeline_with(flags);
    t.event(Event::Domain { id: DomainId(3), name });
    t
}

fn operation(t: &mut Timeline, name: &str) {
    t.push(&format!("3:Thunk:#name={name},hlo_op=fusion.1#")).kernel(1).pop_in(3);
}

#[test]
fn xlas_ranges_become_a_tree_of_scopes() {
    let mut t = with_domain(&[], "TSL");
    t.push("3:XlaCompile:#module=jit_step#").push("3:XlaPass:#name=dce#").kernel(5);
    t.thread(2).push("3:XlaModule:#hlo_module=gemm_fusion_dot.3#").kernel(2).pop_in(3);
    t.thread(1).pop_in(3).pop_in(3);
    for _ in 0..2 {
        t.push("3:XlaModule:#prefix=jit(step),hlo_module=jit_step,program_id=7#");
        t.push("3:Thunk:#hlo_op=command_buffer_1#");
        for name in ["jvp(a)/mul", "jvp(a)/add", "transpose(jvp(a))/mul"] {
            operation(&mut t, name);
        }
        t.kernel(10).pop_in(3).push("3:Thunk:#name=while,hlo_op=while.1#");
        operation(&mut t, "while/body");
        t.pop_in(3).pop_in(3);
    }
    let profile = t.push("3:mine").kernel(1).pop_in(3).pop_in(3).finish();
    assert_eq!(
        ranges(&profile, "calls self_gpu_ns"),
        [
            "compile: 2 7",
            "step: 2 20",
            "step > forward: 2 0",
            "step > forward > a: 2 0",
            "step > forward > a > mul: 2 2",
            "step > forward > a > add: 2 2",
            "step > backward: 2 0",
            "step > backward > a: 2 0",
            "step > backward > a > mul: 2 2",
            "step > while: 2 0",
            "step > while > body: 2 2",
            "TSL:mine: 1 1"
        ]
    );
    assert_eq!(profile.counts().unbalanced_pops, 1);
}

#[test]
fn xlas_names_can_be_kept_and_a_gap_leaves_no_scope_open() {
    let mut t = with_domain(&[("keep-counters", "1")], "TSL");
    operation(&mut t, "a/b");
    assert_eq!(ranges(&t.finish(), "calls"), ["TSL:Thunk:#name=a/b,hlo_op=fusion.1#: 1"]);

    let mut t = with_domain(&[], "TSL");
    t.push("3:XlaModule:#hlo_module=f#").push("3:Thunk:#name=a/b,hlo_op=b#");
    t.act(Action::Gap(&[StackAfterGap { domain: DomainId(3), lowest: 1, depth: 2 }]));
    let profile = t.pop_in(3).kernel(1).pop_in(3).kernel(2).finish();
    assert_eq!(
        ranges(&profile, "self_gpu_ns"),
        ["f: 1", "f > a: 0", "f > a > b: 0", "(no range): 2"]
    );
}

#[test]
fn the_end_of_a_backward_pass_ends_the_modules_of_each_devices_thread() {
    let mut t = with_domain(&[], "kerntally.torch");
    t.kernel(1).push("3:backward");
    t.helper(2).push("3:layer").kernel(1).thread(1).pop_in(3);
    t.now += 1_000_000;
    let profile = t.thread(2).kernel(1).pop_in(3).finish();
    assert_eq!(
        ranges(&profile, "calls host_ns kernels")[1..],
        ["backward > layer: 1 20 1", "(no range): 0 - 2"]
    );
    assert_eq!(profile.counts().unbalanced_pops, 0);
}

#[test]
fn a_suspended_range_is_in_snapshots_and_is_lent_to_no_other_thread() {
    let mut t = timeline();
    for (id, name) in [(1, "first"), (2, "second")] {
        t.act(Action::Running { inherited: &[], held: &[] });
        t.act(Action::Start(StartId(id), Annotation { is_followed: true, ..annotation(name) }));
        t.thread(2).kernel(1).thread(1);
    }
    assert_eq!(
        ranges(&t.snapshot(), "calls kernels"),
        ["first: 1 1", "second: 1 0", "(no range): 0 1"]
    );
}

#[test]
fn a_suspended_range_counts_against_borrowing_from_another_thread_until_it_ends() {
    let mut t = timeline();
    t.act(Action::Start(StartId(1), Annotation { is_followed: true, ..annotation("task") }));
    t.act(Action::Running { inherited: &[], held: &[] });
    t.thread(2).start(2, "work");
    t.thread(1).kernel(1).thread(3).kernel(2);
    t.thread(1).act(Action::Running { inherited: &[], held: &[StartId(1)] }).kernel(4);
    t.act(Action::Running { inherited: &[], held: &[] }).end(1).kernel(8);
    assert_eq!(ranges(&t.finish(), "gpu_ns"), ["task: 4", "work: 8", "(no range): 3"]);
}

fn launch_on_line(t: &mut Timeline, number: u32, file: &[u8]) {
    let key = LineKey(number.into());
    t.act(Action::Code(Code::Line { key, file, number, function: b"f" }));
    let source = Source { user: key, ..Source::default() };
    t.act(Action::Code(Code::Launching { source, functions: 0 })).kernel(3);
}

#[test]
fn lines_are_stored_and_merged() {
    let mut t = timeline();
    for number in [1, 2, 1] {
        launch_on_line(&mut t, number, b"=a.py");
    }
    let profile = t.kernel(100).finish();
    let stored = profile_file::decode(&profile_file::encode(&profile).unwrap()).unwrap();
    assert_eq!(stored, profile);
    let merged = Profile::from_iter([stored, profile]);
    let shown = show(lines::table(&merged), "file line kernels gpu_ns");
    assert_eq!(shown, ["(no range): =a.py 1 4 12", "(no range): =a.py 2 2 6"]);
}

#[test]
fn a_dropped_launch_does_not_leave_its_line_to_the_next() {
    let mut t = timeline();
    launch_on_line(&mut t, 1, b"a.py");
    let source = Source { user: LineKey(1), ..Source::default() };
    t.act(Action::Code(Code::Launching { source, functions: 0 })).act(Action::Gap(&[])).kernel(5);
    launch_on_line(&mut t, 2, b"a.py");
    let profile = t.finish();
    let shown = show(lines::table(&profile), "line gpu_ns");
    assert_eq!(shown, ["(no range): 1 3", "(no range): 2 3"]);
    assert_eq!(ranges(&profile, "gpu_ns"), ["(no range): 11"]);
}

#[test]
fn a_launch_whose_functions_were_dropped_is_lost() {
    let in_work = || Action::Code(Code::Launching { source: Source::default(), functions: 1 });
    let mut t = timeline();
    t.act(Action::Code(Code::Functions { key: 1, names: b"work" }));
    t.act(in_work()).kernel(1).act(Action::Gap(&[])).kernel(2).kernel(4);
    t.act(Action::Gap(&[])).act(in_work()).kernel(8);
    t.act(in_work()).act(Action::Gap(&[])).kernel(16);
    assert_eq!(ranges(&t.finish(), "gpu_ns"), ["work: 9", "(lost): 18", "(no range): 4"]);
}

#[test]
fn lines_past_the_limit_are_counted_under_other() {
    let (mut t, file) = (timeline(), [b'x'; limits::NAME_BYTES]);
    let count = (limits::CODE_BYTES / limits::NAME_BYTES) as u32;
    for number in 1..=count {
        launch_on_line(&mut t, number, &file);
    }
    let profile = t.finish();
    let rows = records(lines::table(&profile));
    let other: u64 =
        rows.iter().find(|it| it["file"] == "(other)").unwrap()["kernels"].parse().unwrap();
    assert_eq!((other, rows.len() as u64 - 1 + other), (profile.counts().over_limit, count.into()));
}
