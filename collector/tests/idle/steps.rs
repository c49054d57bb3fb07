//! Which range is the step, and what its findings are.

use super::program::*;
use crate::support;
use kerntally_collector::base::time::Interval;
use kerntally_collector::event::*;
use kerntally_collector::profile::{Cause, Limit, Steps};

#[test]
fn a_healthy_run_has_no_finding_even_with_waits_that_leave_the_device_busy() {
    let waits_a_step_late = train(|program, _| {
        let ns = program.streams[0].saturating_sub(program.timeline.now + 5 * MS);
        program.call(HostCall::Wait, ns)
    });
    for profile in [train(|program, _| program), waits_a_step_late] {
        let diagnosis = profile.diagnosis().unwrap();
        assert_eq!((diagnosis.limit, diagnosis.findings), (Limit::Gpu, vec![]));
        let Steps { count, warmup, wall_mean_ns, gpu_mean_ns, idle_mean_ns, .. } = *diagnosis.steps;
        assert_eq!(
            [count, warmup, wall_mean_ns, gpu_mean_ns, idle_mean_ns],
            [40, 1, 10 * MS, 10 * MS, 0]
        );
    }
}

#[test]
fn each_planted_cause_is_the_first_finding_and_says_what_removing_it_wins() {
    type Plant = fn(&mut Program) -> &mut Program;
    let plants: [(Cause, Plant); 11] = [
        (Cause::DataLoading, |it| it.range("data loading", |it| it.work(30 * MS))),
        (Cause::GarbageCollection, |it| it.collect_garbage(1, 30 * MS)),
        (Cause::Synchronization, |it| it.wait()),
        (Cause::Synchronization, |it| it.copy(Memory::Host, HostMemory::Pageable, 4, US)),
        (Cause::PageableCopy, |it| it.copy(Memory::Device, HostMemory::Pageable, 1 << 25, 3 * MS)),
        (Cause::Copy, |it| it.copy(Memory::Device, HostMemory::Pinned, 1 << 25, 3 * MS)),
        (Cause::Compilation, |it| it.call(HostCall::Loading, 30 * MS)),
        (Cause::Allocation, |it| it.call(HostCall::Allocation, 30 * MS)),
        (Cause::HostWork, |it| it.work(30 * MS)),
        (Cause::LaunchBound, |it| (0..1000).fold(it, |it, _| it.work(30 * US).kernel(US))),
        (Cause::Communication, |it| it.named("ncclDevKernel_AllReduce", 0, 4 * MS)),
    ];
    for (cause, plant) in plants {
        let profile = train(|program, _| program.range("planted", plant));
        let diagnosis = profile.diagnosis().unwrap();
        let (first, won_ns) = (&diagnosis.findings[0], diagnosis.steps.wall_mean_ns - 10 * MS);
        assert_eq!(first.cause, cause);
        assert!(first.path.as_ref().unwrap().starts_with("step > planted"), "{first:?}");
        assert!(first.ns_per_step.abs_diff(won_ns) < won_ns / 5, "{first:?} for {won_ns}");
        let limit = match cause {
            Cause::Communication => Limit::Communication,
            Cause::Copy => Limit::Gpu,
            _ => Limit::Host,
        };
        assert_eq!(diagnosis.limit, limit, "{cause:?}");
    }
}

#[test]
fn a_finding_has_the_work_that_its_cause_leaves_exposed() {
    type Plant = fn(&mut Program) -> &mut Program;
    let plants: [(Cause, Plant); 3] = [
        (Cause::Allocation, |it| it.call(HostCall::Allocation, 12 * MS)),
        (Cause::Compilation, |it| it.work(11 * MS).call(HostCall::LoadingCompiled, MS)),
        (Cause::LaunchBound, |it| (0..1500).fold(it, |it, _| it.kernel(100))),
    ];
    for (cause, plant) in plants {
        let profile = train(|it, _| it.range("planted", plant).range("log", |it| it.work(4 * MS)));
        let diagnosis = profile.diagnosis().unwrap();
        let (first, won_ns) = (&diagnosis.findings[0], diagnosis.steps.wall_mean_ns - 10 * MS);
        assert_eq!(first.cause, cause);
        assert!(first.ns_per_step.abs_diff(won_ns) < won_ns / 20, "{first:?} for {won_ns}");
    }
}

