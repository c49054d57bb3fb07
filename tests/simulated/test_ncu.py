"""`Tool.NCU`, with a stand-in for Nsight Compute."""

import json
import signal
import sys

import pytest
from harness.build import TESTS
from portable.test_benchmark_counters import check_communication, check_graph, check_sweep, counting
from portable.test_benchmarks import bench, in_notebook

ATTACHES = "2026.2.1.0"
each_version = pytest.mark.parametrize("version", ["2025.3.1.0", ATTACHES])


@pytest.fixture
def version():
    return "2025.3.1.0"


@pytest.fixture(autouse=True)
def ncu(rig, stand_in, version):
    command = rig.folder / "bin" / "ncu"
    command.parent.mkdir()
    command.write_text(f"#!{sys.executable}\n{(TESTS / 'fakes' / 'ncu.py').read_text()}")
    command.chmod(0o755)
    rig.env |= {"SIM_NCU_FOLDER": stand_in / "ncu", "SIM_NCU_EVENTS": rig.folder / "events"}
    rig.env |= {"SIM_NCU_VERSION": version, "KERNTALLY_TOOL": "ncu", "TMPDIR": rig.folder}
    rig.env["PATH"] = f"{command.parent}:{rig.env['PATH']}"


@each_version
@pytest.mark.parametrize("mode", ["kernel", "range"])
def test_both_tools_give_the_same_frame(rig, python, mode):
    options = f"replay_mode={mode!r}, output_prefix='100% out/a-', output_csv=True"
    theirs, their_columns = check_sweep(python, "", options)
    (report,) = rig.folder.glob("100% out/a-ncu-output-work-0.ncu-rep")
    ours, our_columns = check_sweep(python, "", options, env={"KERNTALLY_TOOL": None})

    assert their_columns == our_columns and theirs.keys() == ours.keys()
    assert theirs["outer gpu__time_duration.sum"] == [104_000] * 2
    assert report.with_suffix(".log").read_text().startswith("==PROF==")
    given = json.loads(report.read_text())["options"]
    assert (given["--clock-control"], given["--cache-control"]) == ("none", "all")


@pytest.mark.parametrize("tool", ["ncu", "cupti"])
def test_both_tools_add_up_the_sizes_of_grids(python, tool):
    found, _ = check_sweep(python, "'launch__grid_size'", env={"KERNTALLY_TOOL": tool})

    assert found["outer launch__grid_size"] == [5, 17]


@each_version
def test_ncu_is_given_the_clock_and_cache_control(rig, python):
    options = "clock_control='base', cache_control='none', output_prefix='a-'"
    check_sweep(python, "", options)

    given = json.loads((rig.folder / "a-ncu-output-work-0.ncu-rep").read_text())["options"]
    assert (given["--clock-control"], given["--cache-control"]) == ("base", "none")


@each_version
def test_a_script_with_several_benchmarks_says_everything_once(rig, python, version):
    program = """
        def work(n):
            print("call", n)
            with annotate("a:b"):
                increment(n)

        print("start", file=open("starts", "a"))
        print("before")
        measure = kernel(metrics=[BLOCKS], warmup=0)(work)
        (first,) = table(measure(3))["a:b " + BLOCKS]
        print(error_of(kernel(lambda: 1 / 0)))
        print(table(measure(int(2 * first))))
    """
    done = python.alone(counting(program))

    # The census calls it too, and only a relaunch can hide that.
    calls = 2 if version == ATTACHES else 1
    assert done.stdout.splitlines() == [
        "before",
        *["call 3"] * calls,
        "ZeroDivisionError: division by zero",
        *["call 6"] * calls,
        "{'a:b sm__ctas_launched.sum': [6.0]}",
    ]
    assert (rig.folder / "starts").read_text().count("start") == (1 if version == ATTACHES else 7)
    reports = list(rig.folder.glob("kerntally-*/ncu-output-work-*.ncu-rep"))
    assert len(reports) == 2 and all(f"wrote {it}" in done.stderr for it in reports)


@each_version
def test_an_interrupt_keeps_what_was_measured(rig, python):
    program = """
        import time
        from pathlib import Path

        @kernel(configs=[1, 2, 3], metrics=[BLOCKS], warmup=0, verbosity=0)
        def work(n):
            if n == 3 and not Path("past the census").exists():
                Path("past the census").touch()
            elif n == 3:
                print("interrupt me", flush=True)
                time.sleep(100)
            with annotate("a"):
                increment(n)

        try:
            work()
        except KeyboardInterrupt as error:
            show(table(error.results))
    """
    with rig.start(*python.words(counting(program)), env=python.env()) as process:
        assert process.stdout.readline() == "interrupt me\n"
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate(timeout=60)

    assert json.loads(printed) == {"a sm__ctas_launched.sum": [1, 2]}


