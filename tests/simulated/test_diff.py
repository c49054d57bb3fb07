"""`kerntally diff`, on programs whose kernels have exactly known lengths."""

import json
import os

import pytest
from harness.rig import parse_csv
from harness.scripted import HOSTILE, kernel, pause, ranged, record


def steps(count=20, gemm=500, norms=1, extra=""):
    def step(n):
        forward = ranged("forward", kernel("gemm", gemm + n % 2), kernel("norm", 50) * norms)
        return ranged("step", forward, ranged("backward", kernel("grad", 2000)), extra)

    return ranged("main", *map(step, range(count)))


def gate(rig, *arguments, status):
    done = rig.kerntally("diff", *arguments, "--fail-above=5%", "--format=json", status=status)
    found = json.loads(done.stdout)
    return found | {"rows": {row["name"]: row for row in found["rows"]}}


def with_status(found, status):
    return {name for name, row in found["rows"].items() if row["status"] == status}


@pytest.fixture
def old(rig):
    return record(rig, "old", steps())


def test_a_longer_run_and_a_small_change_pass(rig, old):
    record(rig, "new", steps(count=50, gemm=520))
    found = gate(rig, "old", "new", status=0)

    gemm, main = found["rows"]["gemm"], found["rows"]["main"]
    assert (gemm["old_count"], gemm["new_count"], gemm["status"]) == (20, 50, "slower")
    assert gemm["change_low"] < gemm["change"] == pytest.approx(20 / 500.5, abs=1e-6)
    assert found["rows"]["main > step > backward"]["change"] == 0
    assert (main["status"], main["change_low"]) == ("too_few_samples", None)
    assert (found["outcome"], found["warnings"]) == ("passed", [])


def test_a_slower_kernel_and_extra_launches_are_named(rig, old):
    record(rig, "slower", steps(gemm=550))
    record(rig, "more", steps(norms=3))
    slower, more = (gate(rig, "old", it, status=1) for it in ["slower", "more"])

    assert with_status(slower, "failed") == {"gemm", "main > step > forward"}
    assert slower["rows"]["main > step > forward"]["causes"].startswith("gemm adds 50.0 µs")
    assert with_status(more, "failed") == {"main > step > forward"}
    assert more["causes"][0]["kernels"] == [
        {"kernel": "norm", "launches_per_call": [1, 3], "ns_per_call": [50_000, 150_000]}
    ]
    table = rig.kerntally("diff", "old", "more", "--fail-above", "5%", status=1).stdout
    assert "norm adds 100 µs (launches a step 1 → 3)" in " ".join(table.split())
    assert table.endswith("FAILED: 1 range and 0 kernels got over 5% slower.\n")
    assert gate(rig, "slower", "old", status=0)["rows"]["gemm"]["status"] == "faster"
    assert rig.kerntally("diff", "old", "slower").stdout.endswith("0 kernels faster.\n")
    gate(rig, "old", "slower", "--filter", "backward", status=0)
    gate(rig, "old", "slower", "--min-share", "30%", status=0)