#[test]
fn communication_that_computing_overlaps_is_no_finding() {
    let profile = train(|program, _| {
        (program.stream, program.streams[1]) = (1, program.streams[0].saturating_sub(MS));
        program.named("ncclDevKernel_AllReduce", 0, 4 * MS).stream = 0;
        program
    });
    assert_eq!(profile.diagnosis().unwrap().findings, []);
}

#[test]
fn the_warm_up_is_in_the_totals_and_the_slowest_step_says_why() {
    let profile = train(|program, step| match step {
        0..=2 => program.range("compile", |it| it.work(900 * MS)),
        30 => program.wait().collect_garbage(1, 200 * MS),
        _ => program,
    });
    let steps = steps(&profile);
    assert_eq!((steps.name.as_str(), steps.count, steps.warmup, steps.timed), ("step", 40, 3, 37));
    assert_eq!(
        [steps.wall_p50_ns / MS, steps.wall_p99_ns / MS, steps.wall_mean_ns / MS],
        [10, 212, 15]
    );
    let slowest = &steps.slowest[0];
    assert_eq!((slowest.number, slowest.findings[0].cause), (31, Cause::GarbageCollection));
    assert!(steps.findings.iter().all(|it| it.cause != Cause::Compilation));
    assert!(idle_ms(&profile).contains(&"step > compile: compilation 2 1780".into()));
}

#[test]
fn the_step_is_the_named_range_or_the_optimizer_or_the_outermost_that_repeats() {
    let step_of = |flags: &[(&str, &str)], last: &str| {
        let mut program = program(flags);
        for shard in 0..9 {
            program.range(&format!("load {shard}"), |it| it.kernel(MS));
        }
        program.range("main", |it| {
            (0..10).fold(it, |it, number| {
                it.range(&format!("batch {number}"), |it| {
                    (0..3)
                        .fold(it, |it, _| it.range("micro", |it| it.kernel(MS)))
                        .range(last, |it| it.kernel(MS))
                })
            })
        });
        let profile = program.finish();
        let steps = steps(&profile);
        (steps.name.clone(), steps.count, steps.wall_p50_ns.div_ceil(100 * US).div_euclid(10))
    };
    assert_eq!(step_of(&[], "update"), ("batch #".into(), 10, 4));
    assert_eq!(step_of(&[], "optimizer"), ("optimizer".into(), 10, 4));
    assert_eq!(step_of(&[("step", "micro")], "optimizer"), ("micro".into(), 30, 1));

    let profile = program(&[("step", "stpe")]).range("step", |it| it.kernel(MS)).finish();
    assert_eq!(
        profile.processes[0].warnings,
        ["no range called `stpe` ended, so there are no steps"]
    );
}

#[test]
fn without_ranges_a_graph_launch_is_the_step() {
    let mut program = program(&[]);
    for _ in 0..8 {
        program.run(LaunchKind::Graph(InstanceHandle(1)), Work::Graph, 0, 2 * MS).wait().work(MS);
    }
    let profile = program.finish();
    let steps = steps(&profile);
    assert_eq!(
        (steps.name.as_str(), steps.count, steps.wall_mean_ns / MS),
        ("(graph launch)", 8, 3)
    );
}

#[test]
fn a_layer_far_slower_than_its_siblings_is_one_finding_for_both_passes() {
    let findings = |times: [u64; 5]| {
        let mut program = program(&[]);
        for pass in ["forward", "backward"].repeat(10) {
            program.range(pass, |it| {
                (0..5).fold(it, |it, n| {
                    it.range(&format!("layers.{n}"), |it| it.kernel(times[n] * MS))
                })
            });
        }
        let profile = program.finish();
        let findings = profile.diagnosis().unwrap().findings;
        Vec::from_iter(
            findings.into_iter().map(|it| (it.cause, it.path.unwrap(), (it.ns_per_step + US) / MS)),
        )
    };
    assert_eq!(findings([1, 1, 1, 4, 1]), [(Cause::SlowLayer, "forward > layers.3".into(), 6)]);
    assert_eq!(findings([3, 4, 4, 9, 4]), [(Cause::SlowLayer, "forward > layers.3".into(), 10)]);
    assert_eq!(findings([1, 4, 1, 4, 1]), []);
    assert_eq!(findings([1, 2, 4, 8, 16]), []);
}

