"""Whatever fails while counters are read, the program does not go on to other results."""

import pytest
from harness.build import callback_id
from portable.test_benchmark_counters import counting
from portable.test_counters import ONE_PASS, SEVERAL_PASSES, readings

UNKNOWN, INVALID_VALUE, OUT_OF_MEMORY = 999, 1, 2
MANY = 1_000_000
RESTORE = "cuptiCheckpointRestore"
LOAD = "cuOccupancyMaxActiveBlocksPerMultiprocessor"


def fails(function, first=1, count=MANY, status=UNKNOWN):
    return {f"SIM_FAIL_{function}": f"{first},{count},{status}"}


def hangs(function, call):
    return {f"SIM_HANG_{function}": f"{call},1,2000"}


def troubled(rig, scenario, env=None, metrics=SEVERAL_PASSES, timeout="10s", **options):
    flags = ["--metrics", metrics, "--metrics-range", "step", "--metrics-calls", "2"]
    flags += ["--metrics-timeout", timeout, "--exit-timeout", "5s"]
    env = {"LD_PRELOAD": rig.program("libfailures")} | (env or {})
    return rig.run(rig.program("troubled"), scenario, flags=flags, env=env, **options)


def tally(results):
    """What the program printed, and the launches with timing off and without counters."""
    return results.process.stdout.strip(), results.counts["replayed"], results.counts["uncounted"]


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (fails(RESTORE), "memory cannot be restored"),
        (fails("cuptiCheckpointSave"), "memory cannot be saved"),
        (fails("cuMemGetInfo_v2"), "cuMemGetInfo failed"),
        (fails(LOAD, status=OUT_OF_MEMORY), "loading the kernel failed"),
        ({"SIM_REFUSED_CALL": callback_id("cuIpcGetMemHandle")}, "calls of cuIpcGetMemHandle"),
        ({"SIM_REFUSED_CALL": callback_id("cuCtxSynchronize")}, "calls of cuCtxSynchronize"),
        ({"SIM_REFUSED_CALL": callback_id("cuGraphLaunch")}, "calls of cuGraphLaunch"),
    ],
)
def test_a_kernel_that_cannot_be_replayed_safely_runs_once_and_is_timed(rig, env, reason):
    results = troubled(rig, "twice", env)

    assert tally(results) == ("0 0 2 2", 0, 2) and reason in results.process.stderr
    assert results.kernel_counts() == {"step": 2}


@pytest.mark.parametrize(
    "env",
    [
        fails(RESTORE, first=2, count=2),
        fails(LOAD, status=INVALID_VALUE),
        {"SIM_REFUSED_CALL": callback_id("cuMulticastAddDevice")},
    ],
    ids=["a restore that works again", "an objection to the shape", "a call that the driver lacks"],
)
def test_what_does_no_harm_costs_no_counters(rig, env):
    results = troubled(rig, "twice", env)

    assert tally(results) == ("0 0 2 2", 2, 0) and readings(results) == {"step": 2}


@pytest.mark.parametrize(
    "env",
    [fails("increment_status", first=2, count=1), fails("cuptiRangeProfilerDecodeData", 2, 1)],
)
def test_a_pass_that_fails_leaves_the_kernels_effect(rig, env):
    assert tally(troubled(rig, "twice", env)) == ("0 0 2 2", 2, 1)


@pytest.mark.parametrize("env", [fails(RESTORE, 3), fails("increment_status", first=2, count=2)])
def test_a_replay_that_cannot_be_mended_fails_the_launch_and_is_the_last(rig, env):
    results = troubled(rig, "twice", env, complete=False)

    assert results.process.stdout.startswith(f"{UNKNOWN} 0 ")
    assert (results.counts["spoiled_replays"], results.counts["replayed"]) == (1, 1)
    assert "results may be WRONG" in rig.report("out").splitlines()[-1]


def test_that_is_said_after_any_number_of_warnings(rig):
    results = troubled(rig, "warned", fails("increment_status", first=2), complete=None)

    *others, last = results.run["warnings"]
    assert len(others) == 32 and "WRONG" in last and last in results.process.stderr


def test_a_launch_does_not_wait_for_ever_for_a_pass(rig):
    results = troubled(rig, "impatient", hangs("cuptiRangeProfilerDecodeData", 1), complete=None)

    assert tally(results) == ("0 0 2 2", 1, 2) and "stopped answering" in results.process.stderr


def test_a_launch_that_gives_up_on_a_restore_fails(rig):
    results = troubled(rig, "impatient", hangs(RESTORE, 2), complete=False)

    assert results.process.stdout.startswith(f"{UNKNOWN} 0 ")
    assert results.counts["spoiled_replays"] == 1


def test_a_profiler_whose_context_was_destroyed_is_not_used_again(rig):
    results = troubled(rig, "reset", hangs("cuptiRangeProfilerDecodeData", 1), complete=None)

    assert tally(results) == ("0 1 1", 1, 1)


@pytest.mark.parametrize(
    ("scenario", "refused", "uncounted", "said"),
    [
        ("registered", ["no readv"], 0, "1 kernel replayed"),
        ("written", ["no readv"], 1, "writes pinned host memory"),
        ("written", ["no readv", "no pipes"], 1, "pinned host memory cannot be read"),
    ],
)
def test_registered_memory_is_not_taken_for_unchanged(rig, scenario, refused, uncounted, said):
    for name in refused:
        (rig.folder / name).touch()
    results = troubled(rig, scenario)

    assert results.counts["uncounted"] == uncounted and said in results.process.stderr


def test_timing_is_not_switched_during_a_flush(rig):
    results = troubled(rig, "flushing", hangs("cuptiActivityFlushAll", 1), timeout="200ms")

    assert tally(results) == ("0 0 2 2", 0, 2) and "a flush of" in results.process.stderr


def test_timing_comes_back_only_when_no_other_thread_is_launching(rig):
    results = troubled(rig, "crowded", metrics=ONE_PASS, timeout="200ms", complete=False)

    assert results.kernel_counts() == {"later": 1}
    assert (results.counts["uncounted"], results.counts["untimed"]) == (1, 1)


def test_the_same_holds_at_the_end_of_an_annotation(python):
    program = """
        import threading, time

        threads, calls = [], iter(range(9))

        @kernel(metrics=[BLOCKS], replay_mode="range", warmup=0, runs=1)
        def work(n):
            with annotate("a"):
                increment(n)
                if next(calls):
                    threads.append(threading.Thread(target=library.launch_slowly, args=[1500000]))
                    threads[-1].start()
                    time.sleep(0.3)
            for thread in threads:
                thread.join()
            time.sleep(0.5)

        print(table(work(8)), means(kernel(lambda: annotate("b")(spin)())()))
    """
    done = python.alone(counting(program), env={"KERNTALLY_METRICS_TIMEOUT": "200ms"})

    assert done.stdout.endswith("[nan]} {'b': [10000.0]}\n")
    assert "another thread stayed in a CUDA call" in done.stderr
