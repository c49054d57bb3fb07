"""The default report, which fits one screen, and the flags that rearrange a report."""

import re
from string import ascii_lowercase

import pytest
from harness.pages import BERT
from harness.rig import parse_csv
from harness.scripted import kernel, pause, ranged, record

GEMM = (
    "sm80_xmma_gemm_{0}{0}_{0}{0}_{0}_tn_n_tilesize128x128x8_stage{1}_warpsize2x2x1_execute_kernel"
)


def first_column(report, heading="range"):
    (table,) = (it for it in report.split("\n\n") if it.startswith(f"{heading}  "))
    return [re.split("  +", it.lstrip("│├└─· "))[0] for it in table.splitlines()[1:]]


def model(slow=None):
    def layer(n):
        return ranged(f"layers.{n}", kernel("gemm", 900 if n == slow else 100), kernel("norm", 10))

    wrapped = ranged("base_model", ranged("model", ranged("model", *map(layer, range(32)))))
    return ranged("data loading") + ranged("forward", wrapped) + ranged("log", kernel("tiny", 1))


def test_chains_and_like_siblings_are_one_row_and_an_outlier_has_its_own(rig):
    results = record(rig, "out", model(slow=7) * 2)
    report = rig.report("out")

    assert first_column(report) == [
        *["forward > base_model > model > model", "layers.* ×31", "gemm", "norm"],
        *["layers.7", "gemm", "log", "data loading"],
    ]
    assert re.search(r"layers\.\* ×31 +78\.9% +62 +6\.82 ms +110 µs ", report)
    assert len(results.ranges) == 38
    everything = first_column(rig.report("out", "--top", 0, "--kernels", 0))
    assert sorted(everything) == sorted(it["name"] for it in results.ranges.values())


def test_a_long_start_up_hides_no_slow_layer(rig):
    waits = (ranged(name * 3, kernel("tune", 1), pause(20_000)) for name in ascii_lowercase)
    start_up = "".join(waits)
    record(rig, "out", ranged("load", start_up) + ranged("compile", start_up) + model(slow=7))

    assert {"layers.7", "layers.* ×31"} <= set(first_column(rig.report("out")))


@pytest.mark.parametrize("width", [80, 120, 200])
def test_a_real_model_fits_a_screen_with_every_top_level_range(rig, width):
    report = rig.report(BERT, env={"COLUMNS": width})
    top = parse_csv(rig.report(BERT, "--format", "csv", "--depth", 1))

    assert len(report.splitlines()) < 45
    assert {it["name"] for it in top} <= {it.split(" > ")[0] for it in first_column(report)}
    assert first_column(report, "hardware")[:2] == ["(whole run)", "backward > BertForMaskedLM"]


def test_a_run_with_everything_fits_too(rig):
    parts = [
        ranged(name * 3, kernel(name, 100 + ord(name))) for name in "abcdefghijklmnopqrstuvwxyz"
    ]
    step = ranged("step", *(ranged(name, *parts) for name in ["one", "two", "three"]))
    results = record(rig, "out", step * 6, flags=["--api", "--hardware"])

    assert 40 < len(results.process.stderr.splitlines()) <= 45
    assert f"--top 0` shows all {len(results.ranges)} paths" in results.process.stderr


def test_cut_names_keep_their_types_and_their_differences(rig):
    kernels = [GEMM.format(*it) for it in [("f32", 3), ("f32", 4), ("f16", 3)]]
    record(rig, "out", "".join(kernel(name, 300 - n) for n, name in enumerate(kernels)))
    shown = first_column(rig.report("out", env={"COLUMNS": 80}), "kernel")

    assert len(set(shown)) == 3 and all("…" in it for it in shown)
    assert ["f32" in it for it in shown] == [True, True, False]


def test_fold_and_depth_apply_to_stored_results(rig):
    record(rig, "old", model() * 6)
    record(rig, "new", model(slow=7) * 6)
    fold = ["--fold", r"^layers\.\d+$=layers"]

    rows = {it["name"]: it for it in parse_csv(rig.report("old", *fold, "--format", "csv"))}
    assert (len(rows), rows["layers"]["calls"], rows["layers"]["gpu_ns"]) == (6, 192, 21_120_000)
    assert "layers.7" not in rig.kerntally("html", "old", *fold, "-o", "-").stdout

    def compared(*flags):
        text = rig.kerntally("diff", "old", "new", "--format", "csv", *flags).stdout
        ranges = (it for it in parse_csv(text) if it["kind"] == "range")
        return {it["name"]: float(it["new_mean_ns"]) for it in ranges}

    assert compared(*fold)["forward > base_model > model > model > layers"] == 4_320_000
    assert compared("--depth", 1) == {"forward": 4_320_000, "log": 1000}


def test_a_comparison_leaves_out_rows_that_repeat_the_range_around_them(rig):
    record(rig, "old", (model() + ranged("cast", ranged("inner", kernel("k", 500)))) * 6)
    record(rig, "new", model() * 6)

    table, csv = (rig.kerntally("diff", "old", "new", f"--format={it}") for it in ["table", "csv"])
    assert re.findall(r"^(\S.*?)  .* vanished$", table.stdout, re.MULTILINE) == ["cast", "k"]
    assert "forward  " in table.stdout and "forward > base_model  " not in table.stdout
    assert "cast > inner,vanished" in csv.stdout and "forward > base_model," in csv.stdout


@pytest.mark.parametrize(("key", "heading"), [("self", "self total"), ("p99", "GPU p99/call")])
def test_the_sorted_column_stays_on_a_narrow_screen(rig, key, heading):
    for by in ["path", "name"]:
        assert heading not in rig.report(BERT, "--by", by, "--top", 9, env={"COLUMNS": 60})
        assert heading in rig.report(BERT, "--by", by, "--sort", key, env={"COLUMNS": 60})