#[test]
fn a_step_is_found_in_a_long_cycle_and_after_a_start_up_that_repeats() {
    let wall_ms = |program: &mut Program| {
        let profile = program.finish();
        (steps(&profile).name == "(graph launch)", (steps(&profile).wall_p50_ns + MS / 2) / MS)
    };
    let mut phases = program(&[]);
    for n in (100..110).flat_map(|it| [it, it]).chain((0..40).cycle().take(40 * 30)) {
        phases.range(&support::word(n), |it| it.kernel(MS).wait());
    }
    assert_eq!(wall_ms(&mut phases), (false, 40));

    let mut graphed = program(&[]);
    for _ in 0..11 {
        graphed.range("optimizer", |it| it.kernel(9 * MS).wait());
    }
    for _ in 0..200 {
        graphed.run(LaunchKind::Graph(InstanceHandle(1)), Work::Graph, 0, 3 * MS).wait();
    }
    assert_eq!(wall_ms(graphed.range("optimizer", |it| it.kernel(MS))), (true, 3));
}

fn model(program: &mut Program, wrappers: u32, stall_ns: u64) -> &mut Program {
    match wrappers {
        0 => (0..12).fold(program, |it, n| {
            it.range(&format!("layers.{n}"), |it| it.work(stall_ns).kernel(MS).wait())
        }),
        _ => program.range("model", |it| model(it, wrappers - 1, stall_ns)),
    }
}

#[test]
fn steps_that_are_slow_in_every_layer_do_not_make_a_layer_the_step() {
    for seed in 0..200 {
        let (mut program, mut random) = (program(&[]), fastrand::Rng::with_seed(seed));
        let (count, wrappers) = (random.u64(5..20), random.u32(0..10));
        // As when each layer loads, tunes or compiles its kernels.
        let slow = [random.u64(0..3), random.u64(0..2 * count)];
        for step in 0..count {
            let stall_ns = if slow.contains(&step) { random.u64(0..300 * MS) } else { 0 };
            program.range("forward", |it| model(it, wrappers, stall_ns));
        }
        let profile = program.finish();
        let steps = steps(&profile);
        assert_eq!((&*steps.name, steps.count), ("forward", count), "seed {seed}");
    }
}

#[test]
fn nor_does_that_in_a_run_with_an_optimizer() {
    for seed in 0..200 {
        let (mut program, mut random) = (program(&[]), fastrand::Rng::with_seed(seed));
        let (count, wrappers) = (random.u64(5..20), random.u32(0..10));
        let slow = random.u64(0..count);
        for step in 0..count {
            let stall_ns = if step == slow { random.u64(0..300 * MS) } else { 0 };
            program.range("forward", |it| model(it, wrappers, stall_ns));
            program.range("optimizer", |it| it.kernel(MS).wait());
        }
        let profile = program.finish();
        let steps = steps(&profile);
        assert_eq!((&*steps.name, steps.count), ("optimizer", count), "seed {seed}");
    }
}

#[test]
fn a_long_start_up_with_little_gpu_work_is_not_the_step() {
    for seed in 0..200 {
        let (mut program, mut random) = (program(&[]), fastrand::Rng::with_seed(seed));
        let (count, wrappers) = (random.u64(10..30), random.u32(0..10));
        let stall_ns = random.u64(0..3000 * MS);
        for shard in 0..random.u32(0..12) {
            program.range(&format!("load {shard}"), |it| it.work(stall_ns).kernel(MS).wait());
        }
        for _ in 0..random.u32(0..4) {
            program.range("warm up", |it| model(it, wrappers, stall_ns));
        }
        if random.bool() {
            program.timeline.push("main");
        }
        for _ in 0..count {
            program.range("decode", |it| model(it, wrappers, 0));
        }
        assert_eq!(steps(&program.finish()).name, "decode", "seed {seed}");
    }
}

#[test]
fn a_start_up_with_most_of_the_gpu_work_is_not_the_step_of_a_quiet_server() {
    let mut program = program(&[]);
    for _ in 0..20 {
        program.range("warm up", |it| it.kernel(100 * MS).wait());
    }
    for _ in 0..20 {
        program.work(1000 * MS).range("request", |it| it.kernel(MS).wait());
    }
    assert_eq!(steps(&program.finish()).name, "request");
}

