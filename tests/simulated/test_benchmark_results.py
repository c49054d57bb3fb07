"""The frames, files, reports and plots of benchmarks, with kernels of exactly known lengths."""

import json
import os
import pty
import signal
import statistics

import pytest
from harness.control import samples
from portable.test_benchmarks import bench

SOURCE = ["Kernel", "GPU", "Host", "ComputeClock", "MemoryClock", "Unit"]
STATE = ["MeasuredComputeClock", "Throttled"]
TWO_VARIANTS = """
    import itertools

    times = itertools.cycle([100, 110, 150])

    def work(n, *rest, kind=(1, 2), **others):
        time = n * next(times)
        with annotate("=slow"):
            spin(2 * time)
        with annotate("fast", True):
            assert n != 4, "too large"
            spin(time)
"""


def test_both_tables_have_the_listed_columns_and_right_statistics(rig, python):
    program = """
    def speed(time_ns, n, kind):
        return {"rate": (1e6 * n / time_ns, "per ms")}

    @nsight.experimental.collect(scope=nsight.CollectionScope.RUN)
    def counted(n, kind):
        return next(counter)

    counter = itertools.count()
    collectors = [counted, ("once", lambda: 7, "once"), ("broken", lambda *_: 1 / 0, "config")]
    collectors.append(nsight.InfoCollector("named", lambda name, n, kind: name[1:], "annotation"))
    benchmark = kernel(
        configs=iter([1, [2, {"a": [1]}], 4]), runs=3, warmup=0, derive_metric=speed,
        normalize_against="=slow", info_collectors=collectors,
        output_csv=True, output_prefix="o/x_",
    )(work)
    results = benchmark()
    frame = results.to_dataframe()
    assert frame.kind[0] == (1, 2) and frame.StableMeasurement.dtype == "boolean"
    assert (results.best().Annotation, results.best("rate").Annotation) == ("fast", "fast")
    assert list(results.best(per=["n"]).Annotation) == ["fast", "fast", "=slow"]
    assert results.best(maximize=True).Annotation == "=slow" and "× =slow" in repr(results)
    assert list(benchmark(3, kind=5).to_dataframe().kind) == [5] * 4
    assert list(benchmark(configs=[1, 1]).to_dataframe().NumRuns) == [3] * 8
    """
    done = python.alone(bench(TWO_VARIANTS + program))

    raw, rows = (
        samples(rig.folder / "o" / f"x_{it}_data-work-0.csv") for it in ["profiled", "processed"]
    )
    info = ["counted", "once", "broken", "named"]
    assert list(raw[0]) == [
        "Annotation",
        "Value",
        "Metric",
        *SOURCE,
        *info,
        "n",
        "kind",
        "Transformed",
        "Run",
        *STATE,
    ]
    assert list(rows[0]) == [
        *["Annotation", "Metric", "n", "kind", "AvgValue", "StdDev", "MinValue", "MaxValue"],
        *[
            "NumRuns",
            *SOURCE,
            "counted_Avg",
            "counted_Std",
            "counted_Min",
            "counted_Max",
            *info[1:],
        ],
        *["CI95_Lower", "CI95_Upper", "RelativeStdDevPct", "StableMeasurement", "Normalized"],
        *["NormalizationValue", "Geomean", "Transformed", "MedianValue", *STATE],
    ]
    assert [(it["Run"], it["Value"]) for it in raw[:3]] == [(0, 2e5), (1, 2.2e5), (2, 3e5)]
    assert len(raw) == 2 * 3 * 2 * 3 and (rig.folder / "o" / "x_processed_data-work-2.csv").exists()

    slow, fast, *_, failed = rows[:6]
    deviation = statistics.stdev([100, 110, 150]) / 240
    expected = {"AvgValue": 0.5, "StdDev": deviation, "MinValue": 100 / 240, "MaxValue": 150 / 240}
    expected |= {"MedianValue": 110 / 240, "CI95_Upper": 0.5 + 4.302653 * deviation / 3**0.5}
    expected |= {
        "RelativeStdDevPct": 200 * deviation,
        "NormalizationValue": 240_000,
        "Geomean": None,
    }
    expected |= {"Normalized": "'=slow", "StableMeasurement": "False", "Transformed": "False"}
    expected |= {"Kernel": "spin", "GPU": "Stand-in GPU", "ComputeClock": 1_980_000, "Unit": "ns"}
    expected |= {"MeasuredComputeClock": 1_980_000, "Throttled": "False", "NumRuns": 3}
    expected |= {"counted_Avg": 1, "counted_Max": 2, "once": 7, "broken": None, "named": "ast"}
    assert {column: fast[column] for column in expected} == pytest.approx(expected)
    assert (slow["Annotation"], slow["AvgValue"]) == ("'=slow", 1)
    assert (failed["Annotation"], failed["NumRuns"], failed["AvgValue"]) == ("fast", 0, None)
    derived = [rows[7][column] for column in ["Metric", "Unit", "Transformed", "AvgValue"]]
    assert derived == ["rate", "per ms", "speed", pytest.approx(2)]
    assert slow["Geomean"] == 1 and "'fast' failed in 3 of 3: AssertionError" in done.stderr
    assert done.stderr.count("broken failed") == 1 and "\r" not in done.stderr

    report = python.report()[0]
    assert (report["baseline"], report["status"], report["fastest"]) == (
        "=slow",
        "finished",
        "=slow",
    )
    assert report["devices"][0]["name"] == "Stand-in GPU" and report["settings"]["runs"] == 3
    assert [it["fastest"] for it in report["configs"]] == ["fast", "fast", "=slow"]
    first, last = report["configs"][0]["variants"][1], report["configs"][2]["variants"][1]
    assert first["result"]["gpu__time_duration.sum"]["mean"] == 120_000
    assert (last["result"], last["exception"]) == (
        None,
        {"type": "AssertionError", "message": "too large"},
    )


