#!/usr/bin/env python3
"""Measures what kerntally costs in each mode, beside the floors and its peers, and prints Markdown.

docs/performance.md has the method. A run in which a tool lost a record is an error.
"""

import argparse
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import build
import chart
import measure
import tables
from plan import TOOLS, WORKLOADS
from worker import Failure


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    default_command = build.HERE.parent.parent / "target" / "release" / "kerntally"
    parser.add_argument("--kerntally", type=os.path.abspath, default=default_command)
    parser.add_argument("--baseline", type=os.path.abspath, help="another build to compare with")
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="left out if there is none")
    parser.add_argument("--cuda", type=Path, default=os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    parser.add_argument("--cupti", type=os.path.abspath, help="another libcupti for kerntally")
    usual = [key for key, workload in WORKLOADS.items() if not workload.is_bare]
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=usual)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--sets", type=int, help="sets of processes [default: by workload]")
    parser.add_argument("--rounds", type=int, help="rounds in each set [default: by workload]")
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    parser.add_argument("--load", type=Path, help="measure nothing, and show that file's instead")
    parser.add_argument("--chart", type=Path, help="also draw a chart, which needs matplotlib")
    return parser.parse_args()


def leave_out_what_is_missing(options: argparse.Namespace) -> None:
    missing = {"nsys": not options.nsys, "proton": not importlib.util.find_spec("triton")}
    missing["proton-python"] = missing["proton"]
    missing["baseline"] = not options.baseline
    options.tools = [key for key in dict.fromkeys(["none", *options.tools]) if not missing.get(key)]
    if not importlib.util.find_spec("torch"):
        print("PyTorch is not installed, so its workloads are left out", file=sys.stderr)
        options.workloads = [key for key in options.workloads if not WORKLOADS[key].is_pytorch]


def measure_all(options: argparse.Namespace) -> dict[str, Any]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    machine = f"{subprocess.check_output(query, text=True).strip()}, {platform.machine()}"
    found: dict[str, Any] = {"machine": machine, "workloads": {}}

    build.everything(options.cuda, options.built)
    # Each workload's sets are spread over the run, since the host's speed drifts.
    order = []
    for key in options.workloads:
        count = options.sets or WORKLOADS[key].sets
        most = measure.sets_at_once(WORKLOADS[key], options)
        order += [(done / count, key, min(most, count - done)) for done in range(0, count, most)]
    for _, key, count in sorted(order, key=lambda entry: entry[0]):
        began, sets = time.monotonic(), found["workloads"].setdefault(key, [])
        sets += measure.some_sets(WORKLOADS[key], options, count, has_first=not sets)
        if options.json:
            options.json.write_text(json.dumps(found))
        print(f"{WORKLOADS[key].title}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    return found


def main() -> None:
    options = parse()
    if options.load:
        found = json.loads(options.load.read_text())
    else:
        leave_out_what_is_missing(options)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            options.built = Path(folder)
            try:
                found = measure_all(options)
            except Failure as failure:
                sys.exit(str(failure))
    print(tables.everything(found))
    if options.chart:
        chart.draw(found["workloads"], options.chart)


if __name__ == "__main__":
    main()
