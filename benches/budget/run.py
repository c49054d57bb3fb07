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
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "overhead"))
from plan import WORKLOADS  # noqa: E402
from tables import table  # noqa: E402

KINDS = ["launch-bound", "gpu-bound", "waiting", "queued", "bert-1"]
# A step is compared with so many steps in gaps on each side of it, since the host's speed drifts.
NEIGHBOURS = 30


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    default_command = HERE.parent.parent / "target" / "release" / "kerntally"
    parser.add_argument("--kerntally", type=os.path.abspath, default=default_command)
    parser.add_argument("--cuda", type=Path, default=os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    parser.add_argument("--workloads", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--seconds", default="30")
    return parser.parse_args()


def time_wrappers(options: argparse.Namespace, folder: Path) -> dict[str, list[float]]:
    """The nanoseconds added to a launch and to a range, with margins, in a pause and in a gap."""
    libraries = [f"-L{options.cuda}/lib64/stubs", "-lcuda", "-ldl", "-lm"]
    compiler = ["cc", "-O2", f"-I{options.cuda}/include", str(HERE / "wrappers.c"), *libraries]
    subprocess.run([*compiler, "-o", folder / "wrappers"], check=True)
    found = {}
    for state, flag in {"pause": "--start-paused", "gap": "--budget=0.01%"}.items():
        command = [options.kerntally, "run", flag, "-o", state, "--", "./wrappers"]
        process = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
        found[state] = list(map(float, process.stdout.split()))
    return found


def share_of_windows(steps: list[tuple[int, bool]]) -> float | None:
    """How much longer all steps took than if each had been like those in the gaps beside it."""
    in_gaps = [ns for ns, is_in_gap in steps if is_in_gap]
    if not in_gaps:
        return None
    without_ns, passed = 0.0, 0
    for ns, is_in_gap in steps:
        near = in_gaps[max(0, passed - NEIGHBOURS) : passed + NEIGHBOURS]
        without_ns += ns if is_in_gap else statistics.fmean(near)
        passed += is_in_gap
    return sum(ns for ns, _ in steps) / without_ns - 1


def row(kind: str, folder: Path, added_ns: dict[str, list[float]]) -> list[str]:
    results, found = folder / f"{kind}-budget", json.loads((folder / f"{kind}.json").read_text())
    run: dict[str, Any] = json.loads((results / "run.json").read_text())
    (process,) = run["processes"]
    if not run["complete"]:
        sys.exit(f"{kind} lost events")
    counts, overhead = process["counts"], process["overhead"]
    steps = found["steps"]
    with open(results / "ranges.csv", newline="") as file:
        # The calls inside a graph launch have no host time, and cost nothing. The annotations are
        # off in the pauses.
        rows = [row for row in csv.DictReader(file) if row["host_ns"]]
        ranges = sum(int(it["calls"]) for it in rows if kind != "bert-1" or it["path"] == "step")
    transfers = counts["transfers"] + counts["unsampled_transfers"]
    # A graph's copies are no calls of their own.
    launches = counts["launches"] + (0 if WORKLOADS[kind].has_graphs else transfers)
    launch_ns, _, range_ns, _ = added_ns["pause"]
    pause = (launch_ns * launches + range_ns * ranges) / sum(ns for ns, _ in steps)
    windows, (_, gaps, margin) = share_of_windows(steps), found.get("gaps", [0, None, None])
    in_all = None if windows is None or gaps is None else windows + gaps + pause
    stated = overhead["total_ns"] / (overhead["in_use_ns"] - overhead["total_ns"])

    def percent(share: float | None, margin: float | None = None) -> str:
        after = "" if margin is None else f" ± {100 * margin:.2f}"
        return "" if share is None else f"{100 * share:.2f}{after}"

    return [
        WORKLOADS[kind].title + (", annotated" if kind == "bert-1" else ""),
        *[percent(pause), percent(gaps, margin), percent(windows), percent(in_all, margin)],
        percent(stated),
        str(counts["detaches"]),
        f"{counts['kernels'] / (counts['kernels'] + counts['unsampled']):.1%}",
        f"{overhead['longest_stall_ns'] / 1e6:.1f}",
    ]


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        added_ns = time_wrappers(options, folder)
        # They import side by side. Each then runs when the one before has left the GPU.
        processes = []
        for kind in options.workloads:
            program = [sys.executable, f"{HERE}/program.py", kind, options.seconds]
            command = [options.kerntally, "run", "--budget", "1%", "-o", kind, "--", *program]
            env = os.environ | {"PYTHONPATH": str(HERE.parent.parent / "python")}
            processes.append(subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE))
        for process in processes:
            process.communicate()
        if any(process.returncode for process in processes):
            sys.exit("a workload failed")
        heading = ["Slowdown, %", "Pause", "Gaps, over that", "Windows and switches"]
        heading += ["Budget in all", "Stated", "Detaches", "Kernels timed", "Longest stall, ms"]
        print(table(heading, (row(kind, folder, added_ns) for kind in options.workloads)))
    for state, figures in added_ns.items():
        added = "a launch takes {:.0f} ± {:.0f} ns longer, and a range {:.0f} ± {:.0f}"
        print(f"\nIn a {state}, {added.format(*figures)}.")


if __name__ == "__main__":
    main()
