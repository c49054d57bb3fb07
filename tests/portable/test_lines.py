import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import build
from harness.python import SCRIPTS, Python, needs
from harness.rig import parse_csv

FLAGS = ["--annotate", "python"]
OTHERS = [Path(it) for it in os.environ.get("TEST_PYTHONS", "").split(":") if it]


@pytest.fixture(params=[Path(sys.executable), *OTHERS], ids=lambda it: it.parent.parent.name)
def each_python(request, rig):
    return Python(rig, request.param)


def by_line(results):
    counts = Counter()
    for row in results.table("lines.csv"):
        counts[Path(row["file"]).name, row["line"], row["function"]] += row["kernels"]
    return counts


def test_known_kernels_get_their_lines_and_functions(each_python):
    results = each_python.launched("known_lines.py", flags=FLAGS)

    lines = enumerate((SCRIPTS / "known_lines.py").read_text().split("\n"), start=1)
    marks = [(number, re.search(r"  # (\d+) (\S+)$", text)) for number, text in lines]
    wanted = {("known_lines.py", number, it[2]): int(it[1]) for number, it in marks if it}
    assert by_line(results) == wanted | {("€.py", 701, "far"): 1}
    assert results.kernel_counts() == {
        "(no range)": 16,
        "outer > plain": 4,
        "outer > größe_𠀀": 1,
        "plain": 4,
        "generator": 2,
        "task": 4,
        "hot": 132,
        "far": 1,
    }
    total = sum(row["gpu_ns"] for row in results.table("lines.csv"))
    assert total == sum(results.column("self_gpu_ns").values())
    assert results.process.stderr.count("kerntally: ") == 1


def test_code_that_comes_and_goes_keeps_its_own_lines(each_python):
    laps, launches = (int(os.environ.get(it, 1)) for it in ["TEST_LAPS", "TEST_LAUNCHES"])
    results = each_python.launched("churning.py", 500 * laps, launches, flags=FLAGS, complete=None)

    counts = {it: n for it, n in by_line(results).items() if it[0] != "churning.py"}
    each = 10 * laps * launches
    executed = {(f"<line {line}>", line, "work"): 2 * each for line in range(3, 53)}
    assert counts == executed | {("reloaded.py", line, "work"): each for line in range(3, 8)}


def test_a_range_follows_its_task_or_generator(each_python):
    env = {"PYTHONPATH": f"{SCRIPTS}:{build.ROOT / 'python'}", "PYTHONDONTWRITEBYTECODE": 1}
    results = each_python.launched("tasks.py", env=env)

    assert results.kernel_counts() == {
        **{"request": 200, "small": 1, "large": 10, "decorated": 1, "decorated > inner": 2},
        **{"wrapped": 1, "stacked": 1, "parent": 1, "parent > child": 5},
        **{"parent > work": 200, "delegated": 1},
        **{"stream": 2, "reader": 2, "(no range)": 8},
        **{"first": 2, "second": 2, "around > second": 1, "consumer": 3},
    }
    request = results.ranges["request"]
    assert request["gpu_min_ns"] >= 100_000 and request["gpu_p50_ns"] < 120_000
    calls = results.column("calls")
    assert [calls[it] for it in ["request", "second", "parent", "parent > work"]] == [200, 1, 1, 4]
    assert results.counts["unbalanced_pops"] == 0


@pytest.mark.parametrize("offset", ["to_frame=[64]", "previous=16", "code=8", "instruction=40"])
def test_a_layout_that_is_wrong_is_refused(python, offset):
    program = f"""
        import sys, gpu, kerntally
        from kerntally._stacks import layout

        layout._FRAMES[sys.version_info.minor].update({offset})

        def generator():
            with kerntally.annotate("range"):
                yield gpu.spin()

        for _ in range(2):
            list(generator())
    """
    results = python.launched(program)

    assert results.process.stderr.count("cannot read the stack of Python") == 1
    assert results.kernel_counts() == {"range": 2}


PROGRAM = """
    import gpu, installed

    def work():
        installed.call(gpu.library.launch, 100)  # <b> api_key="s3cr3t-Value"
        gpu.library.launch(10)

    gpu.start()
    for _ in range({}):
        work()
        gpu.library.finish()
"""


def with_a_library(python, rounds, flags=()):
    folder = python.rig.folder / "site-packages"
    folder.mkdir()
    (folder / "installed.py").write_text("def call(function, value):\n    function(value)\n")
    env = {"PYTHONPATH": f"{SCRIPTS}:{folder}"}
    return python.launched(PROGRAM.format(rounds), env=env, flags=[*FLAGS, *flags])


def test_lines_are_in_the_report_the_frame_and_the_page(python, rig):
    needs("pandas")
    with_a_library(python, 3)
    (rig.folder / "program.py").unlink()

    table = rig.report("out", "--by", "line")
    assert re.search(r"program.py:5 work > installed.py:2 call +\S+ +3 ", table)
    rows = parse_csv(rig.report("out", "--by", "line", "--format", "csv", "--filter", ":6"))
    assert [(it["line"], it["kernels"], it["library_file"]) for it in rows] == [(6, 3, None)]
    frame = (
        "import kerntally; print(kerntally.load('out').lines()[['line', 'kernels']].sum().tolist())"
    )
    assert python.printed(frame) == [11, 6]
    rig.kerntally("html", "out", "-o", "page.html")
    page = (rig.folder / "page.html").read_text()
    assert "installed.call(gpu.library.launch, 100)" in page
    assert "s3cr3t" not in page and "# <b>" not in page


def test_a_run_without_lines_says_how_to_get_them(python, rig):
    results = python.launched("import gpu; gpu.spin()")

    assert not (results.folder / "lines.csv").exists()
    assert "--annotate" in rig.kerntally("report", "out", "--by", "line", status=2).stderr


def test_under_a_budget_lines_are_estimates_that_add_up(python):
    results = with_a_library(python, 10_000, ["--budget", "0.3%"])

    rows = results.table("lines.csv")
    assert results.counts["unsampled"] > 0 and results.kernel_counts() == {"work": 20_000}
    assert [row["estimated"] for row in rows] == ["true"] * 2
    assert [row["kernels"] for row in rows] == [pytest.approx(10_000, rel=0.01)] * 2
    assert sum(it["gpu_ns"] for it in rows) == pytest.approx(
        results.ranges["work"]["gpu_ns"], abs=2
    )


def test_a_forked_child_has_its_own_lines(python):
    program = """
        import os, gpu

        def work():
            gpu.start(), gpu.library.launch(10)

        child = os.fork()
        work()
        child and os.wait()
    """
    assert by_line(python.launched(program, flags=FLAGS)) == {("program.py", 5, "work"): 2}


def test_the_end_of_a_subinterpreter_ends_nothing(each_python):
    program = """
        import gpu, sys

        if sys.version_info >= (3, 14):
            from concurrent import interpreters
            interpreters.create().close()
        gpu.start(), gpu.library.launch(10)
    """
    assert by_line(each_python.launched(program, flags=FLAGS)) == {("program.py", 7, "<module>"): 1}
