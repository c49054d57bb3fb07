"""Under a budget, calls that repeat earlier ones are counted by their checksums."""

import pytest
from harness.python import needs
from harness.rig import Results

from .test_annotate_torch import FLAGS, passes, spins

pytestmark = pytest.mark.timed
# No window opens.
BUDGET = ["--budget", "0.01%"]
FORWARD, BACKWARD = "step > forward > layer", "step > backward"


def run(rig, what, flags=BUDGET):
    results = rig.run(rig.program("repeating"), what, flags=flags)
    assert results.counts["repeated_launches"] >= 300 * 40
    return results, *map(int, results.process.stdout.split())


@pytest.mark.parametrize("what", ["fail", "sleep", "pause", "suspend", "capture", "snapshot"])
def test_repeats_keep_their_counts_whatever_cuts_them_short(rig, what):
    results, steps, _ = run(rig, what)

    assert results.kernel_counts() == {FORWARD: 24 * steps, BACKWARD: 16 * steps}
    assert results.counts["launches"] == 40 * steps and results.counts["never_sampled"] == 0
    ranges = results.ranges
    assert ranges[FORWARD]["calls"] == 3 * steps and ranges[FORWARD]["estimated_host_ns"] == 0
    assert ranges[BACKWARD]["inferred_kernels"] == 16 * steps
    assert ranges[BACKWARD]["gpu_ns"] / (16 * steps) == rig.near(2)
    # No repeat is taken for a call that launched nothing.
    assert ranges[FORWARD]["gpu_min_ns"] >= 8000 and ranges["step > host"]["gpu_max_ns"] == 0
    assert results.run["steps"]["count"] == steps
    assert results.counts["skipped_launches"] == (what == "pause")


def test_a_repeat_leaves_out_what_is_outside_the_capture_range(rig):
    results, steps, _ = run(rig, "stop", [*BUDGET, "--capture-range", "cuda-profiler"])

    assert results.kernel_counts() == {FORWARD: 24 * steps, BACKWARD: 16 * steps}
    assert results.counts["skipped_launches"] == 5


def test_a_programs_own_snapshot_has_the_launches_of_the_repeat_that_it_is_in(rig):
    run(rig, "snapshot")

    ranges = Results(rig.folder / "snapshot", None).ranges
    assert ranges[FORWARD]["kernels"] == 24 * ranges["step"]["calls"]


def test_a_program_that_exits_in_a_repeat_keeps_its_launches(rig):
    results, steps, _ = run(rig, "exit")

    assert results.kernel_counts() == {FORWARD: 24 * steps, BACKWARD: 16 * (steps - 1)}


@pytest.mark.parametrize(("what", "unknown"), [("more", 45), ("rename", 40)])
def test_the_kernels_of_a_repeat_that_was_none_are_counted_as_unknown(rig, what, unknown):
    results, steps, _ = run(rig, what)

    usual = {FORWARD: 24 * (steps - 1), BACKWARD: 16 * (steps - 1)}
    assert results.kernel_counts() == {"step": unknown, **usual}
    assert results.ranges["step"]["unknown_kernels"] == results.counts["never_sampled"] == unknown


def test_such_a_repeat_is_counted_in_full_once_its_like_has_been_recorded(rig):
    results, steps, odd_steps = run(rig, "more-again")

    expected = {FORWARD: 24 * steps, BACKWARD: 16 * steps, "step > log": 5 * odd_steps}
    assert results.kernel_counts() == expected


def test_another_threads_launch_is_no_part_of_a_repeat(rig):
    results, steps, _ = run(rig, "bystander")

    assert results.kernel_counts() == {FORWARD: 24 * steps, BACKWARD: 16 * steps, "bystander": 3}


def test_a_repeat_in_a_new_outer_range_is_counted_there(rig):
    results, _, _ = run(rig, "epochs")

    counts = results.kernel_counts()
    assert [counts[f"run:epoch {n} > {BACKWARD}"] for n in range(10)] == [30 * 16] * 10


def train(python, way, flags, windows=0):
    needs("torch")
    program = ["repeating.py", way, windows, python.rig.command]
    results = python.launched(*program, flags=[*FLAGS, *flags])
    return results, int(results.process.stdout)


def test_a_models_passes_are_repeats_and_its_modules_keep_their_calls_and_kernels(python):
    results, steps = train(python, "plain", BUDGET)

    assert results.counts["repeated_launches"] >= 300 * (32 + 2 * 14)
    assert spins(results, "train") == passes(steps, steps) | {"forward > Model": 32 * steps}
    transfers = results.counts["transfers"] + results.counts["unsampled_transfers"]
    # On a real GPU the model has transfers of its own.
    assert transfers >= steps if python.rig.is_real else transfers == steps
    for way in ["forward", "backward"]:
        model = results.ranges[f"train > {way} > Model"]
        key = results.ranges[f"train > {way} > Model > encoder > layer.1 > key"]
        assert key["calls"] == model["calls"] == steps
        assert 0 < key["estimated_host_ns"] < key["host_ns"] < model["host_ns"]
        assert model["host_ns"] < results.ranges[f"train > {way}"]["host_ns"]
    assert results.ranges["train > forward > Model"]["estimated_host_ns"] == 0
    lines = python.rig.report("out", "--by", "name", "--filter", "^(key|train)$").splitlines()
    hosts = {line.split()[0]: line.split()[-2] for line in lines if line[:3] in ["key", "tra"]}
    assert hosts["key"].startswith("~") and not hosts["train"].startswith("~")


def test_recomputation_keeps_its_ranges_in_a_repeat(python):
    results, steps = train(python, "checkpoint", [*BUDGET, "--no-memory"])

    assert results.counts["unsampled_transfers"] == 0
    calls = {path: count for path, count in results.column("calls").items() if path != "train"}
    assert any("recompute" in path for path in calls)
    assert {count % steps for count in calls.values()} == {0}
    assert {count % steps for count in spins(results, "train").values()} == {0}


def test_a_window_waits_for_a_step_whose_modules_are_followed(python):
    results, steps = train(python, "plain", ["--budget", "2%", "--max-gap", "1s"], windows=2)

    assert spins(results, "train") == passes(steps, steps) | {"forward > Model": 32 * steps}


def test_no_pass_is_a_repeat_where_a_backward_one_reaches_into_an_earlier_step(python):
    results, steps = train(python, "tangled", BUDGET)

    assert results.counts["repeated_launches"] == 0 and results.counts["unsampled"] > 0
    assert spins(results, "train") == passes(steps, steps) | {"forward > Model": 32 * steps}


def test_a_snapshot_from_outside_leaves_a_pass_its_modules(python):
    results, steps = train(python, "watched", BUDGET)

    assert len(list((results.folder / "snapshots").iterdir())) == 3
    assert spins(results, "train") == passes(steps, steps) | {"forward > Model": 32 * steps}


def test_the_last_repeat_keeps_its_modules_when_a_program_no_longer_needs_any(python):
    results, steps = train(python, "slowing", ["--budget", "1%"])

    assert spins(results, "train") == passes(steps, steps) | {"forward > Model": 32 * steps}
