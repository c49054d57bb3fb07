"""How the views show what a budget estimated, and what profiling cost."""

import json

import pytest
from harness.rig import parse_csv


@pytest.fixture
def sampled(rig):
    ranked = ["env", "RANK=0", rig.program("switching"), 1, 0, 8000]
    return rig.run(*ranked, flags=["--budget", "0.5%"])


def test_every_view_marks_its_estimates(rig, sampled):
    for by in ["path", "name", "kernel", "process", "device", "rank"]:
        _steps, heading, table = rig.report("out", "--by", by).split("\n\n")[:3]
        process = rig.kerntally("report", "out", "--by", by, "--format", "csv")
        assert "GPU time ~" in heading and "~" in table, by
        assert "true" in {row["estimated"] for row in parse_csv(process.stdout)}, by
        assert "estimates" in process.stderr, by
    assert json.loads(rig.report("out", "--format", "json"))["estimated"] is True
    refusal = rig.kerntally("report", "out", "--report", "cuda_gpu_kern_sum", status=2)
    assert "--budget" in refusal.stderr


def test_a_budget_that_cannot_be_met_is_reported_with_the_figure_reached(rig):
    results = rig.run(rig.program("switching"), 1, 0, 3000, flags=["--budget", "0.01%"])

    assert "OVER the budget of 0.01%" in " ".join(results.process.stderr.split())


def test_gpu_bound_work_is_timed_throughout(rig):
    results = rig.run(rig.program("steps"), 1500, flags=["--budget", "0.2%"])

    assert (results.counts["switches"], results.ranges["step"]["estimated"]) == (0, "false")


def test_a_costly_run_is_told_which_flag_lowers_that(rig):
    rig.run(rig.program("threads"), 1, 1, 100_000, complete=None)
    rig.run(rig.program("steps"), 100, out="cheap")

    assert "--budget 1% lowers it" in rig.report("out")
    assert "Estimated slowdown" in rig.report("cheap") and "lowers" not in rig.report("cheap")
    assert json.loads(rig.report("out", "--format", "json"))["slowdown"] > 0.05


def test_untimed_replays_run_the_conditional_nodes_that_timed_ones_did(rig):
    results = rig.run(rig.program("sampled"), "conditional", flags=["--budget", "0.2%"])

    rows = [row for row in results.table("kernels.csv") if row["kernel"] == "other"]
    assert results.counts["unsampled"] > 0
    assert sum(row["count"] for row in rows) == pytest.approx(3 * 40_000, rel=0.05)


def test_untimed_replays_of_an_updated_graph_do_not_count_as_the_old_one(rig):
    results = rig.run(rig.program("sampled"), "updated", flags=["--budget", "0.2%"])

    assert results.ranges["spin"]["estimated"] == "true"
    assert results.ranges["spin"]["kernels"] == 20_000
    assert sum(results.kernel_counts().values()) == 40_000


def test_a_failed_launch_does_not_hide_the_replay_that_a_pause_corrupts(rig):
    results = rig.run(rig.program("sampled"), "failed", complete=None)

    assert results.counts["kernels"] + results.counts["untimed"] == 1
    assert sum(row["gpu_ns"] for row in results.table("kernels.csv")) in [0, 100_000_000]


def test_timing_can_be_switched_between_overlapping_copies(rig):
    flags, env = ["--start-paused", "--no-detach"], {"SIM_DEVICES": 2}
    results = rig.run(rig.program("sampled"), "copies", flags=flags, env=env, complete=None)

    assert (results.counts["switches"], results.counts["kernels"]) == (1, 1)


def test_the_slowdown_of_a_paused_run_is_of_all_its_time_on_the_gpu(rig):
    results = rig.run(rig.program("switching"), 1, 0, 15_000, flags=["--start-paused"])

    (process,) = results.run["processes"]
    assert results.counts["detaches"] == 1
    assert (
        process["overhead"]["in_use_ns"] > (process["end_unix_ns"] - process["start_unix_ns"]) / 2
    )
