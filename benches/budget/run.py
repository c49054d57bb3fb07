#!/usr/bin/env python3
"""Measures what a budget and a pause cost, inside one process, and prints Markdown.

Two processes can differ by more than these cost. docs/performance.md has the method.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "overhead"))
from plan import WORKLOADS  # noqa: E402
from tables import table  # noqa: E402

# Each comparison in turns lasts this share of `--seconds`. Steps that the host limits are far
# noisier. GPU-bound training has no gaps, so the overhead benchmark measures it.
KINDS = {"launch-bound": 1.3, "waiting": 0.1, "queued": 0.1, "bert-1": 2.0}
BUDGETS = {"windows": "1%", "turns": "0.01%"}
# A step is compared with so many steps in gaps on each side of it, since the host's speed drifts.
NEIGHBOURS = 30
# Estimates are checked for the ranges with this share of the GPU time.
LARGE_SHARE = 0.05
STOPWATCH = {
    "a gap": ("gap_calls", "kerntally"),
    "a pause": ("pause_calls", "kerntally"),
    "a bare gate and empty hooks": ("pause_calls", "floor"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    default_command = HERE.parent.parent / "target" / "release" / "kerntally"
    parser.add_argument("--kerntally", type=os.path.abspath, default=default_command)
    parser.add_argument("--workloads", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--keep", type=Path, help="a new folder for every measurement")
    return parser.parse_args()


def start(
    kind: str, part: str, folder: Path, options: argparse.Namespace
) -> subprocess.Popen[bytes]:
    seconds = options.seconds * (KINDS[kind] if part == "turns" else 1)
    program = [sys.executable, f"{HERE}/program.py", kind, part, str(seconds)]
    command = [options.kerntally, "run", "--budget", BUDGETS[part], "-o", "out", "--", *program]
    env = os.environ | {"PYTHONPATH": str(HERE.parent.parent / "python")}
    (folder / part).mkdir(parents=True)
    return subprocess.Popen(command, cwd=folder / part, env=env, stdin=subprocess.PIPE)


def read(path: Path) -> Any:
    return json.loads(path.read_text())


def ranges(folder: Path) -> dict[str, dict[str, str]]:
    with open(folder / "ranges.csv", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def accuracy(folder: Path) -> list[str]:
    """The largest error of a large range's GPU time for each step, and how many intervals held."""
    estimated, exact = ranges(folder / "estimated"), ranges(folder / "exact")
    if exact["step"]["timed_kernels"] != exact["step"]["kernels"]:
        sys.exit(f"{folder.parent.name} left kernels untimed while its budget was suspended")
    scale = int(estimated["step"]["calls"]) / int(exact["step"]["calls"])
    errors, held = [], 0
    for path, row in exact.items():
        if int(row["gpu_ns"]) >= LARGE_SHARE * int(exact["step"]["gpu_ns"]):
            ns, low, high = (
                float(estimated[path][name] or "nan") / (scale * int(row["gpu_ns"]))
                for name in ["gpu_ns", "gpu_low_ns", "gpu_high_ns"]
            )
            errors.append(abs(ns - 1))
            held += low <= 1 <= high
    return [percent(max(errors)), f"{held} of {len(errors)}"]


def share_of_windows(steps: list[tuple[int, bool]]) -> float:
    """How much longer all steps took than if each had been like those in the gaps beside it."""
    in_gaps = [ns for ns, is_in_gap in steps if is_in_gap]
    if not in_gaps:
        sys.exit("a workload had no gap to compare its windows with")
    without_ns, passed = 0.0, 0
    for ns, is_in_gap in steps:
        near = in_gaps[max(0, passed - NEIGHBOURS) : passed + NEIGHBOURS]
        without_ns += ns if is_in_gap else statistics.fmean(near)
        passed += is_in_gap
    return sum(ns for ns, _ in steps) / without_ns - 1


def check_bypass(folder: Path) -> None:
    """kerntally must have seen all of its own turns, and nothing of the others."""
    rows = ranges(folder / "snapshot")
    outside = int(rows.get("(no range)", {}).get("kernels", 0))
    if outside or int(rows["step"]["calls"]) != read(folder / "found.json")["steps_in_gap"]:
        sys.exit(f"the turns of {folder.parent.name} were not with and without kerntally")


def percent(share: float, margin: float | None = None) -> str:
    return f"{100 * share:.2f}" + ("" if margin is None else f" ± {100 * margin:.2f}")


def row(folder: Path) -> list[str]:
    run = read(folder / "windows" / "estimated" / "run.json")
    if not run["complete"]:
        sys.exit(f"{folder.name} lost events")
    check_bypass(folder / "turns")
    (process,) = run["processes"]
    counts, overhead = process["counts"], process["overhead"]
    windows = share_of_windows(read(folder / "windows" / "found.json")["steps"])
    turns = read(folder / "turns" / "found.json")
    kept, _, gaps, margin = turns["gap"]["undisturbed"]
    return [
        WORKLOADS[folder.name].title + (", annotated" if folder.name == "bert-1" else ""),
        percent(*turns["pause"]["undisturbed"][2:]) if "pause" in turns else "",
        *[percent(gaps, margin), percent(windows), percent(gaps + windows, margin)],
        percent(overhead["total_ns"] / (overhead["in_use_ns"] - overhead["total_ns"])),
        str(counts["detaches"]),
        f"{counts['kernels'] / (counts['kernels'] + counts['unsampled']):.1%}",
        f"{counts['repeated_launches'] / counts['launches']:.0%}",
        f"{overhead['longest_stall_ns'] / 1e6:.1f}",
        *accuracy(folder / "windows"),
        f"{kept / turns['gap']['all'][0]:.0%}",
        *(percent(*turns[it]["all"][2:]) if it in turns else "" for it in ["pause", "gap"]),
    ]


def stopwatch_rows(folder: Path) -> Iterator[list[str]]:
    turns = read(folder / "turns" / "found.json")
    for title, (part, state) in STOPWATCH.items():
        if part in turns:
            shares = turns[part][state]
            yield [
                f"{WORKLOADS[folder.name].title}: {title}",
                *map(percent, [*shares, sum(shares)]),
            ]


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.keep or Path(scratch)) / kind for kind in options.workloads]
        # They import side by side. Each then runs when the one before has left the GPU.
        processes = [start(it.name, part, it, options) for it in folders for part in BUDGETS]
        for process in processes:
            process.communicate()
        if any(process.returncode for process in processes):
            sys.exit("a workload failed")
        heading = ["Slowdown, %", "Pause", "Gaps", "Windows and switches", "Budget in all"]
        heading += [
            "Stated",
            "Detaches",
            "Kernels timed",
            "Launches in repeats",
            "Longest stall, ms",
        ]
        heading += ["Largest error", "Intervals held"]
        heading += ["Undisturbed pairs", "Pause in all pairs", "Gaps in all pairs"]
        print(table(heading, map(row, folders)), end="\n\n")
        heading = ["By the stopwatch, % of a step", "CUDA's calls", "Ranges", "In all"]
        print(table(heading, (row for it in folders for row in stopwatch_rows(it))))


if __name__ == "__main__":
    main()