@each_version
@pytest.mark.parametrize(
    ("before", "env", "message"),
    [
        ("", {"KERNTALLY_NCU": "/no/ncu"}, "NCUNotAvailableError: Nsight Compute was not found"),
        ("", {"SIM_NCU_VERSION": "2023.1.0.0"}, "is too old: it is 2023.1.0.0"),
        ("start()", {}, "ProfilerException: it is too late for Tool.NCU"),
        ("", {"SIM_NCU_ERROR": "ERR_NVGPUCTRPERM"}, "NVreg_RestrictProfilingToAdminUsers=0"),
        ("", {"SIM_NCU_ERROR": "LaunchFailed"}, "ProfilerException: ncu failed: LaunchFailed"),
        ("BLOCKS = 'sm__cta_launched.sum'", {}, "(nearest: sm__ctas_launched.sum"),
        ("BLOCKS = 'launch__nothing'", {}, "ncu gave no value of launch__nothing"),
        ("BLOCKS = 'roofline'", {}, "is kerntally's own; use Tool.CUPTI"),
    ],
)
def test_what_is_wrong_is_said(python, before, env, message):
    program = f"""
        def work():
            with annotate("a"):
                spin()

        {before}
        show(error_of(kernel(metrics=[BLOCKS])(work)))
    """
    assert message in python.printed(counting(program), env=env)


@pytest.mark.parametrize(
    "options",
    ["combine_kernel_metrics='span'", "replay_mode='range', ignore_kernel_list=['spin']"],
)
def test_what_ncu_cannot_measure_is_refused(python, options):
    program = f"show(error_of(kernel({options})(lambda: None)))"

    assert python.printed(bench(program)).startswith("InvalidArgumentError")


@each_version
@pytest.mark.parametrize("mode", ["kernel", "range"])
def test_communication_is_skipped_and_counted(python, mode):
    assert check_communication(python, f"replay_mode={mode!r}") == (["NaN", "NaN", 4], [2, 2, 0])


@each_version
def test_an_ignored_communication_kernel_costs_nothing(python):
    options = "ignore_kernel_list=['ncclDevKernel_AllReduce']"

    assert check_communication(python, options) == ([4, 8, 4], [0, 0, 0])


def test_a_census_that_ncu_does_not_answer_is_a_warning(python):
    program = 'show(means(kernel(annotate("a")(lambda: spin(5)))()))'
    done = python.alone(bench(program), env={"SIM_NCU_QUIET": "1"})

    assert json.loads(done.stdout) == {"a": [5000]} and "did not list the kernels" in done.stderr


def test_an_interrupt_ends_a_census(rig, python):
    program = """
        import os, time

        @kernel
        def work():
            print("call", file=open("calls", "a"))
            os.kill(int(os.environ["FIRST"]), 2)
            time.sleep(100)

        try:
            work()
        except KeyboardInterrupt:
            show(open("calls").read())
    """
    first = "import os; os.environ.setdefault('FIRST', str(os.getpid()))\n"

    assert python.printed(first + bench(program)) == "call\n"


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({}, "invalid capture range"),
        ({"SIM_NCU_LATE": "UnknownError"}, "UnknownError"),
        ({"SIM_NCU_LATE": ""}, "Failed to profile"),
    ],
)
def test_a_graph_is_measured_by_kernel_and_skipped_as_a_range(python, env, cause):
    by_kernel, _ = check_graph(python, "kernel")
    by_range, said = check_graph(python, "range", env=env)

    assert (by_kernel, by_range) == ([2, 3, 5], [2, "NaN", 5])
    assert "'graph' got no counters in 1 of 1 runs with n=1: ncu cannot replay it" in said
    assert cause in said


@pytest.mark.parametrize("cause", ["ERR_NVGPUCTRPERM", "a driver resource was unavailable"])
def test_a_range_is_not_blamed_when_ncu_has_no_counters(python, cause):
    program = """
        work = annotate("a")(lambda: (start(), library.replay()) and None)
        show(error_of(kernel(replay_mode="range")(work)))
    """
    said = python.printed(bench(program), env={"SIM_NCU_LATE": cause})

    assert "ncu failed: " in said and "CUDA graph" not in said


@pytest.mark.parametrize("version", [ATTACHES])
def test_an_attached_ncu_does_not_show_which_range_it_refused(python):
    program = """
        work = annotate("a")(lambda: (start(), library.replay()) and None)
        show(error_of(kernel(replay_mode="range")(work)))
    """
    assert 'Use replay_mode="kernel" or Tool.CUPTI' in python.printed(bench(program))