def test_the_percentile_is_students(python):
    program = """
        from kerntally._bench.runs.figures import Figures
        each = [Figures.of(range(freedom + 1)) for freedom in [1, 7, 8, 30, 999]]
        show([it.margin / it.deviation * it.runs**0.5 for it in each])
    """

    table = [12.7062, 2.3646, 2.3060, 2.0423, 1.9623]
    assert python.printed(bench(program)) == pytest.approx(table, abs=1e-4)


def test_warm_up_stays_out_and_auto_stops_at_one_percent_or_the_limit(python):
    program = """
        import itertools

        def runs(times, **options):
            def work():
                with annotate("a"):
                    spin(next(times))
            row = kernel(**options)(work)().to_dataframe().iloc[0]
            return int(row.NumRuns), row.AvgValue, row.CI95_Upper / row.AvgValue - 1

        show([
            runs(iter([900, 10, 10]), runs=2),
            runs(itertools.repeat(10), runs="auto", time_limit=60),
            runs(itertools.cycle([95, 105]), runs="auto", time_limit=60),
            runs(itertools.cycle([1, 20_000]), runs="auto", time_limit=0.3),
        ])
    """
    warm, steady, noisy, hopeless = python.printed(bench(program))

    assert (warm, steady) == ([2, 10_000, 0], [10, 10_000, 0])
    assert noisy[0] == 160 and 0.005 < noisy[2] <= 0.01
    assert hopeless[0] < 100 and not hopeless[2] <= 0.01


def test_wrong_arguments_are_named_before_anything_runs(python):
    program = """
        def work(n, size=1):
            raise SystemExit("it ran")

        def derive(time_ns, n, size): ...

        show({argument: error_of(attempt) for argument, attempt in {
            "configs[1], (1, 2, 3), does not fit work(n, size)":
                lambda: kernel(configs=[1, (1, 2, 3)])(work),
            "give a value for n": kernel(work),
            "other is no parameter": lambda: kernel(work)(1, other=2),
            "not both": lambda: kernel(work)(1, configs=[2]),
            "write ((1, 2),)": lambda: kernel(configs=[(1, 2)])(lambda shape: None),
            "configs must be a list": lambda: kernel(configs=5),
            "configs is empty": lambda: kernel(configs=[]),
            "metrics must be a list of names": lambda: kernel(metrics=["a,b"]),
            "Did you mean 'runs'": lambda: kernel(run=3),
            "must be a whole number from 1": lambda: kernel(runs=0),
            "combine_kernel_metrics has 'add'": lambda: kernel(combine_kernel_metrics="add"),
            "thermal_cont (5) must be above": lambda: kernel(thermal_cont=5),
            "older spelling": lambda: kernel(output="quiet", verbosity=0),
            "derive_metric must take (time_ns, n, size)": lambda: kernel(derive_metric=abs)(work),
            "info_collectors has": lambda: kernel(info_collectors=[print]),
            "scope has 'always'": lambda: kernel(info_collectors=[("a", print, "always")]),
            "two columns would be called Kernel": lambda: kernel(lambda Kernel: None),
            "output_prefix": lambda: kernel(output_csv=True, output_prefix="program.py/")(work)(1),
            "x_keys has 'sise'": lambda: plot(x_keys=["sise"])(kernel(work)),
            "row_panels has": lambda: plot(row_panels="m")(kernel(work)),
            "metric has 'flops'": lambda: plot(metric="flops")(kernel(work)),
            "give metric": lambda: plot()(kernel(derive_metric=derive)(work)),
            "plot_type has 'pie'": lambda: plot(plot_type="pie"),
            "filename has 'doc'": lambda: plot("a.doc"),
            "above @analyze.kernel": lambda: plot()(work),
            "with brackets": lambda: plot(kernel(work)),
        }.items()})
        assert nsight.get_active_tool() is None
        assert not {"pandas", "matplotlib", "tqdm", "pynvml"} & set(__import__("sys").modules)
    """
    errors = python.printed(bench(program))

    assert {it: error for it, error in errors.items() if it not in error} == {}
    assert {error.partition(":")[0] for error in errors.values()} == {"InvalidArgumentError"}


