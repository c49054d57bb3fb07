"""What scripts that were written for Nsight Python count on."""

import json

from portable.test_benchmarks import bench


def test_a_collector_gets_as_many_values_as_it_takes(python):
    program = """
        import functools

        collectors = {
            "none": (lambda: "-", "run"),
            "first": (lambda n: f"{n}", "config"),
            "all": (lambda *config: f"{config}", "run"),
            "keyword": (lambda n, *, end="!": f"{n}{end}", "run"),
            "partial": (functools.partial(lambda start, n: f"{start}{n}", "n="), "config"),
            "no signature": (max, "config"),
            "name": (lambda name: name, "annotation"),
            "name and first": (lambda name, n: f"{name}{n}", "annotation"),
            "no name": (lambda: "-", "annotation"),
        }

        @kernel(info_collectors=[(name, *it) for name, it in collectors.items()], verbosity=0)
        def work(n, m):
            with annotate("a"):
                spin()

        row = work(3, 4).to_raw_dataframe().iloc[0]
        show([str(row[name]) for name in collectors])
    """
    done = python.alone(bench(program))

    assert json.loads(done.stdout) == ["-", "3", "(3, 4)", "3!", "n=3", "4", "a", "a3", "-"]
    assert done.stderr == ""


def test_a_collector_can_be_called(python):
    program = """
        show([
            nsight.InfoCollector("a", lambda n: n + 1, "run").collect(1),
            nsight.InfoCollector("a", lambda: 7, "once").collect(1),
        ])
    """
    assert python.printed(bench(program)) == [2, 7]


def test_a_collector_of_truth_values_has_statistics_too(python):
    program = """
        answers = iter([True, False, False, False])
        collectors = [("hot", lambda _: next(answers), "run")]
        results = kernel(info_collectors=collectors, runs=4)(annotate("a")(spin))()
        row = results.to_dataframe().iloc[0]
        show([bool(row.hot), row.hot_Avg, row.hot_Max])
    """
    assert python.printed(bench(program)) == [True, 0.25, 1]


def test_any_sequence_but_text_is_spread(python):
    program = """
        import array, collections

        def two(n, m):
            one(n)

        def one(n):
            with annotate("a"):
                spin()

        def given(function, *configs):
            frame = kernel(configs=configs)(function)().to_dataframe()
            return str(frame.filter(["n", "m"]).values.tolist())

        show([
            given(two, range(2), collections.deque([2, 3]), array.array("i", [4, 5]), [6, 7]),
            given(one, range(1), collections.UserList([5])),
            given(one, "a", b"b"),
            given(one, range(1), range(3)),
            error_of(lambda: given(two, range(3))),
        ])
    """
    *found, error = python.printed(bench(program))

    assert found == [
        "[[0, 1], [2, 3], [4, 5], [6, 7]]",
        "[[0], [5]]",
        "[['a'], [b'b']]",
        "[[range(0, 1)], [range(0, 3)]]",
    ]
    assert "it has 3 values for 2 parameters" in error


def test_a_range_is_the_kernel_called_range(python):
    program = """
        @kernel(replay_mode="range")
        def work():
            with annotate("a"):
                spin(), library.clear(), spin()

        results = work()
        show([*results.to_dataframe().Kernel, *results.to_raw_dataframe().Kernel])
    """
    assert python.printed(bench(program)) == ["range", "range"]


def test_a_derived_metric_without_a_unit_gives_a_user_warning(python):
    program = """
        import warnings

        def warned(derive):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                kernel(derive_metric=derive, runs=2)(annotate("a")(spin))()
            kinds = [UserWarning, nsight.KerntallyWarning]
            ours = [it for it in caught if all(issubclass(it.category, kind) for kind in kinds)]
            return [str(it.message).split()[2] for it in ours]

        results = [1, {"bare": 1, "whole": (1, "x"), "ratio": (1, "")}, (1, "x")]
        show([warned(lambda *_: it) for it in results])
    """
    assert python.printed(bench(program)) == [["<lambda>"], ["bare"], []]


def test_spaces_around_a_metric_do_not_count(python):
    program = """
        work = kernel(metrics=[" gpu__time_duration.sum "])(annotate("a")(spin))
        show(list(work().to_dataframe().Metric))
    """
    assert python.printed(bench(program)) == ["gpu__time_duration.sum"]


def test_the_package_has_the_version_of_the_command(rig, python):
    version = python.alone("import kerntally; print(kerntally.__version__)").stdout

    assert rig.kerntally("--version").stdout == f"kerntally {version}"


PLOTTED = """
        def drawn(**options):
            @plot(plot_callback=figures.append, **options)
            @kernel(configs=[100, 200], info_collectors=[("half", lambda n: n // 2, "config")])
            def work(n):
                with annotate("a"):
                    spin(n)
                with annotate("b"):
                    library.launch_other(n)

            figures.clear()
            work()
            return figures[0]

        figures = []
"""


def test_the_ticks_give_the_unit_of_time_whatever_the_label_says(python):
    program = """
        show(drawn(ylabel="Time").axes[0].yaxis.get_major_formatter()(150_000, 0))
    """
    assert python.printed(bench(PLOTTED + program)) == "150 µs"


def test_other_columns_make_panels_and_variants_too(python):
    program = """
        panels = drawn(row_panels=["Annotation"], col_panels=["half"]).axes
        legends = [
            drawn(variant_fields=["Kernel"], variant_annotations=["b"]).legends[0],
            drawn(variant_annotations=["b"]).legends[0],
        ]
        names = [[text.get_text() for text in it.texts] for it in legends]
        show([[it.get_title() for it in panels], *names])
    """
    done = python.alone(bench(PLOTTED + program))

    assert json.loads(done.stdout) == [
        [f"Annotation={name}, half={half}" for name in "ab" for half in [50, 100]],
        ["a", "b (Kernel=other)"],
        ["a", "b"],
    ]
    assert "variant_annotations does nothing without variant_fields" in done.stderr
