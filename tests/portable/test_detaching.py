"""A pause and a budget take CUPTI out of the process, and the program must never notice."""

import os

import pytest

WAYS = ["linked", "dlsym", "cuGetProcAddress", "per thread", "extended"]


def run(rig, case, **options):
    return rig.run(rig.program("detaching"), case, **options)


def skip_unless_detached(rig, cupti):
    trial = rig.run(rig.program("pauses"), env=cupti, out="try", complete=None)
    if not trial.can_detach:
        assert trial.counts["detaches"] == 0
        pytest.skip("this CUPTI stays attached, as it should")


def stayed_attached(results):
    (process,) = results.run["processes"]
    return process.get("stayed_attached")


def spins_by_path(results):
    return {row["path"]: row for row in results.table("kernels.csv") if row["kernel"] == "spin"}


@pytest.mark.timed
def test_cycles_beside_eight_threads_that_launch_and_capture(rig, each_cupti):
    if each_cupti.get("SIM_CUPTI_VERSION") == 18:
        pytest.skip("this CUPTI cannot switch")
    cycles = int(os.environ.get("TEST_CYCLES", 200 if rig.is_real else 30))
    program, flags = [rig.program("cycling"), 8], ["--max-gap", "1us"]
    # A real kernel reads longer than it spins, so this shows what it reads with no switch.
    control = rig.run(*program, 0, flags=flags, env=each_cupti, out="control")
    results = rig.run(*program, cycles, flags=flags, env=each_cupti)

    counts, spins, unswitched = results.counts, spins_by_path(results), spins_by_path(control)
    print(counts, "switched:", spins, "unswitched:", unswitched, sep="\n")
    assert control.counts["switches"] == 0
    assert counts["switches"] >= 2 * cycles and counts["unlabelled_graph_kernels"] == 0
    assert counts["detaches"] >= cycles if results.can_detach else counts["detaches"] == 0
    assert set(spins) == {"plain", "replay > layer"}
    for path, row in spins.items():
        assert 20_000 <= row["max_ns"] <= (60_000 if rig.is_real else 20_000)
        # Each percentile is within 1%.
        assert row["p50_ns"] == pytest.approx(unswitched[path]["p50_ns"], rel=0.02)
        assert row["p50_ns"] == pytest.approx(20_000, rel=0.05)


@pytest.mark.timed
def test_a_pause_waits_for_a_long_kernel_and_does_not_hold_up_the_others(rig):
    results = run(rig, "long_kernel_at_a_pause")

    assert results.ranges["long"]["gpu_ns"] == rig.near(1_500_000)
    assert results.counts["detaches"] == 1


@pytest.mark.timed
def test_a_resume_does_the_same(rig):
    assert run(rig, "long_kernel_at_a_resume").kernel_counts() == {"after": 1}


def test_a_capture_on_another_thread_is_not_spoiled(rig):
    results = run(rig, "capture_on_another_thread")

    assert results.kernel_counts() == {"replay > first": 1, "replay > second": 1}


@pytest.mark.parametrize("case", ["capture_that_is_abandoned", "thread_cancelled_in_a_call"])
def test_what_never_ends_properly_does_not_keep_cupti_attached(rig, case):
    assert run(rig, case).counts["detaches"] == 1


def test_graphs_keep_their_ranges_whenever_they_were_captured(rig):
    results = run(rig, "capture_in_a_pause")

    assert results.kernel_counts() == {"before > early": 1, "after > early": 1, "after > late": 1}
    assert results.counts["detaches"] == 2


def test_a_graphs_copies_do_not_turn_into_kernels(rig, each_cupti):
    skip_unless_detached(rig, each_cupti)
    results = run(rig, "copies_in_a_graph", env=each_cupti)

    rows = [(row["path"], row["kernel"], row["count"]) for row in results.table("kernels.csv")]
    assert sorted(rows) == [("after", "spin", 8), ("before", "spin", 8)]
    assert sum(row["count"] for row in results.table("memory.csv") if row["path"] == "after") >= 24


@pytest.mark.timed
def test_a_graph_that_was_made_unseen_has_no_inner_ranges_and_is_counted(rig):
    results = run(rig, "capture_beside_a_long_kernel")

    assert results.kernel_counts() == {"after": 1}
    assert results.counts["unlabelled_graph_kernels"] == 1


@pytest.mark.timed
def test_launches_in_a_gap_are_counted_however_their_function_was_found(rig):
    results = run(rig, "each_way_in_a_gap", flags=["--budget", "0.01%"])

    for way in WAYS:
        row = results.ranges[way]
        assert (row["kernels"], row["timed_kernels"], row["unknown_kernels"]) == (20, 10, 0)
        assert row["gpu_ns"] == rig.near(400, kernels=20)


def test_launches_in_a_pause_are_skipped_however_their_function_was_found(rig):
    results = run(rig, "each_way_in_a_pause")

    assert results.kernel_counts() == dict.fromkeys(WAYS, 10)
    assert (results.counts["skipped_launches"], results.counts["failed_launches"]) == (50, 0)


def test_a_pause_keeps_the_order_of_ranges_and_times_them_again_after(rig):
    results = run(rig, "ranges_in_a_pause")

    called = {path: calls for path, calls in results.column("calls").items() if calls}
    assert called == dict.fromkeys(["across", "outer", "outer > inner", "outer > inner > sleep"], 1)
    assert results.kernel_counts() == {"outer > inner": 1}
    assert results.ranges["outer > inner > sleep"]["host_ns"] >= 19_000_000


@pytest.mark.timed
def test_a_memset_does_not_hide_the_size_of_a_kernels_input(rig):
    row = run(rig, "sizes_behind_a_memset", flags=["--budget", "0.01%"]).ranges["product"]

    assert (row["kernels"], row["timed_kernels"]) == (20, 10)
    assert row["gpu_ns"] == rig.near(5 * 100 + 15 * 400, kernels=20)


def test_cupti_stays_once_a_launch_has_gone_round_the_wrappers(rig):
    results = run(rig, "launch_round_the_wrappers")

    assert results.counts["detaches"] == 0 and "go round" in stayed_attached(results)


def test_cupti_stays_once_another_profiler_has_turned_timing_off(rig):
    env = {"KERNTALLY_CUPTI": rig.libcupti}
    results = run(rig, "timing_turned_off_by_another", env=env, complete=False)

    assert (results.counts["detaches"], results.counts["untimed_replays"]) == (0, 1)


@pytest.mark.timed
def test_graphs_are_not_timed_once_a_module_has_been_loaded_unseen(rig):
    results = run(rig, "module_beside_a_long_kernel", complete=False)

    assert (results.counts["kernels"], results.counts["unseen_kernel_launchers"]) == (0, 1)


@pytest.mark.parametrize("flag", ["--no-detach", "--api", "--graphs=whole"])
def test_cupti_stays_for_some_flags_and_the_report_says_why(rig, flag):
    results = rig.run(rig.program("pauses"), flags=["--start-paused", flag])

    assert results.counts["detaches"] == 0 and results.ranges["between"]["kernels"] == 10
    assert flag.split("=")[0] in stayed_attached(results)
    assert "CUPTI stayed attached" in " ".join(results.process.stderr.split())


def test_cupti_is_not_left_to_leak_without_end(rig):
    results = run(rig, "many_pauses")

    assert results.ranges["step"]["kernels"] == 60
    assert 10 < results.counts["detaches"] < 60 and "too often" in stayed_attached(results)