def test_an_exception_keeps_the_configs_before_it(python):
    program = """
        @kernel(configs=[1, 2, 0, 3], metrics=[BLOCKS])
        def work(n):
            with annotate("a"):
                increment(4 // n)

        try:
            work()
        except ZeroDivisionError as error:
            show(table(error.results)["a " + BLOCKS])
    """
    assert python.printed(counting(program)) == [4, 2]


@pytest.mark.parametrize("tool", ["ncu", "cupti"])
@pytest.mark.parametrize("mode", ["kernel", "range"])
def test_a_name_inside_itself_counts_once(python, tool, mode):
    program = f"""
        @kernel(metrics=[BLOCKS], replay_mode={mode!r}, combine_kernel_metrics="sum")
        def work(n):
            with annotate("a"):
                increment(1)
                with annotate("a"):
                    increment(n)

        show(list(table(work(8)).values()))
    """
    assert python.printed(counting(program), env={"KERNTALLY_TOOL": tool}) == [[9]]


def test_one_wrong_config_costs_no_other(python):
    program = """
        @kernel(configs=[1, 2, 3], metrics=[BLOCKS])
        def work(n):
            with annotate("a"):
                increment(n)
                n == 2 and spin()

        try:
            work()
        except Exception as error:
            show([str(error), *table(error.results).values()])
    """
    error, values = python.printed(counting(program))

    assert "n=2 ran 2 kernels" in error and values == [1, 3]


def test_the_scripts_own_classes_cross_a_relaunch(python):
    program = """
        import dataclasses

        @kernel(metrics=[BLOCKS])
        def work(n):
            if getattr(n, "blocks", 0) > 9:
                raise TooBig
            with annotate("a"):
                increment(getattr(n, "blocks", 1))

        work(1)
        class TooBig(Exception): ...
        @dataclasses.dataclass
        class Tile:
            blocks: int

        best = work(configs=[Tile(2), Tile(8)]).best().n
        show([error_of(lambda: work(Tile(10))), work(best).best().AvgValue])
    """
    assert python.printed(counting(program)) == ["TooBig: ", 8]


def test_configs_that_differ_the_second_time_are_an_error(python):
    program = """
        import os

        configs = [2, 1] if os.path.exists("mark") else [1, 2]
        open("mark", "w")
        show(error_of(kernel(configs=configs)(lambda n: None)))
    """
    assert "had the config n=2 in place of n=1" in python.printed(bench(program))


def test_a_script_that_goes_another_way_the_second_time_is_an_error(python):
    program = """
        open("only once", "x")
        show(error_of(kernel(lambda: None)))
    """
    error = python.printed(bench(program))

    assert "when ncu ran it again, the script ended before" in error and "FileExistsError" in error


def test_a_script_that_ends_without_a_word_is_an_error_in_plain_text(python):
    program = """
        import os

        show(error_of(kernel(lambda: os._exit(0))))
    """
    assert "ended before <lambda> did (without an error)" in python.printed(bench(program))


@each_version
def test_a_notebook_needs_a_version_that_attaches(python, version):
    cell = """
        @kernel(verbosity=0)
        def work():
            with annotate("a"):
                spin(5)

        show(means(work()))
    """
    (found,) = in_notebook(python, [bench(cell)])

    if version == ATTACHES:
        assert json.loads(found["stdout"]) == {"a": [5000]}
    else:
        assert "2025.3 can only run the whole script again" in found["error"]


def test_the_tools_exclude_each_other(python):
    program = """
        from kerntally import Tool, activate, deactivate, get_active_tool

        first, second = map(Tool, __import__("sys").argv[1:])
        activate(first)
        activate(first)
        refused = error_of(lambda: activate(second))
        deactivate()
        assert first != "ncu" or "Tool.NCU is active" in error_of(nsight.profile().__enter__)
        show([refused.partition(":")[0], get_active_tool(), error_of(lambda: activate(second))])
    """
    done = python.alone(bench(program), "ncu", "cupti")
    refused, active, again = python.printed(bench(program), "cupti", "ncu")

    assert json.loads(done.stdout)[:2] == ["RuntimeError", "ncu"] and "stays active" in done.stderr
    assert (refused, active) == ("RuntimeError", None) and "after Tool.CUPTI" in again


@pytest.mark.parametrize("version", [ATTACHES])
def test_attaching_leaves_the_array_that_other_threads_read_in_getenv(python):
    program = """
        import os, kerntally, reading_environ

        with reading_environ.undisturbed():
            kerntally.activate(kerntally.Tool.NCU)
        name = "NV_COMPUTE_PROFILER_IN_PROCESS"
        print(os.environ[name], reading_environ.libc.getenv(name.encode()))
    """
    assert python.alone(program, env={"KERNTALLY_TOOL": None}).stdout == "1 b'1'\n"
