#!/usr/bin/env python3
"""Times one sweep of 20 configs and 5 runs with hardware counters, under each of kerntally's tools.

Each round is a new process for each row, in shuffled order. Tool.NCU needs Nsight Compute.
"""

import argparse
import importlib
import json
import random
import subprocess
import sys
import time
from typing import Any

SIZES, RUNS, BYTES = [256 * step for step in range(1, 21)], 5, "dram__bytes.sum"
PEAK = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
METRICS = {"DRAM bytes": [BYTES], "and SM throughput": [BYTES, "smsp__inst_executed.sum", PEAK]}
ROWS = [(metrics, tool) for metrics in METRICS for tool in ["CUPTI", "NCU"]]


def sweep(metrics: str, tool: str) -> dict[str, Any]:
    kerntally = importlib.import_module("kerntally")
    kerntally.activate(kerntally.Tool[tool])
    importlib.import_module("pandas")
    import torch

    inputs = {n: torch.randn(n, n, device="cuda") for n in SIZES}
    outputs = {n: torch.sin(x) for n, x in inputs.items()}
    torch.cuda.synchronize()

    def sine(n: int) -> None:
        with kerntally.annotate("sin"):
            torch.sin(inputs[n], out=outputs[n])

    options, began = {"metrics": METRICS[metrics], "verbosity": 0}, time.perf_counter()
    frame = kerntally.analyze.kernel(configs=SIZES, runs=RUNS, **options)(sine)().to_dataframe()
    means = frame[frame["Metric"] == BYTES].sort_values("n")["AvgValue"]
    return {"seconds": time.perf_counter() - began, "bytes": list(means)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", type=int, help="run only that row, here, and print JSON")
    options = parser.parse_args()
    if options.one is not None:
        print(json.dumps(sweep(*ROWS[options.one])))
        return

    found: dict[tuple[str, str], list[dict[str, Any]]] = {row: [] for row in ROWS}
    for _ in range(options.rounds):
        for index, row in random.sample(list(enumerate(ROWS)), len(ROWS)):
            output = subprocess.check_output([sys.executable, __file__, f"--one={index}"])
            found[row].append(json.loads(output.splitlines()[-1]))
    print("| Metrics | Tool | Seconds in each round | Furthest bytes from ncu's |")
    print("|---|---|--:|--:|")
    for (metrics, tool), runs in found.items():
        pairs = zip(runs[-1]["bytes"], found[metrics, "NCU"][0]["bytes"], strict=True)
        worst = max((ours / theirs - 1 for ours, theirs in pairs), key=abs)
        seconds = ", ".join(f"{run['seconds']:.1f}" for run in runs)
        print(f"| {metrics} | `Tool.{tool}` | {seconds} | {worst:+.1%} |")
    print("\nBytes:", json.dumps({" ".join(row): runs[0]["bytes"] for row, runs in found.items()}))


if __name__ == "__main__":
    main()