#[test]
fn steps_that_say_so_or_are_many_are_not_start_up_to_an_evaluation_with_more_gpu_work() {
    for (name, count, evaluation) in [
        ("optimizer", 20, "evaluate"),
        ("train step", 20, "evaluate"),
        ("train step", 20, "eval step"),
        ("batch", 600, "evaluate"),
    ] {
        let mut program = program(&[]);
        program.range("train", |it| {
            (0..count).fold(it, |it, _| it.work(100 * MS).range(name, |it| it.kernel(US).wait()))
        });
        for _ in 0..50 {
            program.range(evaluation, |it| it.kernel(10 * MS).wait());
        }
        assert_eq!(steps(&program.finish()).name, name, "before {evaluation}");
    }
}

#[test]
fn a_range_with_one_call_that_holds_most_steps_is_not_the_step() {
    fn batches(program: &mut Program, count: u32) -> &mut Program {
        (0..count).fold(program, |it, _| it.range("batch", |it| it.kernel(MS).wait()))
    }
    // Two levels down, a range is followed only while the outermost seems to have stopped.
    for (long, is_wrapped) in [(0, false), (2, false), (6, false), (6, true)] {
        let mut program = program(&[]);
        for count in (0..7).map(|call| if call == long { 200 } else { 2 }) {
            program.range("run", |it| match is_wrapped {
                true => it.range("loop", |it| batches(it, count)),
                false => batches(it, count),
            });
        }
        assert_eq!(steps(&program.finish()).name, "batch", "{long} {is_wrapped}");
    }
}

#[test]
fn every_step_is_counted_when_batches_come_in_bursts() {
    for name in ["optimizer", "step"] {
        let mut program = program(&[]);
        for step in 0..20 {
            program.work(if step % 2 == 0 { 500 * MS } else { 0 }).range(name, |it| {
                for n in 0..20 {
                    it.range(&support::word(n), |it| it.kernel(MS).wait());
                }
                it
            });
        }
        assert_eq!(steps(&program.finish()).count, 20, "{name}");
    }
}

#[test]
fn numbered_steps_share_the_place_of_a_finding() {
    let mut program = program(&[]);
    for step in 0..6000 {
        program
            .range("main", |it| it)
            .range(&format!("step {step}"), |it| it.range("log", |it| it.work(MS)).kernel(US));
    }
    let profile = program.finish();
    assert_eq!(steps(&profile).findings[0].path.as_deref(), Some("step # > log"));
}

#[test]
fn requests_are_one_step_whatever_kind_of_id_is_in_their_names() {
    let uuid = |id: u64| format!("{:08x}-1c2d-4e3f-8a9b-{:012x}", id >> 32, id >> 16);
    let spellings: [&dyn Fn(u64) -> String; 3] =
        [&|id| id.to_string(), &|id| format!("{id:016x}"), &uuid];
    for spell in spellings {
        let (mut program, mut random) = (program(&[]), fastrand::Rng::with_seed(1));
        for _ in 0..40 {
            let name = format!("request {}", spell(random.u64(..)));
            program.range(&name, |it| it.range("parse", |it| it.work(MS)).kernel(US));
        }
        let profile = program.finish();
        let steps = steps(&profile);
        assert_eq!((&*steps.name, steps.timed), ("request #", 39));
        assert_eq!(steps.findings[0].path.as_deref(), Some("request # > parse"));
    }
}

#[test]
fn a_copy_that_runs_ahead_on_its_own_stream_ends_no_step() {
    let profile = train(|program, _| {
        program.stream = 1;
        program.copy(Memory::Device, HostMemory::Pinned, 1 << 20, 100 * US).stream = 0;
        program
    });
    let steps = steps(&profile);
    assert_eq!((steps.timed, steps.wall_stddev_ns, steps.findings.len()), (39, 0, 0));
}

#[test]
fn timing_a_graphs_nodes_is_our_cost_also_after_a_wait() {
    let mut program = live_program(&[]);
    for id in 1..=20 {
        program.timeline.launch_as(id, LaunchKind::Graph(InstanceHandle(1)));
        let first = program.work(140 * US).timeline.now;
        for node in 0..100 {
            let start = first + node * 10 * US;
            program.timeline.event(Event::Operation(Operation {
                correlation: Correlation(id),
                device: 0,
                stream: 0,
                time: Some(Interval { start, end: start + 10 * US }),
                work: Work::Kernel {
                    name: "k",
                    config: Default::default(),
                    details: Default::default(),
                },
                node: Some(NodeId(node)),
                source_node: None,
            }));
        }
        program.call(HostCall::Wait, MS);
    }
    let profile = program.finish();
    let steps = steps(&profile);
    assert!(steps.findings.is_empty() && steps.profiler_mean_ns > 130 * US, "{steps:?}");
}
