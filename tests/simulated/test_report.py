import json
import os
import pty
import subprocess

import pytest
from harness.rig import parse_csv


@pytest.fixture
def steps(rig):
    return rig.run(rig.program("steps"), 10)


def rows(rig, *arguments):
    return parse_csv(rig.report("out", "--format", "csv", *arguments))


def test_the_whole_table_has_a_verdict_a_heading_a_tree_and_a_last_line(rig, steps):
    verdict, heading, table, last = map(str.splitlines, rig.report("out", "--top", 0).split("\n\n"))

    assert verdict[0].startswith("A step takes ")
    assert heading[0].startswith("Wall time") and heading[0].endswith("9.05 ms in 31 kernels")
    assert heading[1].startswith("GPU 0 (Stand-in GPU): busy ")
    assert heading[2].startswith("Estimated slowdown ")
    assert [line[: table[0].index("idle total")].rstrip() for line in table] == [
        "range           GPU %  calls  GPU total  self total  GPU/call  GPU p99/call",
        "step            99.4%     10    9.00 ms           0    900 µs        900 µs",
        "├─ backward     66.3%     10    6.00 ms           0    600 µs        600 µs",
        "│  └─ layer     66.3%     10    6.00 ms     6.00 ms    600 µs        600 µs",
        "│       · spin  66.3%     10    6.00 ms                600 µs        600 µs",
        "└─ forward      33.1%     10    3.00 ms     1.00 ms    300 µs        300 µs",
        "   │ · other    11.0%     10    1.00 ms                100 µs        100 µs",
        "   └─ layer     22.1%     10    2.00 ms     2.00 ms    200 µs        200 µs",
        "        · spin  22.1%     10    2.00 ms                200 µs        200 µs",
        "(no range)       0.6%      -    50.0 µs     50.0 µs         -             -",
        "  · spin         0.6%      1    50.0 µs               50.0 µs       50.0 µs",
    ]
    assert last == ["Complete: nothing was lost."]
    assert steps.process.stderr.splitlines()[1:] == rig.report("out").splitlines()


@pytest.mark.parametrize("width", [40, 60, 80])
def test_the_table_fits_the_terminal(rig, width):
    rig.run(rig.program("named_ranges"), "long " * 40, "日本語" * 30)
    lines = rig.report("out", env={"COLUMNS": width}).splitlines()

    assert max(len(line) + sum(map(line.count, "日本語")) for line in lines) == width


def test_csv_by_path_is_ranges_csv(rig, steps):
    assert rows(rig) == steps.table("ranges.csv")


def test_json_has_the_values_of_the_csv(rig, steps):
    document = json.loads(rig.report("out", "--by", "process", "--format", "json"))

    (row,) = rows(rig, "--by", "process")
    assert document["complete"] is True
    assert document["rows"] == [row | {"complete": True, "estimated": False}]


def test_each_grouping_adds_up(rig, steps):
    def totals(by, key):
        return {row[key]: row["gpu_ns"] for row in rows(rig, "--by", by)}

    assert totals("name", "name")["layer"] == 8_000_000
    assert totals("kernel", "kernel") == {"spin": 8_050_000, "other": 1_000_000}
    assert totals("device", "name") == {"Stand-in GPU": 9_050_000}
    assert totals("process", "pid") == {steps.run["processes"][0]["pid"]: 9_050_000}
    for by, text in {
        "name": "layer",
        "kernel": "other",
        "device": "GPU 0",
        "process": "steps",
    }.items():
        assert text in rig.report("out", "--by", by).split("\n\n")[2]


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--depth", "1"], ["step", "(no range)"]),
        (["--filter", "backward > l"], ["step", "backward", "layer"]),
        (["--top", "2"], ["step", "backward"]),
        (["--sort", "self", "--top", "1"], ["step", "backward", "layer"]),
        (["--sort", "name", "--depth", "2"], ["(no range)", "step", "backward", "forward"]),
        (["--by", "name", "--sort", "calls", "--top", "1"], ["layer"]),
    ],
)
def test_rows_are_chosen_and_ordered(rig, steps, arguments, names):
    assert [row["name"] for row in rows(rig, *arguments)] == names


