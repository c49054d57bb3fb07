"""`run --metrics`. A GPU's counters serve one process at a time, so all of these are `timed`."""

from unittest.mock import ANY

import pytest

ONE_PASS, TIME = "sm__ctas_launched.sum", "gpu__time_duration.sum"
SEVERAL_PASSES = f"{ONE_PASS},roofline"
BYTES = 1024 * 1024

each_way = pytest.mark.parametrize("metrics", [ONE_PASS, SEVERAL_PASSES], ids=["once", "replayed"])


def count(rig, scenario, metrics=SEVERAL_PASSES, *flags, **options):
    flags = ["--metrics", metrics, "--metrics-range", "step", *flags]
    return rig.run(rig.program("replayed"), scenario, flags=flags, **options)


def readings(results, metric=ONE_PASS, column="total"):
    rows = results.table("metrics.csv")
    return {row["path"]: float(row[column]) for row in rows if row["metric"] == metric}


def tally(results):
    """The program's own result, and the launches with and without counters."""
    return int(results.process.stdout), results.counts["replayed"], results.counts["uncounted"]


@pytest.mark.timed
@each_way
def test_the_first_calls_get_counters_and_the_others_times(rig, each_cupti, metrics):
    results = count(rig, "steps", metrics, "--metrics-calls", "2", env=each_cupti)

    assert tally(results) == (5, 4, 0), results.process.stderr
    assert readings(results) == {"step": 2, "step > inner": 1024 + 512}
    assert readings(results, column="min") == {"step": 1, "step > inner": 512}
    assert results.kernel_counts() == {"setup": 1, "step": 2, "step > inner": 2}
    step = results.ranges["step"]
    assert step["calls"] == 4 and step["self_gpu_ns"] == rig.near(200, 2)
    assert "4 kernels replayed" in results.process.stderr


@pytest.mark.timed
def test_a_roofline_has_the_kernels_own_traffic_and_operations(rig, each_cupti):
    results = count(rig, "steps", f"roofline,smsp__inst_executed.sum,{TIME}", env=each_cupti)

    print(readings(results, TIME))
    assert readings(results, TIME)["step"] == rig.near(100, 2)
    rows = [row for row in results.table("metrics.csv") if row["kernel"] == "increment"]
    found = {row["metric"]: (float(row["mean"]), row["unit"]) for row in rows}
    print(found)
    assert found.pop("operations.sum") == (BYTES / 4, "op")
    assert found.pop("dram__bytes.sum") == (pytest.approx(BYTES, rel=0.1), "byte")
    assert found.pop("operations_per_byte.ratio") == (pytest.approx(0.25, rel=0.1), "op/byte")
    # Timing would add its own.
    assert found.pop("smsp__inst_executed.sum")[0] / (BYTES / 4 / 32) in range(8, 16)
    assert [unit for value, unit in found.values() if 0 < value < 100] == ["%"] * 3
    shown = rig.report("out", "--by", "metric")
    assert "increment in step > inner" in shown and "operations.sum" in shown


@pytest.mark.timed
@each_way
def test_every_form_of_launch_is_counted(rig, each_cupti, metrics):
    results = count(rig, "forms", metrics, env=each_cupti)

    assert tally(results) == (2, 2, 0)
    assert readings(results) == {"step > extended": 2, "step > cooperative": 3}


@pytest.mark.timed
@pytest.mark.parametrize(
    ("scenario", "metrics", "expected", "timed", "reason"),
    [
        ("graph", SEVERAL_PASSES, (3, 1, 1), 2, "a CUDA graph's kernels"),
        ("communication", ONE_PASS, (2, 2, 1), 1, "communicates with other processes"),
        ("communication", SEVERAL_PASSES, (2, 1, 2), 2, "shares GPU memory"),
        ("shared", SEVERAL_PASSES, (1, 0, 1), 1, "shares GPU memory"),
        ("shared", ONE_PASS, (1, 1, 0), 0, "1 kernel replayed"),
        ("pinned", SEVERAL_PASSES, (1, ANY, 2), None, "writes pinned host memory"),
    ],
)
def test_what_cannot_be_replayed_is_skipped(rig, scenario, metrics, expected, timed, reason):
    results = count(rig, scenario, metrics, "--metrics-calls", "3")

    assert tally(results) == expected and reason in results.process.stderr
    assert timed in (None, results.ranges["step"]["kernels"])


@pytest.mark.timed
@pytest.mark.parametrize(("scenario", "expected"), [("busy", (3, 0, 3)), ("long", (1, 1, 2))])
def test_a_kernel_that_goes_on_is_not_waited_for(rig, scenario, expected):
    results = count(rig, scenario, SEVERAL_PASSES, "--metrics-timeout", "200ms")

    assert tally(results) == expected
    assert "stayed busy for longer than --metrics-timeout" in results.process.stderr
    assert readings(results) == {}


@pytest.mark.timed
@each_way
def test_other_threads_keep_their_results_and_stay_out_of_the_counters(rig, each_cupti, metrics):
    results = count(rig, "others", metrics, "--metrics-calls", "3", env=each_cupti)

    assert tally(results) == (4, 3, 0)
    assert readings(results) == {"step": 3 * 1024}


@pytest.mark.timed
@each_way
def test_threads_in_the_range_take_turns(rig, metrics):
    results = count(rig, "together", metrics, "--metrics-calls", "100")

    assert tally(results) == (12, 12, 0)
    assert readings(results) == {"step": 12 * 1024}


@pytest.mark.timed
def test_skipped_launches_stay_out_of_other_threads_turns(rig):
    results = count(rig, "crowd", SEVERAL_PASSES, "--metrics-calls", "12")

    assert tally(results) == (0, 0, 1200) and results.ranges["step"]["kernels"] == 1200


@pytest.mark.timed
@pytest.mark.parametrize("calls", [2, 3])
def test_letting_go_of_the_counters_does_not_wait_for_the_gpu(rig, calls):
    results = count(rig, "afterwards", ONE_PASS, "--metrics-calls", calls)

    assert tally(results) == (2, 2, 0) and results.ranges["(no range)"]["kernels"] == 2


@pytest.mark.timed
def test_a_child_that_is_forked_during_a_replay_goes_on(rig):
    assert tally(count(rig, "fork")) == (0, 1, 0)


@pytest.mark.timed
def test_counters_go_on_after_a_device_reset(rig, each_cupti):
    results = count(rig, "reset", SEVERAL_PASSES, "--metrics-calls", "2", env=each_cupti)

    assert tally(results) == (1, 2, 0)
    assert readings(results) == {"step": 2 * 1024}


def test_an_unknown_metric_is_refused_before_the_program_runs(rig):
    flags = ["--metrics", "dram__byte.sum", "--metrics-range", "step"]
    done = rig.kerntally("run", *flags, "--", "echo", "it ran", status=None)

    assert done.returncode and done.stdout == ""
    assert 'no metric "dram__byte.sum" (nearest: dram__bytes.sum' in done.stderr
    assert list(rig.folder.iterdir()) == []


def test_the_gpus_metrics_are_listed(rig, each_cupti):
    rig.env |= each_cupti
    listed = rig.kerntally("metrics", "^dram__bytes\\.", "--format", "csv").stdout

    assert listed.startswith("metric,unit,description") and "\ndram__bytes.sum,byte," in listed
    assert "sm__" not in listed and "roofline" in rig.kerntally("metrics").stdout
