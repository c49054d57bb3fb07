import re

import pytest
from harness.rig import WAYS_TO_LOAD


@pytest.mark.parametrize("way", WAYS_TO_LOAD)
@pytest.mark.timed
def test_kernels_go_to_the_range_that_launched_them(rig, way):
    results = rig.load(way, rig.program("timing"))

    launch, sleep, overlap = (results.ranges[name] for name in ["launch", "sleep", "overlap"])
    assert launch["gpu_ns"] == rig.near(50_000)
    assert launch["host_ns"] < launch["gpu_ns"]
    assert (sleep["kernels"], sleep["gpu_ns"]) == (0, 0)
    assert sleep["host_ns"] >= 80_000_000
    assert overlap["gpu_ns"] == rig.near(20_000, kernels=2)
    # The second kernel starts one launch call after the first.
    assert 9_990_000 <= overlap["busy_ns"] <= 10_100_000 + overlap["host_ns"]
    assert results.process.stdout == "the program's own output\n"


def test_every_kind_of_launch_is_followed(rig):
    results = rig.run(rig.program("launches"))

    once = ["plain", "extended", "cooperative", "per-thread", "legacy"]
    assert results.kernel_counts() == dict.fromkeys(once, 1) | {"replay": 3}
    counts = results.counts
    assert (counts["launches"], counts["kernels"], counts["failed_launches"]) == (6, 8, 1)


def test_all_of_nvtx_works_without_cuda(rig):
    results = rig.run(rig.program("nvtx_forms"))

    assert results.column("calls") == {
        "narrow": 1,
        "narrow > wide é😀": 1,
        "narrow > wide é😀 > extended": 1,
        "io:read": 1,
        "io:read > net:send": 1,
        "registered": 1,
        "started": 3,
        "io:started": 1,
        "own stack": 1,
        "(no range)": 0,
        "popped at exit": 1,
        "popped at exit > never ended": 1,
    }
    assert 20_000_000 <= results.ranges["narrow"]["host_ns"] <= results.run["duration_ns"]
    assert results.counts["unbalanced_pops"] == 0
    assert {row["mark"]: row["count"] for row in results.table("marks.csv")} == {
        "mark": 3,
        "io:mark": 1,
    }
    assert results.run["processes"][0]["cupti"] is None


@pytest.mark.parametrize("order", ["nvtx-first", "cuda-first"])
def test_loading_in_either_order_and_more_than_once(rig, order):
    results = rig.load("env", rig.program("load_order"), order, rig.program("libplugin"))

    assert results.column("calls") == {
        "program": 1,
        "program > constructor": 1,
        "program > plugin": 1,
    }
    assert results.kernel_counts() == {"program > plugin": 1}


def test_a_warm_hook_never_allocates(rig):
    results = rig.run(rig.program("allocations"))

    cold, warm = map(int, results.process.stdout.split())
    assert cold > 0, "the counter does not see the library"
    assert warm == 0
    assert results.kernel_counts() == {"narrow": 10_500}


@pytest.mark.timed
def test_child_processes_are_followed_and_merged(rig):
    steps = rig.program("steps")
    results = rig.run("sh", "-c", f"{steps} 2 && cd / && {steps} 3")

    assert len(results.run["processes"]) == 2
    assert results.ranges["step"]["calls"] == 5
    assert results.ranges["step"]["gpu_ns"] == rig.near(4500, kernels=15)


def test_run_json_names_the_device_and_cupti(rig):
    run = rig.run(rig.program("steps"), 1, 7, status=7, env={"SECRET_TOKEN": "hunter2"}).run

    (process,) = run["processes"]
    assert run["exit_status"] == {"code": 7, "signal": None}
    assert run["command"][1:] == ["1", "7"]
    assert process["devices"][0]["name"] and len(process["devices"][0]["uuid"]) == 40
    assert "libcupti" in process["cupti"]["library"]
    assert "hunter2" not in str(run)


@pytest.mark.timed
def test_doctor_proves_the_path(rig):
    lines = rig.kerntally("doctor").stdout.splitlines()

    verdicts = dict(line.split()[:2] for line in lines if line[:1].strip())
    assert [verdicts[part] for part in ["driver", "GPUs", "libcupti", "profile"]] == ["ok"] * 4
    assert "timed at 2.00 ms" in lines[-1]


def test_the_drivers_thread_does_not_swallow_the_workloads_end(rig):
    """With that thread open to SIGCHLD, one run in three waited for ever."""
    for _ in range(10):
        rig.execute("timeout", "60", rig.command, "demo")


@pytest.mark.timed
def test_demo_measures_its_workload(rig):
    shown = rig.kerntally("demo", "-o", "demo").stdout

    assert "recorded" not in shown
    assert shown.endswith("Complete: nothing was lost.\n")
    # Its kernels spin for 425 ms in all, and on a real GPU each reads a little longer.
    (milliseconds,) = re.findall(r"GPU time (\d+) ms in 2,050 kernels", shown)
    assert 425 <= int(milliseconds) <= (429 if rig.is_real else 425)
