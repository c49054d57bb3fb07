//! What each of a device's gaps is charged to.

use super::program::*;
use crate::support::{self, seeded, show};
use kerntally_collector::base::time::{Interval, Nanos};
use kerntally_collector::event::source::{Code, LineKey, Source};
use kerntally_collector::event::*;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::idle;
use kerntally_collector::profile::Cause;
use proptest::prelude::*;

#[test]
fn a_gap_is_split_over_what_its_thread_did_during_it() {
    let mut program = program(&[]);
    program.range("before", |it| it.work(50 * MS).kernel(4 * MS).work(6 * MS));
    program.range("outer", |it| it.work(3 * MS).range("data loading", |it| it.work(5 * MS)));
    program.timeline.thread(2).push("elsewhere").thread(1);
    program
        .work(MS)
        .range("log", |it| it.collect_garbage(2, 7 * MS).call(HostCall::Allocation, 8 * MS));
    program.range("after", |it| {
        it.call(HostCall::Loading, 9 * MS).named("new", 11 * MS, MS).work(70 * MS)
    });
    let profile = program.finish();

    assert_eq!(
        idle_ms(&profile),
        [
            "before: host_work 1 2",
            "outer: host_work 1 3",
            "outer > data loading: data_loading 1 5",
            "log: garbage_collection 1 7",
            "log: allocation 1 8",
            "after: compilation 1 20",
            "(no range): host_work 1 1",
        ]
    );
    let rows = support::ranges(&profile, "idle_ns");
    assert_eq!(rows.len(), 6, "idle time alone makes no row: {rows:?}");
    assert_eq!(rows[1], format!("outer: {}", 8 * MS + 30));
    assert_eq!(profile_file::decode(&profile_file::encode(&profile).unwrap()).unwrap(), profile);
}

#[test]
fn a_queued_operation_waits_for_a_dependency_and_not_for_its_host() {
    let mut program = program(&[]);
    program.kernel(MS).range("waits", |it| it.named("k", 6 * MS, MS));
    program.range("sleeps", |it| it.work(20 * MS));
    assert_eq!(idle_ms(&program.finish()), ["waits: dependency 1 5"]);
}

#[test]
fn a_helpers_first_launch_is_charged_to_what_its_owner_did() {
    let mut program = program(&[]);
    program.range("step", |it| {
        it.kernel(US).range("loss", |it| it.work(4 * MS)).range("backward", |it| {
            it.work(2 * MS).timeline.helper(2);
            it.kernel(US).range("layer", |it| it.work(3 * MS).kernel(US)).timeline.thread(1);
            it
        })
    });
    assert_eq!(
        idle_ms(&program.finish()),
        [
            "step > loss: host_work 1 4",
            "step > backward: host_work 2 2",
            "step > backward > layer: host_work 1 3"
        ]
    );
}

#[test]
fn a_long_gap_is_exact_in_bounded_memory() {
    let mut program = program(&[]);
    program.kernel(US);
    for round in 0..100_000 {
        program.range("a", |it| it.work(10 * US - 10)).range("b", |it| it.work(20 * US - 10));
        if round % 5000 == 0 {
            program.timeline.settle();
        }
    }
    let profile = program.kernel(US).finish();
    assert_eq!(support::ranges(&profile, "idle_ns")[..2], ["a: 1000000000", "b: 2000000000"]);
}

#[test]
fn time_that_was_not_timed_is_not_idle_and_spoils_its_step() {
    let mut program = program(&[]);
    for step in 0..12 {
        program.range("step", |it| it.kernel(MS).wait().work(MS));
        if step == 5 {
            program.timeline.act(Action::Timing(Timing::Paused(true)));
            program.work(500 * MS).timeline.act(Action::Timing(Timing::Paused(false)));
        }
    }
    let profile = program.finish();
    assert_eq!(idle_ms(&profile), ["step: host_work 10 10"]);
    let steps = steps(&profile);
    assert_eq!((steps.count, steps.warmup, steps.timed, steps.wall_p99_ns / MS), (12, 1, 10, 2));
}

