#!/usr/bin/env python3
"""Times `kerntally import` on large exports, and `nsys stats` on the same ones.

An export is made by repeating one eager PyTorch training step of a real one, with its ranges, its
CUDA calls and its autograd thread. A run that does not count every kernel is an error.
"""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
SEED = ROOT / "tests" / "data" / "exports" / "graphed.sqlite"
KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
TABLES = ["NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME", KERNELS]
TABLES += ["CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET"]


def make_export(export: Path, kernels: int) -> int:
    """Returns how many kernels it has, which is `kernels` or a few more."""
    shutil.copyfile(SEED, export)
    with contextlib.closing(sqlite3.connect(export, isolation_level=None)) as database:
        run = database.execute
        for pragma in ["journal_mode = OFF", "synchronous = OFF", "page_size = 4096"]:
            run(f"PRAGMA {pragma}")
        run("DROP TABLE CUDA_GRAPH_NODE_EVENTS")
        run("VACUUM")
        first, last = run("SELECT start, end FROM NVTX_EVENTS WHERE text = 'eager'").fetchone()
        for table in TABLES:
            is_of_step = f"start BETWEEN {first} AND {last}"
            if table not in TABLES[:2]:
                is_of_step = f"correlationId IN (SELECT correlationId FROM step_{TABLES[1]})"
            run(f"CREATE TEMP TABLE step_{table} AS SELECT * FROM {table} WHERE {is_of_step}")
            run(f"DELETE FROM {table}")
        (per_step,) = run(f"SELECT count(*) FROM step_{KERNELS}").fetchone()
        (ids,) = run(
            f"SELECT max(correlationId) - min(correlationId) FROM step_{TABLES[1]}"
        ).fetchone()
        steps, period = -(-kernels // per_step), 2 * (last - first)
        shifts = {"start": period, "end": period, "correlationId": ids + 1}
        numbers = f"WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s LIMIT {steps})"
        for table in TABLES:
            names = [row[1] for row in run(f"PRAGMA table_info({table})")]
            cells = ", ".join(f"{c} + n * {shifts[c]}" if c in shifts else c for c in names)
            run(f"{numbers} INSERT INTO {table} SELECT {cells} FROM s CROSS JOIN step_{table}")
        return int(steps * per_step)


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak megabytes of its largest process."""
    began = time.monotonic()
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return time.monotonic() - began, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kerntally", type=os.path.abspath, default=ROOT / "target/release/kerntally"
    )
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="left out if there is none")
    parser.add_argument("--kernels", type=int, default=10_000_000)
    parser.add_argument("--kernels-beside-nsys", type=int, default=1_000_000)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    print("| Kernels | Export | Tool | Time | Peak memory |\n|--:|--:|---|--:|--:|")
    for wanted in [options.kernels, options.kernels_beside_nsys]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            kernels = make_export(folder / "x.sqlite", wanted)
            size = f"| {kernels:,} | {(folder / 'x.sqlite').stat().st_size / 1e6:,.0f} MB"
            commands = {"kerntally import": [options.kerntally, "import", "x.sqlite", "-o", "out"]}
            if options.nsys and wanted == options.kernels_beside_nsys:
                stats = ["stats", "-r", "nvtx_kern_sum", "--format=csv", "--output=x", "x.sqlite"]
                commands["nsys stats -r nvtx_kern_sum"] = [options.nsys, *stats]
            for tool, command in commands.items():
                seconds, megabytes = measure(command, folder)
                print(f"{size} | `{tool}` | {seconds:.1f} s | {megabytes:,.0f} MB |", flush=True)
            run = json.loads((folder / "out" / "run.json").read_text())
            if not run["complete"] or run["processes"][0]["counts"]["kernels"] != kernels:
                sys.exit("kerntally lost kernels")
            if len(commands) > 1 and ":forward" not in (folder / "x_nvtx_kern_sum.csv").read_text():
                sys.exit("nsys stats found no ranges")


if __name__ == "__main__":
    main()
