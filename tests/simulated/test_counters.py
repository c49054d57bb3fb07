"""Counters where the machine refuses them, and in other commands."""

import shutil

import pytest
from harness.python import PACKAGES, needs
from harness.rig import parse_csv
from harness.scripted import kernel, ranged, record
from portable.test_benchmark_counters import PEAK, counting
from portable.test_counters import ONE_PASS, SEVERAL_PASSES, count, readings, tally

NO_PERMISSION, BUSY = 35, 26


@pytest.fixture(params=["permission", "busy", "old"])
def refusal(request, rig):
    """Returns the remedy that must be named."""
    if request.param == "old":
        old = rig.folder / "libcupti.so.13"
        function = b"cuptiRangeProfilerEnable"
        old.write_bytes(rig.libcupti.read_bytes().replace(function, function.swapcase()))
        rig.env["KERNTALLY_CUPTI"] = old
        return "need CUPTI 12.6 or later"
    rig.env["SIM_COUNTERS_ERROR"] = NO_PERMISSION if request.param == "permission" else BUSY
    return "NVreg_RestrictProfiling" if request.param == "permission" else "dcgmi profile --pause"


def test_without_counters_a_run_still_has_all_its_times(rig, refusal):
    results = count(rig, "steps")

    assert tally(results) == (5, 0, 2) and refusal in results.process.stderr
    assert results.kernel_counts() == {"setup": 1, "step": 4, "step > inner": 4}


def test_without_counters_a_benchmark_says_why(python, refusal):
    program = """
        def work():
            with annotate("a"):
                spin()

        print(error_of(kernel(metrics=[BLOCKS])(work)), means(kernel(work)()))
    """
    done = python.alone(counting(program))

    assert refusal in done.stdout + done.stderr and done.stdout.endswith("{'a': [10000.0]}\n")


def test_one_pass_needs_no_checkpoints(rig):
    alone = {"KERNTALLY_CUPTI": shutil.copy(rig.libcupti, rig.folder)}

    assert tally(count(rig, "steps", ONE_PASS, env=alone)) == (5, 2, 0)
    results = count(rig, "steps", SEVERAL_PASSES, env=alone, out="other")
    assert tally(results) == (5, 0, 2) and "libcheckpoint.so" in results.process.stderr


def test_nothing_is_loaded_unless_metrics_are_asked_for(rig):
    env = {"LD_DEBUG": "files"}
    plain = rig.run(rig.program("replayed"), "steps", env=env)

    assert "libcheckpoint" in count(rig, "steps", env=env, out="other").process.stderr
    assert "libcheckpoint" not in plain.process.stderr and "libnvperf" not in plain.process.stderr
    assert not (plain.folder / "metrics.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics", "roofline"], "--metrics-range"),
        (["--metrics-range", "step"], "--metrics"),
        (["--metrics", "roofline", "--metrics-range", "a", "--metrics-calls", "0"], "calls"),
        (["--metrics", "roofline", "--metrics-range", "a", "--nsys"], "--nsys"),
    ],
)
def test_flags_that_do_not_fit_are_refused(rig, flags, message):
    done = rig.kerntally("run", *flags, "--", "echo", "it ran", status=None)

    assert done.returncode and done.stdout == "" and message in done.stderr


def test_skipped_calls_and_ignored_kernels_get_no_counters(rig):
    results = count(rig, "steps", ONE_PASS, "--skip", "step=2", "--ignore-kernel", "spin")

    assert tally(results) == (5, 1, 0) and readings(results) == {"step > inner": 256}


def test_a_range_that_never_opens_is_named_with_the_nearest(rig):
    flags = ["--metrics", "roofline", "--metrics-range", "steps"]
    results = rig.run(rig.program("replayed"), "steps", flags=flags)

    assert tally(results) == (5, 0, 0)
    assert 'no call of "steps" was recorded' in results.process.stderr
    assert 'the nearest is "step"' in results.process.stderr