def test_folders_merge_and_none_counts_twice(rig, steps):
    rig.run(rig.program("steps"), 5, out="second")
    (process_folder,) = (path.parent for path in steps.folder.glob("*/profile.tally"))

    assert rows(rig, "second", process_folder)[0]["calls"] == 15


def test_without_ranges_kernels_lead_and_a_hint_follows(rig):
    shown = rig.run(rig.program("named_ranges")).process.stderr

    assert shown.split("\n\n")[1].startswith("kernel ")
    assert "nvtxRangePushA" in shown


def test_names_stay_text(rig):
    name = '=1,"2"\n\x1b[31m<b>|*'
    results = rig.run(rig.program("named_ranges"), name)

    assert list(results.ranges) == [f"'{name}"]
    assert json.loads(rig.report("out", "--format", "json"))["rows"][0]["name"] == name
    assert r'=1,"2"\n\u{1b}[31m<b>|*' in rig.report("out")
    assert r'| =1,"2"\\n\\u{1b}\[31m&lt;b&gt;\|\* |' in rig.report("out", "--format", "markdown")


@pytest.mark.parametrize(("no_color", "has_colour"), [(None, True), ("1", False)])
def test_colour_needs_a_terminal_and_no_no_color(rig, steps, no_color, has_colour):
    reader, terminal = pty.openpty()
    rig.kerntally("report", "out", stdout=terminal, env={"NO_COLOR": no_color})

    assert (b"\x1b[" in os.read(reader, 4096)) == has_colour
    assert "\x1b" not in rig.report("out")


@pytest.mark.parametrize("form", ["table", "csv", "json", "markdown"])
def test_a_closed_pipe_is_no_error(rig, steps, form):
    reader, writer = os.pipe()
    os.close(reader)

    assert rig.kerntally("report", "out", "--format", form, stdout=writer).stderr == ""


def test_run_keeps_the_programs_status_when_nobody_reads_its_table(rig):
    reader, writer = os.pipe()
    os.close(reader)

    results = rig.run(
        rig.program("steps"), 1, 5, status=5, stderr=writer, stdout=subprocess.DEVNULL
    )
    assert results.ranges["step"]["calls"] == 1


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:100], "cut short"),
        (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:], "damaged"),
        (lambda data: data[:8] + b"\x02" + data[9:], "upgrade kerntally"),
        (lambda data: b"id,path\n", "not a kerntally profile"),
    ],
)
def test_a_bad_profile_is_named_and_the_others_still_merge(rig, steps, damage, reason):
    (good,) = steps.folder.glob("*/profile.tally")
    (rig.folder / "bad.tally").write_bytes(damage(good.read_bytes()))

    process = rig.kerntally("report", "out", "bad.tally", status=2)
    (line,) = process.stderr.splitlines()
    assert "bad.tally" in line and reason in line
    assert "backward" in process.stdout
    assert process.stdout.splitlines()[-1] == "INCOMPLETE: 1 profile unreadable."


def test_slowest_calls_are_those_with_the_most_gpu_or_host_time(rig):
    (process,) = rig.run(rig.program("unequal")).run["processes"]

    def slowest(*options):
        return parse_csv(rig.report("out", "--slowest", *options, "--format", "csv"))

    by_gpu, by_host, load = slowest("step"), slowest("step", "--sort", "host"), slowest("load")
    assert [row["gpu_ns"] for row in by_gpu] == [n * 100_000 for n in [12, 11, 10, 9, 8]]
    assert {(row["thread"], row["nsys_offset_ns"]) for row in by_gpu} == {(process["pid"], None)}
    assert process["start_unix_ns"] < by_gpu[0]["start_unix_ns"] < process["end_unix_ns"]
    # The eighth step has both the longest kernel and the sleep.
    assert by_host[0] == by_gpu[0] and load[0]["host_ns"] > 100_000_000
    assert load == slowest("step > load")
    assert "By host time" in rig.report("out", "--slowest", "load")
    assert '"absent"' in rig.kerntally("report", "out", "--slowest", "absent", status=2).stderr