def test_a_range_is_compared_per_step_and_one_outside_the_steps_per_call(rig):
    def program(count, parts):
        layers = ranged("layer", kernel("gemm", 600 // parts + 60 * (parts > 1))) * parts
        step = ranged("step", layers, ranged("loss", kernel("sum", 2000)))
        return ranged("load", kernel("init", 300)) * 6 + step * count

    record(rig, "old", program(20, 1))
    record(rig, "split", program(30, 2))
    rows = gate(rig, "old", "split", "--gpu-only", status=1)["rows"]

    layer, load = rows["step > layer"], rows["load"]
    assert (layer["per"], layer["old_mean_ns"], layer["new_mean_ns"]) == ("step", 6e5, 7.2e5)
    assert (load["per"], load["change"], rows["gemm"]["per"]) == ("call", 0, "launch")


def test_a_closed_pipe_does_not_open_the_gate(rig, old):
    record(rig, "new", steps(gemm=550))
    reader, writer = os.pipe()
    os.close(reader)

    rig.kerntally("diff", "old", "new", "--fail-above", "5%", stdout=writer, status=1)


def test_a_large_change_within_the_noise_only_warns(rig):
    for out, times in {"old": [450, 550] * 4, "new": [480, 580] * 4}.items():
        record(rig, out, "".join(ranged("step", kernel("gemm", it)) for it in times))
    found = gate(rig, "old", "new", status=0)

    assert found["rows"]["step"]["change"] == 0.06
    assert found["warnings"] == [
        "above the threshold but within the noise: step, gemm",
        "the noise could hide up to +18.5% in 100.0% of the new GPU time, in step",
    ]


def test_a_slow_warm_up_does_not_open_the_gate(rig):
    def run(out, first, time, count, more=1, **options):
        later = ranged("step", kernel("gemm", time) * more) * count
        return record(rig, out, ranged("step", kernel(first, 20_000)) + later, **options).folder

    old, longer = run("old", "gemm", 500, 100), run("longer", "gemm", 650, 1000)
    assert "--skip" in gate(rig, old, longer, status=2)["refusals"][0]
    skipping = {"flags": ["--skip", "step=1"]}
    old, new = run("a", "gemm", 500, 100, **skipping), run("b", "gemm", 650, 100, **skipping)
    assert gate(rig, old, new, status=1)["rows"]["step"]["change"] == 0.3

    # A steady kernel vouches for itself in a noisy range, unless it is launched more often.
    old, same, more = (
        run(out, "tune", 50, 400, more) for out, more in [("c", 10), ("d", 10), ("e", 11)]
    )
    (refusal,) = gate(rig, old, same, status=2)["refusals"]
    assert "cannot judge 9.1%" in refusal
    assert "could hide up to +10.0% in 91.7%" in gate(rig, old, more, status=2)["warnings"][-1]


def test_several_runs_bring_their_own_noise(rig):
    for gemm in [450, 500, 551, 552, 553, 600, 650]:
        record(rig, str(gemm), steps(gemm=gemm))

    gate(rig, "500", "551", status=1)
    gate(rig, "--old", 450, 500, 552, "--new", 500, 551, 650, status=0)
    found = gate(rig, "--old", 551, 552, 553, "--new", 600, status=1)
    assert found["rows"]["gemm"]["old_count"] == 60
    twice = rig.kerntally("diff", "--old", 500, "./500", "--new", 551, status=2)
    assert "repeats a run" in twice.stderr
    assert gate(rig, "500", "500", status=0)["warnings"] == ["a run is on both sides"]


def test_a_range_around_the_program_does_not_fail_for_its_length(rig):
    def runs(side, script):
        return [record(rig, f"{side}{n}", ranged("all", script)).folder for n in range(3)]

    old, longer, slower = runs("a", steps()), runs("b", steps(30)), runs("c", steps(gemm=900))
    found = gate(rig, "--old", *old, "--new", *longer, status=0)

    assert found["warnings"] == [
        "not judged, since the number of calls inside differs: all, all > main"
    ]
    assert "all" in with_status(gate(rig, "--old", *old, "--new", *slower, status=1), "failed")


@pytest.mark.parametrize("kind", ["ranges", "kernels"])
def test_minor_rows_fail_together(rig, kind):
    names = [chr(97 + n // 26) + chr(97 + n % 26) for n in range(150)]
    for out, time, count in [("old", 10, 6), ("longer", 10, 9), ("slower", 11, 6)]:
        if kind == "ranges":
            work = "".join(ranged(name, kernel("k", 10), kernel(name, time)) for name in names)
        else:
            work = "".join(kernel(name, time) for name in names)
        record(rig, out, work * count)
    flags = ["--min-share", "60%"] if kind == "ranges" else []

    assert gate(rig, "old", "longer", *flags, status=0)["rows"][f"(minor {kind})"]["change"] == 0
    found = json.loads(
        rig.kerntally(
            "diff", "old", "slower", "--fail-above=4%", "--format=json", *flags, status=1
        ).stdout
    )
    assert [row["name"] for row in found["rows"] if row["status"] == "failed"] == [
        f"(minor {kind})"
    ]


def test_shares_are_of_what_the_filter_selects(rig):
    for out, time in {"old": 10, "new": 19}.items():
        record(rig, out, steps(extra=ranged("clip", kernel("sort", time))))

    gate(rig, "old", "new", status=0)
    assert gate(rig, "old", "new", "--filter", "clip", status=1)["rows"]["sort"]["new_share"] == 1


def test_a_rare_range_is_never_passed_in_silence(rig):
    def run(out, launches):
        rare = ranged("step", kernel("gemm", 500), ranged("eval", kernel("score", 160) * launches))
        return record(rig, out, (rare + ranged("step", kernel("gemm", 500)) * 24) * 4).folder

    assert "in step > eval" in gate(rig, run("a", 12), run("b", 36), status=2)["refusals"][0]
    warnings = gate(rig, run("c", 1), run("d", 1), status=0)["warnings"]
    assert warnings == ["too few calls to be judged apart from their parents: step > eval"]


def test_steps_with_numbers_are_the_calls_of_one_range(rig):
    def run(out, count, time):
        layers = [ranged(f"layer {n}", kernel("k", time if n == 3 else 100)) for n in range(6)]
        return record(rig, out, "".join(ranged(f"step {n}", *layers) for n in range(count))).folder

    found = gate(rig, run("old", 30, 100), run("new", 20, 110), status=1)
    assert with_status(found, "failed") == {"step # > layer 3"}


def test_another_mix_of_sizes_is_no_change_in_a_kernel(rig):
    small, large = ranged("small", kernel("gemm", 100)), ranged("large", kernel("gemm", 900))
    record(rig, "old", small * 50 + large * 10)
    record(rig, "new", small * 10 + large * 50)

    assert gate(rig, "old", "new", status=0)["rows"]["gemm"]["change"] == 0


def test_numbered_ranges_compare_when_only_one_run_folded_them(rig):
    for out, count, time in [("old", 20, 100), ("new", 3000, 120)]:
        record(rig, out, "".join(ranged(f"step {n}", kernel("gemm", time)) for n in range(count)))

    (step,) = (it for it in gate(rig, "old", "new", status=1)["rows"].values() if it["causes"])
    assert (step["old_count"], step["new_count"], step["change"]) == (20, 3000, 0.2)


def test_new_rows_count_in_their_parents_and_a_range_can_gain_its_first_kernel(rig):
    for out, work in {"old": "", "new": kernel("sort", 400)}.items():
        record(rig, out, steps(extra=work and ranged("clip", work)) + ranged("log", work) * 20)
    found = gate(rig, "old", "new", status=1)

    assert with_status(found, "new") == {"main > step > clip", "sort"}
    assert with_status(found, "failed") == {"main > step", "log"}
    assert found["rows"]["log"]["causes"] == "sort adds 400 µs (new, 1 a step)"


@pytest.mark.parametrize(
    ("doubt", "script", "reason"),
    [
        ("no-kernels,vanished", ranged("main"), "new has no timed kernel"),
        ("lost", steps() + kernel("zero_times", 1), "1 kernel not timed"),
        ("vanished", steps().replace("backward", "back"), "no kernels in main > step > backward"),
        ("few-samples", steps(count=4), "cannot judge 100.0% of the new GPU time"),
        ("new", steps() + ranged("clip", kernel("sort", 90)) * 20, "nothing to compare with 3.4%"),
        ("new", steps() + kernel("gemm", 500) * 20, "nothing to compare with 16.4%"),
        ("few-samples", steps().replace("main", "main\n900 gemm" + "\n900 gemm" * 9), "in main:"),
    ],
    ids=[
        "nothing",
        "lost",
        "vanished",
        "four calls",
        "new range",
        "new launches",
        "work in a single call",
    ],
)
def test_the_gate_never_passes_on_nothing(rig, old, doubt, script, reason):
    record(rig, "new", script, complete=None)

    assert reason in gate(rig, "old", "new", status=2)["refusals"][0]
    assert reason in " ".join(gate(rig, "old", "new", "--allow", doubt, status=0)["warnings"])
    assert reason in " ".join(rig.kerntally("diff", "old", "new").stdout.split())


def test_a_filter_that_matches_nothing_and_bad_input_exit_with_2(rig, old):
    (rig.folder / "empty").mkdir()

    assert "--filter" in gate(rig, "old", "old", "--filter", "none", status=2)["refusals"][0]
    for arguments, reason in [
        (["old", "missing"], "cannot read missing"),
        (["empty", "old"], "no profile.tally in empty"),
        (["old"], "2 values required"),
        (["old", "old", "--fail-above", "0.05"], "such as 5%"),
    ]:
        assert reason in rig.kerntally("diff", *arguments, status=2).stderr


def test_a_program_without_ranges_and_another_gpu_get_warnings(rig):
    record(rig, "old", kernel("gemm", 100) * 10)
    record(rig, "new", kernel("gemm", 110) * 20, env={"SIM_GPU_NAME": "Other GPU"})
    gpus, launches = gate(rig, "old", "new", status=1)["warnings"]

    assert gpus == "the GPUs differ: Stand-in GPU on the old side, Other GPU on the new"
    assert "from 10 to 20" in launches


def test_estimates_are_compared_and_marked(rig):
    for out in ["old", "new"]:
        rig.run(rig.program("switching"), 1, 0, 8000, flags=["--budget", "0.5%"], out=out)
    found = json.loads(rig.kerntally("diff", "old", "new", "--format", "json").stdout)

    changes = [row["change"] for row in found["rows"] if row["estimated"] and row["major"]]
    assert changes and max(map(abs, changes)) < 0.05 and "estimates" in found["warnings"][0]


def test_names_stay_text(rig):
    for out, time in {"old": 100, "new": 200}.items():
        record(rig, out, ranged(f"=|{HOSTILE}\x1b[2J", kernel("*k*", time)) * 5)
    table, markdown, csv = (
        rig.kerntally("diff", "old", "new", "--fail-above=5%", "--format", it, status=1)
        for it in ["table", "markdown", "csv"]
    )

    assert "\x1b" not in table.stdout + markdown.stdout + csv.stderr
    assert "<" not in markdown.stdout and r"| =\|&lt;/script&gt;" in markdown.stdout
    assert [row["name"][:4] for row in parse_csv(csv.stdout)] == ["'=|<", "*k*"]
    assert "FAILED" in csv.stderr


def test_a_slower_step_fails_and_a_faster_one_passes_whatever_their_kernels_did(rig):
    record(rig, "loader", steps(count=12, extra=ranged("data loading", pause(50_000))))
    record(rig, "fixed", steps(count=12, gemm=800))

    worse = gate(rig, "fixed", "loader", status=1)
    assert worse["summary"].startswith("FAILED: a step got") and not with_status(worse, "failed")
    assert worse["steps"]["gpu_ns"] == pytest.approx([2.85e6, 2.55e6], rel=0.001)
    came = worse["steps"]["findings_came"][0]
    assert (came["cause"], came["path"]) == ("data_loading", "main > step > data loading")
    better = gate(rig, "loader", "fixed", status=0)
    assert (better["steps"]["status"], better["rows"]["gemm"]["status"]) == ("faster", "slower")
    assert "Gone: Data loading in main > step" in rig.kerntally("diff", "loader", "fixed").stdout

    gate(rig, "fixed", "loader", "--gpu-only", status=0)
    assert "gemm" in with_status(gate(rig, "loader", "fixed", "--gpu-only", status=1), "failed")
