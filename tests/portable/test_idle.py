"""Idle time, steps and findings, from a program's real calls to the report."""

import re

import pytest
from harness.python import SCRIPTS, needs
from harness.rig import parse_csv

PROGRAM = """
    import gc, time, gpu, kerntally

    class Slow:
        def __del__(self):
            time.sleep(0.02)

    def collect():
        cycle = Slow()
        cycle.itself = cycle
        del cycle
        gc.collect()

    gc.disable()
    gpu.start()
    for _ in range(8):
        with kerntally.annotate("step"):
            with kerntally.annotate("{name}"):
                {planted}
            gpu.spin(4000)
    gpu.library.finish()
"""


@pytest.mark.parametrize(
    "cause, name, planted",
    [
        ("data_loading", "data loading", "time.sleep(0.03)"),
        ("garbage_collection", "log", "collect()"),
    ],
)
def test_a_planted_cause_is_the_first_finding(python, cause, name, planted):
    program = PROGRAM.format(name=name, planted=planted)
    results = python.launched(program, flags=["--annotate", "python"])

    first, steps = results.run["findings"][0], results.run["steps"]
    assert (first["cause"], first["path"].split(" > ")[:2]) == (cause, ["step", name])
    assert (steps["name"], steps["count"]) == ("step", 8)
    assert "garbage collection" not in " ".join(results.ranges)


@pytest.mark.parametrize("cause, memory", [("pageable_copy", "pageable"), ("copy", "pinned")])
def test_a_copy_is_a_finding_by_its_kind_of_memory(python, cause, memory):
    planted = f"gpu.library.upload(1 << 26, {memory == 'pinned'})"
    results = python.launched(PROGRAM.format(name="input", planted=planted))

    findings = {it["cause"]: it["path"] for it in results.run["findings"] if "copy" in it["cause"]}
    assert findings == {cause: "step > input"}
    assert [row["host_memory"] for row in results.table("memory.csv")] == [memory]


def test_a_wait_is_blamed_for_the_work_that_it_exposes(python, rig):
    needs("pandas")
    planted = "gpu.spin(60_000); gpu.library.finish(); time.sleep(0.02)"
    results = python.launched(PROGRAM.format(name="log", planted=planted))

    findings = {(it["cause"], it["path"]) for it in results.run["findings"]}
    assert findings >= {("synchronization", "step > log"), ("host_work", "step > log")}
    (device,) = results.run["processes"][0]["devices"]
    span_ns = device["active"]["end"] - device["active"]["start"]
    assert device["busy_ns"] + device["idle_ns"] == span_ns
    assert sum(row["idle_ns"] for row in results.table("idle.csv")) == device["idle_ns"]
    assert results.ranges["step > log"]["host_p50_ns"] >= 0.99 * 80e6

    report = " ".join(rig.report("out").split())
    assert (
        "limited by the host" in report and ". Waiting for the GPU in step > log: up to" in report
    )
    assert "host_work in step > log" in rig.report("out", "--by", "idle")
    (row,) = parse_csv(rig.report("out", "--by", "idle", "--format", "csv", "--top", "1"))
    assert (row["path"], row["cause"]) == ("step > log", "host_work")
    frame = "import kerntally; print(kerntally.load('out').idle().idle_ns.sum())"
    assert python.printed(frame) == device["idle_ns"]


TRAINER = """import time, gpu
def train(annotate, names):
    gpu.start()
    for _ in range(8):
        for name in names:
            with annotate(name):
                time.sleep(0.001)
                gpu.library.launch(10)
        with annotate("optimizer"):
            gpu.library.launch(10_000)
        gpu.library.upload(1 << 26, False)
        time.sleep(0.02)
        gpu.library.launch(10)
    gpu.library.finish()
"""


def verdict(rig):
    """What each finding says before its time."""
    return re.findall(r"\d\. (.*?): up to", " ".join(rig.report("out").split()))


def test_findings_differ_and_name_the_library_when_one_call_runs_the_loop(python, rig):
    folder = rig.folder / "site-packages"
    folder.mkdir()
    (folder / "trainer.py").write_text(TRAINER)
    program = """import kerntally, string, trainer
trainer.train(kerntally.annotate, string.ascii_letters)"""
    env = {"PYTHONPATH": f"{SCRIPTS}:{folder}"}
    results = python.launched(program, env=env, flags=["--annotate", "python"])

    assert set(verdict(rig)) >= {
        "Work on the host in several ranges before program.py:2 > trainer.py:8",
        "Work on the host before program.py:2 > trainer.py:13",
        "Copying pageable memory at program.py:2 > trainer.py:11",
    }
    (scattered,) = [it for it in results.run["findings"] if it["scattered"]]
    assert (scattered["location"], scattered["library_location"]) == (
        "program.py:2",
        "trainer.py:8",
    )


def test_paths_that_differ_only_in_the_middle_are_not_cut(python, rig):
    program = """
        import time, gpu
        from kerntally import annotate

        gpu.start()
        for _ in range(8):
            with annotate("step"):
                for way, last in [("forward", "self"), ("backward", "self"), ("forward", "out")]:
                    with annotate(way), annotate("model"), annotate("attention"), annotate(last):
                        time.sleep(0.01)
                        gpu.spin()
        gpu.library.finish()
    """
    python.launched(program)

    assert set(verdict(rig)) >= {
        "Work on the host in step > forward > model > attention > self",
        "Work on the host in step > backward > model > attention > self",
        "Work on the host in step > … > attention > out",
    }


def test_following_collections_loses_no_interrupt_and_profiles_no_child(python):
    program = """
        import ctypes, functools, gc, os, signal, gpu

        class Interrupting:
            __del__ = functools.partial(ctypes.CDLL(None)["raise"], signal.SIGINT)

        gpu.spin()
        junk = [[] for _ in range(100_000)]
        if not (child := os.fork()):
            gc.collect()
            os._exit(0)
        os.waitpid(child, 0)
        try:
            cycle = Interrupting()
            cycle.itself = cycle
            del cycle
            gc.collect()
        except KeyboardInterrupt:
            print("interrupted")
    """
    results = python.launched(program, flags=["--annotate", "python"])
    assert (results.process.stdout, len(results.run["processes"])) == ("interrupted\n", 1)


def test_an_allocation_is_seen_where_its_function_is_looked_up_as_the_runtime_does(python):
    program = """
        import ctypes, gpu, kerntally

        gpu.spin()
        gpu.library.pinned.restype = ctypes.c_void_p
        memory = ctypes.c_void_p(gpu.library.pinned(1 << 26))
        with kerntally.annotate("free"):
            assert ctypes.CDLL("libcuda.so.1").cuMemFreeHost(memory) == 0
        gpu.spin()
    """
    idle = python.launched(program).table("idle.csv")
    assert [row["path"] for row in idle if row["cause"] == "allocation"] == ["free"]
