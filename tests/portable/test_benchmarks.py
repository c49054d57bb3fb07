"""What `analyze.kernel` measures. These run on real GPUs too, so none may lock the clocks."""

import json
import textwrap

import pytest
from harness.python import needs


def bench(program):
    needs("pandas", "pynvml.py")
    return "from benching import *\n" + textwrap.dedent(program)


@pytest.mark.timed
def test_each_sample_has_the_time_of_its_own_kernels(rig, python):
    program = """
        import threading, time

        @kernel(configs=[1, 3, 2], runs=20, combine_kernel_metrics=lambda a, b: a + b)
        def work(count):
            spin(300)
            with annotate("outer"):
                with annotate("ten"):
                    spin(10)
                with annotate("counted"), annotate("not measured", domain="other"):
                    for _ in range(count):
                        spin(100)
            with annotate("behind a sleep"):
                time.sleep(0.002)
                spin(10)
            with annotate("side stream"):
                library.launch_beside(10, 0)
            with annotate("graph"):
                library.replay()
            with annotate("thread"):
                worker = threading.Thread(target=spin, args=[50])
                worker.start()
                worker.join()

        show(means(work()))
    """
    found = python.printed(bench(program))

    print(found)
    for name in ["ten", "behind a sleep", "side stream"]:
        assert found.pop(name) == [pytest.approx(10_000, abs=1000 * rig.is_real)] * 3
    assert found == {
        "outer": [rig.near(10 + 100 * count, 1 + count) for count in [1, 3, 2]],
        "counted": [rig.near(100 * count, count) for count in [1, 3, 2]],
        "graph": [rig.near(300, 3)] * 3,
        "thread": [rig.near(50)] * 3,
    }


@pytest.mark.timed
def test_kernels_are_combined_as_asked(rig, python):
    program = """
        import time

        def overlapping():
            start()
            with annotate("a"):
                library.launch_beside(50_000, 0)
                library.launch_beside(20_000, 1)
                time.sleep(0.1)
                library.launch_other(10_000)

        ways = {way: {"combine_kernel_metrics": way} for way in ["sum", "busy", "span", max]}
        ways |= {"range": {"replay_mode": "range"}, "other": {"ignore_kernel_list": ["spin"]}}
        rows = [kernel(**it)(overlapping)().to_dataframe().iloc[0] for it in ways.values()]
        show([(row.AvgValue / 1e6, row.Kernel) for row in rows])
    """
    (total, names), (busy, _), (span, _), (most, _), (whole, _), other = python.printed(
        bench(program)
    )

    assert [total, most] == pytest.approx([80, 50], rel=0.001) and names == "spin|spin|other"
    assert 60 <= busy < 75 and min(span, whole) >= 110
    assert other == [pytest.approx(10, rel=0.001), "other"]


def test_the_autograd_thread_counts(python):
    needs("torch")
    program = """
        import layers

        model, x = layers.make()

        @kernel(runs=2, combine_kernel_metrics="sum", cache_control="none")
        def training():
            loss = model(x).sum()
            with annotate("backward"):
                loss.backward()

        show([names.split("|").count("spin") for names in training().to_raw_dataframe().Kernel])
    """
    assert python.printed("import torch\n" + bench(program)) == [14, 14]


def test_a_run_without_its_kernels_is_an_error_that_says_why(python):
    program = """
        def measuring(body, **options):
            def work(n):
                start()
                with annotate("a"):
                    body()
            return lambda: kernel(**options)(work)(7)

        show(list(map(error_of, [
            measuring(lambda: None),
            measuring(library.clear),
            measuring(library.clear, replay_mode="range"),
            measuring(spin, ignore_kernel_list=["spin"]),
            measuring(lambda: [spin(), library.launch_other(5)]),
            measuring(spin, normalize_against="b"),
            kernel(spin),
            measuring(measuring(spin)),
            measuring(library.fault, warmup=0),
        ])))
    """
    errors = python.printed(bench(program))

    expected = [
        "ProfilerException: 'a' with n=7 ran no kernel",
        'only copies or memsets, which replay_mode="range" measures',
        "no error",
        "ignore_kernel_list names all",
        "ran 2 kernels (spin, other). Give combine_kernel_metrics=",
        "normalize_against has 'b', which is not one of those with n=7: 'a'",
        "spin opened no annotation",
        "a benchmark is running already",
        "a kernel has faulted",
    ]
    assert [
        part if part in it else it for part, it in zip(expected, errors, strict=True)
    ] == expected


def test_a_launcher_sees_the_flush_apart_and_its_budget_is_suspended(python):
    program = """
        @kernel(runs=300, combine_kernel_metrics="sum")
        def work():
            start()
            with annotate("outer"), annotate("inner"):
                spin()

        show(sorted(set(work().to_raw_dataframe().Kernel)))
    """
    results = python.launched(bench(program), flags=["--budget", "0.01%"])

    assert json.loads(results.process.stdout) == ["spin"]
    flush, outer = (f"kerntally.benchmark:{it}" for it in ["(emptying the cache)", "outer"])
    inner = f"{outer} > kerntally.benchmark:inner"
    assert results.kernel_counts() == {flush: 300, f"{outer} > {flush}": 300, inner: 301}


def in_notebook(python, cells):
    needs("ipykernel", "matplotlib")
    cells = json.dumps(list(map(textwrap.dedent, cells)))
    return python.printed("notebook.py", input=cells, env={"HOME": python.rig.folder})


def test_a_notebook_shows_plots_and_goes_on_after_an_interrupt(python):
    cell = """
        @plot("plot.png")
        @kernel(configs=[100, 200, 300], runs=3)
        def work(time):
            if time == {interrupted}:
                print("interrupt me", flush=True)
            with annotate("a"):
                spin(time * {factor})
                while time == {interrupted}:
                    pass

        results = work()
        show([round(it, -5) for it in means(results)["a"]])
        results
    """
    cells = [
        cell.format(interrupted=at, factor=factor) for at, factor in [(0, 1), (300, 1), (0, 2)]
    ]
    _, first, interrupted, again = in_notebook(python, [bench(""), *cells])

    assert first["shown"] == ["image/png", "text/plain", "text/html", "text/plain"]
    assert "run/s" in first["stderr"]
    assert interrupted["error"].startswith("KeyboardInterrupt")
    assert [json.loads(it["stdout"]) for it in [first, again]] == [[1e5, 2e5, 3e5], [2e5, 4e5, 6e5]]
    report = python.report()
    assert [(it["call"], it["status"]) for it in report][1:] == [
        (1, "interrupted"),
        (2, "finished"),
    ]
    assert [it["fastest"] for it in report[1]["configs"]] == ["a", "a", None]
