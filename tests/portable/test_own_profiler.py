"""A profiler that the program starts works as it does alone, and our totals stay right."""

import json
import shutil

import pytest
from harness.python import needs

CALLS = {"before": 1, "during": 3, "between": 2, "after": 1}
each_profiler = pytest.mark.parametrize(
    "profiler", ["old_kineto", "new_kineto", "teardown", "plain"]
)
each_with_graphs = pytest.mark.parametrize("graphs", [[], ["graphs"]], ids=str)


def program(rig, how="loaded"):
    folder = rig.libcupti.parent
    linked = ["-DLINKED", "-Wl,--no-as-needed", str(rig.libcupti), f"-Wl,-rpath,{folder}"]
    return rig.program("own_profiler", *(linked if how == "linked" else []))


def env(rig, more=None):
    return {"KERNTALLY_CUPTI": rig.libcupti, "GUESTS_CUPTI": rig.libcupti} | (more or {})


def periods(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def check_periods(process, profiler, graphs):
    is_plain = profiler == "plain"
    assert len(periods(process)) == 3
    for period in periods(process):
        assert 19_000 < period.pop("shortest") < 24_000
        # Every call to the real driver has a link, and only launches do on the stand-in.
        assert period.pop("links") in ([0] if is_plain else range(100, 110))
        assert period == {
            "spins": 103 if graphs else 100,
            "others": 0,
            "untimely": 0,
            "memsets": 0 if is_plain else 1,
            "graphs": 0,
            "launches": 100 if is_plain else 0,
        }


def check_totals(results, graphs, calls=CALLS, most_unknown=0):
    for name, count in calls.items():
        row, kernels = results.ranges[name], count * (103 if graphs else 100)
        assert (row["calls"], row["kernels"]) == (count, kernels)
        unknown = row["unknown_kernels"] or 0
        assert unknown <= most_unknown and 20_000 <= row["gpu_ns"] / (kernels - unknown) < 23_000
        if graphs:
            assert results.ranges[f"{name} > layer"]["kernels"] == 3 * count
    assert results.run["warnings"] == [] and "(lost)" not in results.ranges


@each_profiler
@each_with_graphs
@pytest.mark.timed
def test_each_profiler_gets_that_alone(rig, profiler, graphs):
    if rig.is_real and graphs and profiler == "plain":
        pytest.skip("CUPTI gives a graph's kernels no time when they run one at a time")
    check_periods(rig.execute(program(rig), profiler, *graphs, env=env(rig)), profiler, graphs)


@each_profiler
@each_with_graphs
@pytest.mark.parametrize("how", ["linked", "loaded"])
@pytest.mark.parametrize("way", ["run", "env"])
@pytest.mark.timed
def test_both_get_the_kernels(rig, profiler, graphs, how, way):
    results = rig.load(way, program(rig, how), profiler, *graphs, env=env(rig))

    check_periods(results.process, profiler, graphs)
    check_totals(results, graphs)
    assert results.counts["switches"] == 0


@each_profiler
@each_with_graphs
@pytest.mark.timed
def test_a_budget_detaches_between_the_periods_and_times_them_whole(rig, profiler, graphs):
    words = [program(rig), profiler, "gaps", *graphs]
    results = rig.run(*words, flags=["--budget=0.01%"], env=env(rig))

    check_periods(results.process, profiler, graphs)
    check_totals(results, graphs)
    assert results.counts["detaches"] == 3 and results.ranges["during"]["estimated"] == "false"


@pytest.mark.parametrize("flags", [[], ["--no-detach"]], ids=str)
@pytest.mark.timed
def test_a_profiler_works_in_a_pause_and_ends_none(rig, flags):
    words = [program(rig), "old_kineto", "graphs", *([] if flags else ["gaps"])]
    results = rig.run(*words, flags=["--start-paused", *flags], env=env(rig))

    check_periods(results.process, "old_kineto", graphs=True)
    assert results.counts["kernels"] == 0


@pytest.mark.timed
def test_a_profiler_that_loads_another_copy_of_cupti_gets_ours(rig, each_cupti):
    another = shutil.copy(rig.libcupti, rig.folder / "libcupti.so")
    variables = env(rig, {"GUESTS_CUPTI": another} | each_cupti)
    results = rig.run(program(rig), "teardown", "graphs", env=variables)

    check_periods(results.process, "teardown", graphs=True)
    check_totals(results, graphs=True)


@pytest.mark.parametrize("flag", ["--no-memory", "--api"])
@pytest.mark.timed
def test_our_flags_change_nothing_for_it(rig, flag):
    results = rig.run(program(rig), "teardown", flags=[flag], env=env(rig))

    check_periods(results.process, "teardown", graphs=False)
    check_totals(results, graphs=False)
    assert results.counts["transfers"] == (0 if flag == "--no-memory" else 7)


@pytest.mark.parametrize("how", ["linked", "loaded"])
@pytest.mark.timed
def test_a_profiler_may_start_before_cuda_does(rig, how):
    results = rig.run(program(rig, how), "old_kineto", "early", env=env(rig))

    assert [it.get("contexts") or it["spins"] for it in periods(results.process)] == [1, *[100] * 3]
    check_totals(results, graphs=False)


@each_profiler
@pytest.mark.timed
def test_its_forced_flush_takes_no_time_from_another_threads_kernels(rig, profiler):
    results = rig.run(program(rig), profiler, "beside", env=env(rig))

    assert [period["spins"] for period in periods(results.process)] == [100] * 3
    assert results.ranges["beside"]["kernels"] > 3 and results.counts["untimed"] == 0


@pytest.mark.parametrize("profiler", ["old_kineto", "new_kineto", "teardown"])
@pytest.mark.timed
def test_a_launch_that_outlasts_its_period_takes_no_kernel_from_it(rig, profiler):
    results = rig.run(program(rig), profiler, "late", env=env(rig))

    assert [period["spins"] for period in periods(results.process)] == [100] * 3
    check_totals(results, graphs=False)
    assert results.ranges["late"]["kernels"] == 3


@pytest.mark.parametrize("how", ["linked", "loaded"])
@pytest.mark.timed
def test_it_works_with_kerntally_turned_off(rig, how):
    library = rig.kerntally("env", "--library").stdout.strip()
    variables = env(rig, {"LD_PRELOAD": library, "KERNTALLY": 0})

    check_periods(rig.execute(program(rig, how), "plain", env=variables), "plain", graphs=False)


@pytest.mark.timed
def test_a_forked_child_may_call_cupti_and_is_not_profiled_for_that(rig):
    results = rig.run(program(rig, "linked"), "new_kineto", "fork", env=env(rig))

    check_periods(results.process, "new_kineto", graphs=False)
    assert len(results.run["processes"]) == 1 and results.run["warnings"] == []


@pytest.mark.parametrize("flags", [[], ["--graphs=whole"]], ids=str)
@pytest.mark.timed
def test_one_that_times_whole_graphs_gets_those(rig, flags):
    results = rig.run(program(rig), "whole_graphs", "graphs", flags=flags, env=env(rig))

    assert [(it["spins"], it["graphs"]) for it in periods(results.process)] == [(100, 1)] * 3
    assert results.ranges["during"]["kernels"] == (303 if flags else 309)
    assert ("sees no kernel in a graph" in " ".join(results.run["warnings"])) == bool(flags)


@pytest.mark.parametrize("budget", [[], ["--budget=0.01%"]], ids=str)
@pytest.mark.parametrize("profiler", ["counters", "counters_in_callback"])
@pytest.mark.timed
def test_timing_is_left_to_one_that_reads_counters_and_the_report_says_so(rig, profiler, budget):
    results = rig.run(program(rig), profiler, "graphs", flags=budget, env=env(rig), complete=None)

    assert [period["memsets"] for period in periods(results.process)] == [1] * 3
    during = results.ranges["during"]
    assert (during["calls"], during["timed_kernels"]) == (3, 0)
    if budget:
        assert during["gpu_ns"] == pytest.approx(309 * 20_500, rel=0.05)
    else:
        assert (during["gpu_ns"], during["unknown_kernels"]) == (None, 303)
    # A budget has not timed the shape of a kernel that follows a memset.
    others = {name: CALLS[name] for name in ["before", "between", "after"]}
    check_totals(results, graphs=True, calls=others, most_unknown=2 if budget else 0)
    (process,) = results.run["processes"]
    assert process["yielded_ns"]["own_profiler"] > 3 * 2_000_000
    assert "while own_profiler needed CUPTI" in results.process.stderr


@pytest.mark.timed
def test_no_kernel_is_replayed_for_counters_while_it_runs(rig):
    flags = ["--metrics", "dram__bytes.sum", "--metrics-range", "during"]
    results = rig.run(program(rig), "new_kineto", flags=flags, env=env(rig), complete=None)

    check_periods(results.process, "new_kineto", graphs=False)
    assert "the program's own profiler is running" in " ".join(results.process.stderr.split())


def test_a_function_that_is_withheld_is_missing_in_the_usual_way(python):
    program = """
        import ctypes, os
        cupti = ctypes.CDLL(os.environ["GUESTS_CUPTI"])
        print(hasattr(cupti, "cuptiActivityEnable"), hasattr(cupti, "cuptiActivityEnable_v2"))
    """
    results = python.launched(program, env=env(python.rig), complete=None)

    assert results.process.stdout.split() == ["True", "False"]


PROTON = """
    import json, os, sys
    import gpu, kerntally

    def spins(node):
        own = node["metrics"].get("count", 0) if node["frame"]["name"] == "spin" else 0
        return own + sum(map(spins, node["children"]))

    def work(name):
        with kerntally.annotate(name):
            for _ in range(5):
                gpu.spin(20)

    def period():
        import triton
        from triton._C.libproton import proton

        os.environ["TRITON_CUPTI_LIB_PATH"] = triton.knobs.proton.cupti_lib_dir
        session = proton.start("proton", "shadow", "tree", "cupti", "")
        work("during")
        proton.finalize(session, "hatchet")
        print(spins(json.load(open("proton.hatchet"))[0]))
"""


def test_proton_beside_kerntally_run(python):
    needs("triton")
    results = python.launched(PROTON + "\n    for _ in range(3): work('outside'), period()")

    assert results.process.stdout.split() == ["5"] * 3
    assert results.kernel_counts() == {"outside": 15, "during": 15}


def test_proton_that_is_imported_after_a_profile_block_and_runs_in_the_next(python):
    needs("triton")
    blocks = """
    with kerntally.profile():
        work("first")
    period()
    with kerntally.profile() as profile:
        period(), work("last")
    print(*profile.ranges().set_index("path").kernels[["during", "last"]])
    period()
    """
    assert python.alone(PROTON + blocks).stdout.split() == ["5"] * 5


def test_ranges_reach_both_when_nvtx_is_first_used_under_proton(python):
    needs("triton", "torch")
    program = """
    from torch.cuda.nvtx import range as nvtx_range
    gpu.start()
    def work(name):
        with nvtx_range(name):
            gpu.spin(20)
    period(), work("after")
    print(json.load(open("proton.hatchet"))[0]["children"][0]["frame"]["name"])
    """
    results = python.launched(PROTON + program)

    assert results.process.stdout.split() == ["1", "during"]
    assert results.kernel_counts() == {"during": 1, "after": 1}


def test_proton_does_not_take_nvtx_from_a_library_that_is_first_used_after_it(python):
    needs("triton", "torch")
    program = """
    period()
    import torch
    with torch.cuda.nvtx.range("after"):
        gpu.spin(20)
    """
    results = python.launched(PROTON + program, env={"TRITON_ENABLE_NVTX": 0})

    assert results.kernel_counts() == {"during": 5, "after": 1}