def test_processes_are_merged_and_read_back(rig, python):
    needs("pandas")
    script = f"{rig.program('replayed')} steps; {rig.program('replayed')} steps"
    results = rig.run("sh", "-c", script, flags=["--metrics", ONE_PASS, "--metrics-range", "inner"])

    assert readings(results) == {"step > inner": 2048}
    table = results.table("metrics.csv")
    assert parse_csv(rig.report("out", "--by", "metric", "--format", "csv")) == table
    program = "import kerntally; print(list(kerntally.load('out').metrics().total))"
    assert python.printed(program) == [2048]


def test_names_stay_text(rig):
    name = '=1+1,"\x1b[2J'
    flags = ["--metrics", ONE_PASS, "--metrics-range", name]
    results = record(rig, "out", ranged(name, kernel(f"@{name}", 5)), flags=flags)

    (row,) = results.table("metrics.csv")
    assert (row["path"], row["full_name"]) == (f"'{name}", f"'@{name}")
    assert "\x1b" not in rig.report("out", "--by", "metric") + results.process.stderr


def test_the_gate_refuses_a_run_with_replays(rig):
    count(rig, "steps", ONE_PASS)
    rig.run(rig.program("replayed"), "steps", out="plain")
    done = rig.kerntally("diff", "plain", "out", "--fail-above=5%", status=2)

    assert "(--allow replayed)" in done.stdout


def test_several_kernels_are_combined_by_what_each_metric_is(python):
    program = """
        @kernel(metrics=["roofline"], combine_kernel_metrics="sum")
        def work(n):
            with annotate("a"):
                increment(n)
                spin(6)

        show(table(work(8)))
    """
    found = python.printed(counting(program))

    assert found["a operations_per_byte.ratio"] == [0.25]
    assert found[f"a {PEAK}"] == [(40 * 2 + 1 * 6) / 8]


def test_counters_of_other_kernels_than_were_timed_are_not_given(python):
    program = """
        counts = iter([1, 1, 3])

        @kernel(metrics=[BLOCKS, TIME])
        def work(n):
            with annotate("a"):
                for _ in range(next(counts)):
                    increment(n)

        print(list(table(work(8)).values()))
        options = {"metrics": [BLOCKS], "replay_mode": "range", "ignore_kernel_list": "a"}
        print(error_of(lambda: kernel(**options)))
    """
    done = python.alone(counting(program))

    assert done.stdout.startswith("[[2000.0], [nan]]\nInvalidArgumentError")
    assert "it ran other kernels when the function was called again" in done.stderr


def test_automatic_runs_wait_for_the_counters_to_settle(python):
    program = """
        import random

        @kernel(metrics=[BLOCKS], runs="auto", time_limit=100)
        def work():
            with annotate("a"):
                increment(random.randint(93, 107))

        random.seed(0)
        show(int(work().to_dataframe().NumRuns[0]))
    """
    assert 20 < python.printed(counting(program)) < 400


def test_real_chips_are_listed_with_no_gpu(rig):
    needs("nvidia/cu13/lib/libcupti.so.13")
    cupti = ["--cupti", PACKAGES / "nvidia/cu13/lib/libcupti.so.13"]
    env = {"LD_LIBRARY_PATH": None}

    def listed(*words, **options):
        return rig.kerntally("metrics", *cupti, *words, env=env, **options)

    rows = parse_csv(listed("--chip", "gh100", "--format", "csv", "dram__bytes").stdout)
    units = {row["metric"]: row["unit"] for row in rows}
    assert units["dram__bytes.sum"] == units["dram__bytes_read.sum"] == "byte"
    assert units["dram__bytes.sum.per_second"] == "byte/s"
    assert all(row["description"] for row in rows)
    assert "nearest: dram__bytes.sum" in listed("--chip=GA100", "dram_bytes", status=None).stderr
    assert "does not know the chip" in listed("--chip", "GH1", status=None).stderr
