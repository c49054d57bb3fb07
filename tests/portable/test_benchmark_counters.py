"""Counters in `analyze.kernel`. `tests/simulated/test_ncu.py` and `tests/gpu` run the `check_`
functions under `Tool.NCU` too."""

import json
import re

import pytest

from .test_benchmarks import bench

PEAK = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
PRELUDE = """
        BLOCKS, TIME, DRAM = "sm__ctas_launched.sum", "gpu__time_duration.sum", "dram__bytes.sum"

        def increment(blocks):
            start()
            library.increment(blocks)

        def table(results):
            rows = results.to_dataframe().sort_values("n").groupby(["Annotation", "Metric"])
            return {" ".join(key): list(group.AvgValue) for key, group in rows}
"""

SWEEP = """
        @kernel(
            configs=[8, 2], runs=2, metrics=[BLOCKS, TIME, {more}], combine_kernel_metrics="sum",
            derive_metric=lambda blocks, *others: {{"threads": (256 * blocks, "thread")}},
            verbosity=0, {options}
        )
        def work(n):
            increment(100)
            with annotate("outer"):
                spin(100)
                with annotate("inner"):
                    increment(n)
                    increment(n)

        results = work()
        frame = results.to_dataframe()
        show([table(results), dict(zip(frame.Metric, frame.Unit)), list(frame.columns)])
"""


def counting(program):
    return bench(PRELUDE + program)


def check_sweep(python, more="", options="", **arguments):
    """Returns the means, and the frame's columns."""
    done = python.alone(counting(SWEEP.format(more=more, options=options)), **arguments)
    found, units, columns = json.loads(done.stdout.splitlines()[-1])

    print(found, done.stderr)
    assert "Warning" not in done.stderr
    assert found["inner sm__ctas_launched.sum"] == [4, 16]
    assert found["outer sm__ctas_launched.sum"] == [5, 17]
    assert found["inner threads"] == [1024, 4096]
    assert all(it > 100_000 for it in found["outer gpu__time_duration.sum"])
    assert units["sm__ctas_launched.sum"] == "block" and units["gpu__time_duration.sum"] == "ns"
    return found, columns


@pytest.mark.timed
@pytest.mark.parametrize("options", ["", "cache_control='none'", "replay_mode='range'"])
@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_sweep_gives_counters_beside_times(python, each_cupti, options, is_replayed):
    found, _ = check_sweep(python, f"{PEAK!r}, DRAM" * is_replayed, options, env=each_cupti)

    assert not is_replayed or all(0 < it < 100 for it in found[f"inner {PEAK}"])


@pytest.mark.timed
@pytest.mark.parametrize("mode", ["kernel", "range"])
def test_the_cache_is_emptied_for_every_pass_or_for_none(python, mode):
    program = f"""
        def work(n):
            increment(n)
            with annotate("a"):
                increment(n)

        metrics = [DRAM, {PEAK!r}]
        options = {{"metrics": metrics, "replay_mode": {mode!r}, "runs": 3}}
        both = [kernel(cache_control=it, **options)(work)(4096) for it in ["all", "none"]]
        show([table(it)["a " + DRAM][0] for it in both])
    """
    cold, warm = python.printed(counting(program))

    print(cold, warm)
    assert cold == pytest.approx(4 << 20, rel=0.1) and warm < cold / 10


@pytest.mark.timed
@pytest.mark.parametrize("options", ["cache_control='none'", "replay_mode='range'"])
def test_calls_that_are_passes_must_be_alike(python, each_cupti, options):
    program = f"""
        calls = __import__("itertools").count()

        @kernel(configs=[1, 2], metrics=[BLOCKS, {PEAK!r}], {options})
        def work(n):
            for name in "abcd"[: 3 if n == 1 and next(calls) == 3 else 4]:
                with annotate(name):
                    increment(ord(name))

        found = table(work())
        show([found[f"{{name}} {{BLOCKS}}"] for name in "abcd"])
    """
    done = python.alone(counting(program), env=each_cupti)

    assert json.loads(done.stdout, parse_constant=str) == [["NaN", ord(it)] for it in "abcd"]
    assert "did other work in a later call" in done.stderr


@pytest.mark.timed
def test_replays_leave_the_programs_results_and_the_times_alone(rig, python):
    program = """
        calls = []

        @kernel(metrics=[TIME, "roofline"], runs=3, combine_kernel_metrics="sum")
        def work(n):
            calls.append(n)
            with annotate("a"):
                increment(n)
            with annotate("b"):
                spin(100)

        found = table(work(16))
        show([library.increments(), len(calls), found["a operations.sum"], found["b " + TIME]])
    """
    increments, calls, operations, times = python.printed(counting(program))

    assert increments == calls == 7
    assert operations == [16 * 256] and times == [rig.near(100)]


@pytest.mark.timed
@pytest.mark.parametrize("size", [100, 8 << 20])
def test_no_write_is_lost_to_memory_that_was_pinned_earlier(python, size):
    program = f"""
        import ctypes, threading

        start()
        library.pinned.restype = ctypes.c_void_p
        _, pinned = (ctypes.c_long.from_address(library.pinned({size})) for _ in range(2))
        writes, is_over = [], threading.Event()

        def write():
            while not is_over.wait(0.001):
                pinned.value += 1
                writes.append(1)

        (writer := threading.Thread(target=write)).start()
        kernel(metrics=["roofline"])(annotate("a")(lambda: spin(200_000)))()
        is_over.set()
        writer.join()
        show(len(writes) - pinned.value)
    """
    done = python.alone(counting(program))

    assert done.stdout == "0\n" and "writes pinned host memory" in done.stderr