#[test]
fn our_own_cost_is_not_blamed_on_the_program() {
    let mut program = live_program(&[]);
    for _ in 0..10 {
        program.range("step", |it| (0..1000).fold(it, |it, _| it.work(30 * US).kernel(5 * US)));
    }
    program.work(30 * MS).timeline.act(Action::Timing(Timing::Waited(30 * MS)));
    let profile = program.kernel(US).finish();
    // A launch at this pace costs 4.08 µs on the host.
    assert_eq!(
        idle_ms(&profile),
        ["step: launch_bound 9999 309", "step: profiler 9999 41", "(no range): profiler 1 30"]
    );
    let findings = &steps(&profile).findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.cause)), [Cause::LaunchBound]);
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Each operation is on any of two devices and three streams, and its record comes late.
    #[test]
    fn work_and_idle_time_add_up_to_the_span(
        plan in prop::collection::vec((0..8u8, 0..2u32, 0..3u64, 0..2 * MS, 0..MS, 1..MS, 0..9usize), 1..120)
    ) {
        let mut timeline = live_program(&[]).timeline;
        let (mut late, mut all, mut streams) = (Vec::new(), Vec::new(), [[0; 3]; 2]);
        for (index, (action, device, stream, pause, latency, length, delay)) in plan.into_iter().enumerate() {
            timeline.now += pause;
            timeline.thread(1 + (device ^ u32::from(action == 3)));
            match action {
                0 => timeline.push(["a", "data loading", "c"][stream as usize]),
                1 => timeline.pop(),
                2 => timeline.act(Action::Spent(Spent { on: HostCall::Wait, duration_ns: length, is_over: stream > 0 })),
                _ => &mut timeline,
            };
            let is_kernel = action < 6;
            timeline.launch_as(index as u32 + 1, if is_kernel { LaunchKind::Kernel } else { LaunchKind::Transfer });
            let free = &mut streams[device as usize][stream as usize];
            let start = (timeline.now + latency).max(*free);
            *free = start + length;
            let time = Interval { start, end: *free };
            let work = match is_kernel {
                true => Work::Kernel { name: "k", config: Default::default(), details: Default::default() },
                false => Work::Transfer { kind: Transfer::Copy(Memory::Device, Memory::Host), bytes: 1, host_memory: HostMemory::of_kinds([action - 5, 0]) },
            };
            let (correlation, stream) = (Correlation(index as u32 + 1), stream as u32);
            late.push((index + delay, timeline.now, Operation { correlation, device, stream, time: Some(time), work, node: None, source_node: None }));
            all.push((device, is_kernel, time));
            for (_, _, operation) in late.extract_if(.., |it| it.0 <= index) {
                timeline.event(Event::Operation(operation));
            }
            let before = Nanos(late.first().map_or(timeline.now, |it| it.1));
            timeline.event(Event::Settled { before, now: Nanos(timeline.now), gpu_floor: 0 });
        }
        for (_, _, operation) in late {
            timeline.event(Event::Operation(operation));
        }
        let profile = timeline.finish();

        for device in &profile.processes[0].devices {
            let span = device.totals.active.unwrap();
            let own = all.iter().filter(|it| it.0 == device.id);
            let working_ns = Interval::union_length(own.map(|it| span.clip(it.2)).filter(|it| it.length() > 0));
            let charged = idle::rows(&profile).filter(|row| row.key.device == device.id);
            prop_assert_eq!(working_ns + charged.map(|row| row.sum.ns).sum::<u64>(), span.length());
            prop_assert_eq!(device.totals.idle_ns, Some(span.length() - working_ns));
        }
    }
}

#[test]
fn a_gap_counts_once_for_the_users_line_whatever_lines_of_a_library_waited() {
    let mut program = program(&[]);
    for (key, file) in [(1, "train.py"), (3, "first.py"), (5, "second.py")] {
        let (key, file) = (LineKey(key), file.as_bytes());
        program.timeline.act(Action::Code(Code::Line { key, file, number: 7, function: b"f" }));
    }
    program.kernel(10 * MS);
    // The last gap has the second wait, and launching that is still charged to the first.
    for (library, wait_ns) in [(3, 10 * MS), (5, 100 * US)] {
        let source = Source { user: LineKey(1), library: LineKey(library) };
        program.timeline.act(Action::Code(Code::Launching { source, functions: 0 }));
        program.copy(Memory::Host, HostMemory::Pinned, 4, US).call(HostCall::Wait, wait_ns);
        program.work(50 * US);
    }
    let profile = program.kernel(US).finish();

    let waits = idle::rows(&profile).filter(|row| row.key.cause == Cause::Synchronization);
    let shown = show(idle::table(&profile, waits), "location gaps");
    assert_eq!(shown, ["(no range): train.py:7 2"]);
}
