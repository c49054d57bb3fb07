"""Counters against Nsight Compute's, and in real programs."""

import csv
import json
import shutil
import statistics

import pytest
from portable.test_benchmark_counters import check_communication, check_graph, check_sweep, counting
from portable.test_benchmarks import bench

METRICS = [
    "dram__bytes.sum",
    "smsp__inst_executed.sum",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
]
pytestmark = pytest.mark.timed


@pytest.fixture
def ncu(toolkit):
    return shutil.which("ncu") or pytest.skip("ncu is not on the PATH")


def profiled(rig, ncu, program, metrics):
    """The units, and a row for each kernel in the range `step`."""
    words = [ncu, "--clock-control", "none", "--metrics", ",".join(metrics), "--nvtx"]
    words += ["--nvtx-include", "step/", "--csv", "--page", "raw", "--print-units", "base"]
    lines = rig.execute(*words, *program, "ranges", env={"LC_ALL": "C"}).stdout.splitlines()
    units, *rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return units, rows


def reference(rig, ncu, program):
    """The mean and the unit of each, over the four steps."""
    units, rows = profiled(rig, ncu, program, METRICS)
    assert len(rows) == 8
    return {
        f"{name} {it}": [statistics.fmean(float(row[it]) for row in rows[first::2]), units[it]]
        for first, name in enumerate(["copy", "product"])
        for it in METRICS
    }


def test_all_three_ways_agree_with_nsight_compute(rig, python, script, ncu):
    program = [python.path, script("counted", "torch")[1]]
    expected = reference(rig, ncu, program)
    flags = ["--metrics", ",".join(METRICS), "--metrics-range", "step", "--metrics-calls", "4"]
    results = rig.run(*program, "ranges", flags=flags)
    rows = results.table("metrics.csv")
    found = {
        "run": {f"{it['path'][7:]} {it['metric']}": [float(it["mean"]), it["unit"]] for it in rows}
    }
    digests = results.process.stdout.split()
    for tool in ["cupti", "ncu"]:
        digest, means = rig.execute(*program, tool, *METRICS, env=python.env()).stdout.splitlines()
        found[tool] = json.loads(means)
        digests.append(digest)

    for key, (value, unit) in expected.items():
        errors = (f"{way} {means[key][0] / value - 1:+.2%}" for way, means in found.items())
        print(f"{key}: {value:,.2f} {unit};", *errors)
    near = {key: [pytest.approx(value, rel=0.05), unit] for key, (value, unit) in expected.items()}
    assert found == dict.fromkeys(found, near)
    assert digests == [rig.execute(*program, "ranges").stdout.strip()] * 3


def test_launch_metrics_are_those_of_nsight_compute(rig, python, script, ncu):
    program = [python.path, script("launch_shapes", "torch")[1]]
    names = python.printed(bench("from kerntally._bench.gpu.launches import NAMES; show(NAMES)"))
    units, rows = profiled(rig, ncu, program, names)
    found = json.loads(rig.execute(*program, *names, env=python.env()).stdout)

    # It prints two decimals, and before Hopper it has no metrics of clusters.
    compared = [it for it in names if it in units or "cluster" not in it or "clusters" in found]
    differences = [
        f"{kernel}: {name} is {ours[name]}, and ncu's {[row.get(name), units.get(name)]}"
        for (kernel, ours), row in zip(found.items(), rows, strict=True)
        for name in compared
        if name not in row
        or [round(ours[name][0], 2), ours[name][1]] != [float(row[name]), units[name]]
    ]
    print(found, *differences, sep="\n")
    assert len(found) >= 7 and not differences


def test_training_gives_the_same_weights(rig, script):
    program = script("counted_training", "torch")
    flags = ["--metrics", "roofline", "--metrics-range", "step", "--metrics-calls", "2"]
    results = rig.run(*program, flags=flags)

    print(results.process.stderr)
    assert results.process.stdout == rig.execute(*program).stdout
    assert results.counts["uncounted"] == 0
    # Two of the twelve steps were replayed, and so are in no count of kernels.
    assert results.ranges["step > tensor cores"]["kernels"] == 10
    in_step, rest = divmod(results.ranges["step"]["kernels"], 10)
    assert in_step > 10 and rest == 0
    rows = [row for row in results.table("metrics.csv") if row["metric"] == "operations.sum"]
    (tensor,) = (float(row["mean"]) for row in rows if row["path"] == "step > tensor cores")
    assert tensor == pytest.approx(2 * 1024**3, rel=0.01)
    backward = sum(float(row["total"]) for row in rows if row["path"] == "step > backward")
    # Three products in each of two steps.
    assert backward == pytest.approx(6 * 2 * 256 * 512 * 512, rel=0.1)


def test_every_kind_of_memory_is_changed_once(rig, cuda_program, each_cupti):
    flags = ["--metrics", "roofline", "--metrics-range", "step"]
    results = rig.run(cuda_program("memory_kinds"), flags=flags, env=each_cupti)

    assert results.process.stdout == "1 1 1 1\n"
    assert "writes pinned host memory" in results.process.stderr, results.process.stderr
    assert (results.counts["replayed"], results.counts["uncounted"]) == (4, 1)


@pytest.mark.parametrize(("metrics", "expected"), [("roofline", [0, 3]), (METRICS[0], [3, 0])])
def test_another_process_loses_no_write(rig, script, metrics, expected):
    flags = ["--metrics", metrics, "--metrics-range", "step"]
    results = rig.run(*script("counted_sharing", "torch"), flags=flags)

    counts = [process["counts"] for process in results.run["processes"]]
    assert results.process.stdout == "0 0\n"
    assert [sum(it[key] for it in counts) for key in ["replayed", "uncounted"]] == expected


@pytest.mark.parametrize("options", ["", "replay_mode='range'"])
def test_ncu_gives_the_same_frame(python, ncu, options):
    _, theirs = check_sweep(python, "DRAM", options, env={"KERNTALLY_TOOL": "ncu"})
    _, ours = check_sweep(python, "DRAM", options)

    assert theirs == ours


@pytest.mark.parametrize("mode", ["kernel", "range"])
def test_ncu_skips_and_counts_what_it_cannot_replay(python, ncu, mode):
    env = {"KERNTALLY_TOOL": "ncu"}
    skipped = check_communication(python, f"replay_mode={mode!r}", env=env)
    blocks, said = check_graph(python, mode, env=env)

    assert skipped == (["NaN", "NaN", 4], [2, 2, 0])
    assert blocks == [2, 3 if mode == "kernel" else "NaN", 5], said


def test_ncu_refuses_an_unknown_metric_and_a_late_start(python, ncu):
    program = """
        import ctypes

        if __import__("sys").argv[1] == "late":
            ctypes.CDLL("libcuda.so.1").cuInit(0)
        show(error_of(kernel(metrics=["dram__byte.sum"])(lambda: None)))
    """
    env = {"KERNTALLY_TOOL": "ncu"}
    typo, late = (python.printed(counting(program), it, env=env) for it in ["early", "late"])

    assert "nearest: dram__bytes.sum" in typo and "too late for Tool.NCU" in late
