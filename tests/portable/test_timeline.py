import os
import signal
import time

import pytest
from harness import trace
from harness.rig import parse_csv


@pytest.mark.parametrize(
    "program",
    [["decode"], ["details"], ["graphs"], ["backward"], ["nvtx_forms"], ["timing"]],
    ids=str,
)
def test_slices_equal_the_csv_files(rig, program):
    results = rig.run(rig.program(*program), flags=["--timeline"])
    slices = trace.convert(rig)

    assert slices
    trace.check_against_csv(slices, results)
    theirs = parse_csv(rig.report("out", "--report", "nvtx_gpu_proj_sum", "--format", "csv"))
    assert trace.add_up((s.name, 1, s.duration) for s in slices if s.category == "projection") == {
        row["Range"].removeprefix(":"): (row["Range Instances"], row["Total Proj Time (ns)"])
        for row in theirs
    }


def test_an_arrow_leads_from_each_launch_to_its_kernels(rig):
    results = rig.run(rig.program("decode"), flags=["--timeline"])
    slices = trace.convert(rig)

    launches = {s.flows[0]: s for s in slices if s.category == "launch"}
    kernels = [s for s in slices if s.category == "kernel"]
    assert len(launches) == results.counts["launches"] == 200
    assert {s.flows[0] for s in kernels} == launches.keys()
    # Both are on the wall clock. CUPTI maps the GPU's onto it only so well.
    assert all(-50_000 < s.start - launches[s.flows[0]].start < 10**10 for s in kernels)
    assert all(s.depth == 1 and s.shelf[1] == "decode" for s in launches.values())


def test_each_thread_and_stream_has_a_track(rig):
    rig.run(rig.program("backward"), flags=["--timeline"])
    slices = trace.convert(rig)

    assert len({s.shelf for s in slices if s.category == "kernel"}) == 4
    assert len({s.track for s in slices if s.category == "launch"}) == 5
    assert {s.shelf[1] for s in slices if (s.category, s.name) == ("range", "MulBackward0")} == {
        "pt_autograd_0"
    }


def test_a_killed_run_converts(rig):
    command = ["--timeline", "-o", "out", "--", "timeout", "-s", "KILL", 60, rig.program("steps")]
    launcher = rig.start(rig.command, "run", *command, 10**9, start_new_session=True)
    deadline = time.monotonic() + 50
    while sum(f.stat().st_size for f in rig.folder.glob("out/*/timeline.tally")) < 200_000:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    (file,) = rig.folder.glob("out/*/timeline.tally")
    os.kill(int(file.parent.name.split("-")[-2]), signal.SIGKILL)
    launcher.communicate()
    file.write_bytes(file.read_bytes()[:-7])

    assert "was killed" in rig.kerntally("timeline", "out").stderr
    assert sum(s.name == "step" for s in trace.read(rig.folder / "trace.pftrace")) > 100


def test_steps_and_idle_time_have_tracks(python, rig):
    program = """
        import time, gpu, kerntally

        for _ in range(8):
            with kerntally.annotate("step"):
                with kerntally.annotate("data loading"):
                    time.sleep(0.01)
                gpu.spin(1000)
        gpu.library.finish()
    """
    results = python.launched(program, flags=["--timeline"])
    slices, steps = trace.convert(rig), results.run["steps"]

    timed = [s.duration for s in slices if (s.category, s.name) == ("step", "step")]
    assert (len(timed), sum(timed) // len(timed)) == (steps["timed"], steps["wall_mean_ns"])
    idle = [(s.name, s.details["range"], s.duration) for s in slices if s.category == "idle"]
    assert trace.add_up((it[:2], 0, it[2]) for it in idle) == trace.add_up(
        ((row["cause"], row["path"]), 0, row["idle_ns"]) for row in results.table("idle.csv")
    )