def check_communication(python, options="", **arguments):
    """Returns the blocks of an annotation that communicates, the one around it and one beside it,
    and in how many runs each got none."""
    program = f"""
        @kernel(runs=2, metrics=[BLOCKS], combine_kernel_metrics="sum", {options})
        def work(n):
            start()
            library.communicate()
            with annotate("step"):
                with annotate("reduce"):
                    increment(n)
                    library.communicate()
                with annotate("compute"):
                    increment(n)

        found = table(work(4))
        show([found[f"{{name}} {{BLOCKS}}"][0] for name in ["reduce", "step", "compute"]])
    """
    done = python.alone(counting(program), **arguments)
    blocks = json.loads(done.stdout, parse_constant=str)
    runs = {it["name"]: it["uncounted_runs"] for it in python.report()[0]["configs"][0]["variants"]}

    assert done.stderr.count("got no counters in 2 of 2 runs") == blocks.count("NaN")
    assert bool(re.search(r"\bcommunicat", done.stderr)) == ("NaN" in blocks)
    return blocks, [runs[name] for name in ["reduce", "step", "compute"]]


@pytest.mark.timed
def test_communication_is_skipped_and_counted(python):
    assert check_communication(python) == (["NaN", "NaN", 4], [2, 2, 0])


@pytest.mark.timed
def test_a_range_covers_communication_since_it_replays_no_kernel(python):
    assert check_communication(python, 'replay_mode="range"') == ([5, 9, 4], [0, 0, 0])


def check_graph(python, mode, **arguments):
    """Returns the blocks of a kernel, a graph and another kernel, and the standard error."""
    program = f"""
        @kernel(metrics=[BLOCKS], combine_kernel_metrics="sum", replay_mode={mode!r})
        def work(n):
            start()
            with annotate("before"):
                increment(2)
            with annotate("graph"):
                library.replay()
            with annotate("after"):
                increment(5)

        found = table(work(1))
        show([found[f"{{name}} {{BLOCKS}}"][0] for name in ["before", "graph", "after"]])
    """
    done = python.alone(counting(program), **arguments)
    return json.loads(done.stdout, parse_constant=str), done.stderr


@pytest.mark.timed
@pytest.mark.parametrize(("mode", "blocks", "uncounted"), [("kernel", "NaN", 1), ("range", 3, 0)])
def test_a_graph_has_counters_only_as_a_range(python, mode, blocks, uncounted):
    found, said = check_graph(python, mode)

    assert found == [2, blocks, 5]
    assert (
        said.count("'graph' got no counters in 1 of 1 runs with n=1: a CUDA graph's") == uncounted
    )
    assert python.report()[0]["configs"][0]["variants"][1]["uncounted_runs"] == uncounted


@pytest.mark.timed
def test_wrong_metrics_are_refused_before_the_function_runs(python):
    program = """
        def work():
            raise SystemExit("it ran")

        show([
            error_of(kernel(metrics=["dram__byte.sum"])(work)),
            error_of(kernel(metrics=["dram__bytes"])(work)),
            error_of(kernel(metrics=["device__attribute_l2s_count"])(work)),
            error_of(kernel(metrics=["roofline"], replay_mode="range")(work)),
        ])
    """
    typo, bare, foreign, patched = python.printed(counting(program))

    assert typo.startswith("InvalidArgumentError") and "nearest: dram__bytes.sum" in typo
    assert "nearest: dram__bytes.sum" in bare and "only Nsight Compute" in foreign
    assert 'needs replay_mode="kernel"' in patched


@pytest.mark.timed
def test_a_combiner_gets_all_the_metrics_of_a_kernel_at_once(python):
    program = """
        def combined(combiner, *metrics):
            @kernel(metrics=metrics, combine_kernel_metrics=combiner)
            @annotate("a")
            def work():
                increment(2), spin(), increment(5)

            return list(work().to_dataframe().AvgValue)

        three = "launch__block_size", BLOCKS, "launch__grid_size"
        show([
            combined(lambda a, b: [min(a[0], b[0]), a[1] + b[1], a[2] + b[0] * b[1]], *three),
            combined(lambda a, b: a + b, *three),
            combined(lambda a, b: a + b[0], BLOCKS),
            combined(max, *three),
            combined(lambda a, b: __import__("numpy").max([a, b]), *three),
            error_of(lambda: combined(lambda a, b: a[:2], *three)),
        ])
    """
    *found, error = python.printed(counting(program))

    assert found == [[1, 8, 2 + 1 + 256 * 5], [513, 8, 8], [8], [256, 5, 5], [256, 5, 5]]
    assert error.startswith("InvalidArgumentError: combine_kernel_metrics must give 3 values")


@pytest.mark.timed
@pytest.mark.parametrize("combiner", ["'sum'", "lambda a, b: a + b"])
def test_a_graph_has_launch_metrics_though_it_has_no_counters(python, combiner):
    program = f"""
        @kernel(metrics=[BLOCKS, "launch__grid_size"], combine_kernel_metrics={combiner})
        def work():
            start()
            with annotate("graph"):
                library.replay()

        show(str(list(work().to_dataframe().AvgValue)))
    """
    assert python.printed(counting(program)) == "[nan, 3.0]"