def test_tools_and_older_spellings(python):
    program = """
        from kerntally import Tool, activate, deactivate, get_active_tool

        @kernel(metric="gpu__time_duration.sum", output="quiet", thermal_control=False)
        def work():
            with nsight.analyze.ignore_failures():
                with annotate("a"):
                    spin()
                with annotate("b"):
                    1 / 0

        deactivate()
        errors = [error_of(lambda: activate(it)) for it in ["cupti", Tool.NCU]]
        assert str(means(work())) == "{'a': [10000.0], 'b': [nan]}" and get_active_tool() == "cupti"
        errors += [error_of(lambda: activate(it)) for it in Tool]
        deactivate()
        assert get_active_tool() is None and work() and get_active_tool() is Tool.CUPTI
        with annotate("outside", ignore_failures=True):
            1 / 0
        show([error.partition(":")[0] for error in errors])
    """
    done = python.alone(bench(program))

    assert json.loads(done.stdout) == [
        "ValueError",
        "NCUNotAvailableError",
        "no error",
        "RuntimeError",
    ]
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"KERNTALLY": 0}, "turned off"),
        ({"KERNTALLY_NVTX": 0}, "KERNTALLY_NVTX=0"),
        ({"KERNTALLY_LIBRARY": "missing.so"}, "cannot load the library"),
        ({"KERNTALLY_CUPTI": "/bin/sh"}, "kernels cannot be timed: cannot use /bin/sh"),
    ],
)
def test_a_tool_that_cannot_work_says_why(python, env, reason):
    error = python.printed(bench("show(error_of(kernel(annotate('a')(spin))))"), env=env)

    assert error.startswith("ProfilerException") and reason in error


def test_the_report_holds_each_config_as_soon_as_it_is_measured(rig, python):
    program = """
        import os

        @kernel(configs=[1, 2, 3])
        def work(n):
            if n == 2:
                nsight.snapshot_report("early.json")
            with annotate("a"):
                spin() if n < 3 else ending()

        ending = lambda: 1 / 0
        assert error_of(work).startswith("ZeroDivisionError")
        ending = lambda: os.kill(os.getpid(), 9)
        work()
    """
    python.alone(bench(program), env={"KERNTALLY_REPORT_PATH": None}, status=-signal.SIGKILL)

    (path,) = (rig.env["HOME"] / ".cache" / "kerntally" / "reports").iterdir()
    failed, killed = json.loads(path.read_text())["benchmarks"]
    assert (failed["status"], failed["configs"][2]["exception"]["type"]) == (
        "failed",
        "ZeroDivisionError",
    )
    assert (killed["status"], [it["config"] for it in killed["configs"]]) == (
        "running",
        [{"n": 1}, {"n": 2}],
    )
    assert len(json.loads((rig.folder / "early.json").read_text())["benchmarks"][1]["configs"]) == 1


def test_a_report_or_a_plot_that_cannot_be_written_costs_no_result(python):
    program = """
    nsight.config.report_path = "program.py/report.json"
    show(means(plot("program.py/plot.png")(kernel(configs=[1, 2], warmup=3)(work))()))
    """
    done = python.alone(bench(TWO_VARIANTS + program))

    assert json.loads(done.stdout)["fast"] == [100_000, 220_000]
    assert (
        done.stderr.count("cannot write the report")
        == done.stderr.count("cannot write the plot")
        == 1
    )


def test_a_lost_record_is_an_error(python):
    program = """
        @kernel(combine_kernel_metrics="sum")
        def work():
            with annotate("a"):
                spin()
                library.launch_untimed()

        show(error_of(work))
    """

    assert "records were lost (1 kernel not timed)" in python.printed(bench(program))


