"""Each mistake is the first finding, and says what removing it wins."""

import json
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


def check(rig, words, causes, flags=(), truth_flags=None):
    """The truth is from a run of its own, with no tool or with those flags."""

    def record(cause):
        return rig.run(*words, cause, flags=["--annotate", "torch", *flags], out=cause).run

    def truth():
        every = [*words, "none", "graphed", *causes]
        if truth_flags is None:
            return json.loads(rig.execute(*every).stdout)
        printed = rig.run(*every, flags=truth_flags, out="truth").process.stdout
        return json.loads(next(it for it in printed.splitlines() if it.startswith("{")))

    with ThreadPoolExecutor(len(causes) + 2) as pool:
        timing = pool.submit(truth)
        runs = dict(zip(["none", *causes], pool.map(record, ["none", *causes]), strict=True))
    step_ns, wrong = timing.result(), []
    print(step_ns, runs["none"]["steps"], sep="\n")
    for cause in causes:
        won_ns = step_ns[cause] - step_ns["graphed" if cause == "launch_bound" else "none"]
        first, *_ = [*runs[cause]["findings"], {}]
        print(cause, f"wins {won_ns:.0f} ns:", runs[cause]["findings"])
        is_placed = (first.get("cause"), first.get("path")) == (cause, PLACES[cause])
        if not is_placed or first["ns_per_step"] != pytest.approx(won_ns, rel=0.2):
            wrong.append(cause)
    assert (wrong, runs["none"]["findings"]) == ([], [])
    for run in runs.values():
        (device,) = (it for process in run["processes"] for it in process["devices"])
        assert (
            device["busy_ns"] + device["idle_ns"]
            <= device["active"]["end"] - device["active"]["start"]
        )


@pytest.mark.parametrize("loop", ["training", "decode"])
def test_in_a_live_run(python_rig, script, loop):
    check(python_rig, [*script("planted", "torch"), loop], list(PLACES))


def test_in_an_import(python_rig, script, nsys):
    """The trace has Nsight Systems' cost in it, and so must the truth."""
    flags = ["--nsys", "--nsys-path", nsys]
    check(python_rig, [*script("planted", "torch"), "training"], TRACED, flags, flags)
