"""Each mistake is the first finding, and says what removing it wins."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

PLACES = {
    "data_loading": "step > data loading",
    "slow_layer": "step > forward > Model > layers.3",
    **dict.fromkeys(["garbage_collection", "synchronization", "pageable_copy"], "step > planted"),
    **dict.fromkeys(["copy", "compilation", "allocation", "launch_bound"], "step > planted"),
    **dict.fromkeys(["dependency", "host_work"], "step > planted"),
}
# No trace has Python's collections.
TRACED = [cause for cause in PLACES if cause != "garbage_collection"]


def check(rig, words, causes, flags=()):
    """Only many launches are slowed by the profiler. Their win is measured without kerntally, but
    with Nsight Systems, whose cost a trace cannot tell from the program's."""

    def record(name):
        alone = ["--alone"] * (name == "launch_bound" and not flags)
        return rig.run(*words, name, *alone, flags=["--annotate", "torch", *flags], out=name)

    def times(name):
        printed = runs[name].process.stdout.splitlines()
        return json.loads(next(line for line in printed if re.fullmatch(r"\[[\d., ]+\]", line)))

    names = ["none", *causes, *["graphed"] * bool(flags)]
    with ThreadPoolExecutor(len(names)) as pool:
        runs = dict(zip(names, pool.map(record, names), strict=True))
    wrong = []
    for cause in causes:
        remedy = "graphed" if cause == "launch_bound" else "none"
        before, after = times(cause)[1:] or [times(cause)[0], times(remedy)[0]]
        first, *_ = [*runs[cause].run["findings"], {}]
        print(cause, f"wins {before - after:.0f} ns:", first)
        is_placed = (first.get("cause"), first.get("path")) == (cause, PLACES[cause])
        if not is_placed or first["ns_per_step"] != pytest.approx(before - after, rel=0.2):
            wrong.append(cause)
    assert (wrong, runs["none"].run["findings"]) == ([], [])

    # One stream runs all of it, and only a copy of the first few can be before the span.
    for results in (runs[name] for name in names if name != "launch_bound"):
        (device,) = (it for process in results.run["processes"] for it in process["devices"])
        copying_ns = sum(row["gpu_ns"] for row in results.table("memory.csv"))
        span_ns = device["active"]["end"] - device["active"]["start"]
        assert device["busy_ns"] + copying_ns + device["idle_ns"] == pytest.approx(
            span_ns, rel=1e-3
        )


@pytest.mark.parametrize("loop", ["training", "decode"])
def test_in_a_live_run(python_rig, script, loop):
    check(python_rig, [*script("planted", "torch"), loop], list(PLACES))


def test_in_an_import(python_rig, script, nsys):
    flags = ["--nsys", "--nsys-path", nsys]
    check(python_rig, [*script("planted", "torch"), "training"], TRACED, flags)