@pytest.mark.parametrize("ending", ["KeyboardInterrupt", "MemoryError"])
def test_an_exception_keeps_the_runs_before_it(rig, python, ending):
    program = f"""
        import pickle

        @kernel(configs=[10, 20], runs=5, warmup=0, output_csv=True, output_prefix="")
        def work(n):
            if next(calls) == 8:
                raise {ending}
            with annotate("a"):
                spin(n)

        calls = iter(range(9))
        try:
            work()
        except {ending} as error:
            show(list(pickle.loads(pickle.dumps(error.results)).to_raw_dataframe().Value))
    """

    assert python.printed(bench(program)) == [10_000] * 5 + [20_000] * 3
    assert [it["NumRuns"] for it in samples(rig.folder / "processed_data-work-0.csv")] == [5, 3]


def test_a_failure_spoils_the_annotations_around_it_and_the_aggregate_leaves_it_out(python):
    program = """
        def described(figure):
            ticks.extend(it.get_text() for it in figure.axes[0].get_xticklabels())

        @plot(show_aggregate="geomean", plot_callback=described)
        @kernel(configs=[30, 10, 20], combine_kernel_metrics="sum")
        def work(n):
            with annotate("outer"):
                spin(n)
                with annotate("inner", ignore_failures=True):
                    assert n != 20
                    spin(n)

        ticks = []
        show([str(means(work())), ticks])
    """

    assert python.printed(bench(program)) == [
        "{'inner': [30000.0, 10000.0, nan], 'outer': [60000.0, 20000.0, nan]}",
        ["10", "20", "30", "geomean of 2"],
    ]


def test_a_terminal_gets_a_bar(python):
    ours, theirs = pty.openpty()
    program = bench(TWO_VARIANTS + "    kernel(configs=[1, 2], runs=4, verbosity=4)(work)()")
    python.alone(program, stderr=theirs, env={"TQDM_NCOLS": 80, "TQDM_NROWS": 24})

    text = os.read(ours, 1 << 16).decode()
    assert "0/8" in text and "work: n=2, kind=(1, 2): =slow" in text


def test_plots_have_their_panels_lines_labels_and_error_bars(rig, python):
    program = """
    def described(figure):
        def panel(axes):
            lines = [list(it.get_ydata()) for it in axes.lines if it.get_linestyle() == "-"]
            ticks = [it.get_text() for it in axes.get_xticklabels()]
            bars = [it.get_height() for it in axes.patches if it.get_height() > 0]
            margin = axes.collections[0].get_segments()[0][1][1]
            numbers = [it.get_text() for it in axes.texts]
            return [axes.get_title(), axes.get_xlabel(), ticks, lines or bars, margin, numbers]
        legend = [it.get_text() for it in figure.legends[0].get_texts()]
        found.append([legend, figure.axes[0].get_ylabel(), *map(panel, figure.axes)])

    found, configs = [], list(itertools.product([1, 2], ["$a", "b$"]))
    def drawn(filename, measuring={}, **options):
        benchmark = kernel(configs=configs, runs=3, **measuring)(work)
        return plot(filename, plot_callback=described, **options)(benchmark)()

    drawn("a/panels", col_panels=["kind"], annotate_points=True)
    drawn("variants.svg", variant_fields=["kind"], variant_annotations=["fast"])
    drawn("bars.pdf", {"normalize_against": "fast"}, plot_type="bar", show_aggregate="geomean")
    wrong = lambda: drawn("no.png", {"derive_metric": lambda *_: (1, "x")}, metric="speed")
    assert "metric has 'speed'" in error_of(wrong)
    show(found)
    """
    panels, variants, bars = python.printed(bench(TWO_VARIANTS + program))

    top = pytest.approx(240_000 + 4.302653 * statistics.stdev([2e5, 2.2e5, 3e5]) / 3**0.5)
    lines, numbers = (
        [[240_000, 480_000], [120_000, 240_000]],
        ["240", "480", "120", "240"],
    )
    assert panels == [
        ["=slow", "fast"],
        "gpu__time_duration.sum (µs)\nmean of 3 runs, 95% interval",
        *([f"kind={kind}", "n", ["1", "2"], lines, top, numbers] for kind in ["$a", "b$"]),
    ]
    assert variants[0] == ["=slow", "fast (kind=$a)", "fast (kind=b$)"] and len(variants[2][3]) == 3
    assert "relative to fast" in bars[1]
    assert bars[2][1:4] == [
        "n, kind",
        ["1, $a", "1, b$", "2, $a", "2, b$", "geomean"],
        [2] * 5 + [1] * 5,
    ]
    starts = [
        (rig.folder / it).read_bytes()[:4] for it in ["a/panels.png", "variants.svg", "bars.pdf"]
    ]
    assert starts == [b"\x89PNG", b"<?xm", b"%PDF"]
    assert python.report()[-1]["configs"][0]["variants"][0]["result"]["<lambda>"]["runs"] == 1
