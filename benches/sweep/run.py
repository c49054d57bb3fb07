#!/usr/bin/env python3
"""Times one sweep of 20 configs and 100 runs under kerntally and Nsight Python's CUPTI tool.

Both must be installed. Each round is a new process for each, in shuffled order. Nsight Python
neither empties the cache nor warms up there, so kerntally does so only in its row of defaults.
"""

import argparse
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from typing import Any

SIZES, RUNS = [256 * step for step in range(1, 21)], 100
EQUAL: dict[str, Any] = {"cache_control": "none"}
# The module, and the options beyond the sweep's own.
TOOLS = {
    "Nsight Python": ("nsight", EQUAL),
    "kerntally": ("kerntally", EQUAL | {"warmup": 0}),
    "kerntally with its defaults": ("kerntally", {}),
}


def sweep(title: str) -> dict[str, Any]:
    module, options = TOOLS[title]
    # Or importing Nsight Python would activate its other tool.
    os.environ["NSPY_NCU_INIT_AT_IMPORT"] = "0"
    tool = importlib.import_module(module)
    tool.activate(tool.Tool.CUPTI)
    # Nsight Python has loaded pandas by now, so both start the clock with it.
    importlib.import_module("pandas")
    import torch

    inputs = {n: torch.randn(n, n, device="cuda") for n in SIZES}
    outputs = {n: torch.sin(x) for n, x in inputs.items()}
    torch.cuda.synchronize()

    def sine(n: int) -> None:
        with tool.annotate("sin"):
            torch.sin(inputs[n], out=outputs[n])

    silent, began = tool.VerbosityLevel.SILENT, time.perf_counter()
    benchmark = tool.analyze.kernel(configs=SIZES, runs=RUNS, verbosity=silent, **options)(sine)
    frame = benchmark().to_dataframe().sort_values("n")
    return {"seconds": time.perf_counter() - began, "means": list(frame["AvgValue"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", choices=TOOLS, help="run only that, here, and print JSON")
    options = parser.parse_args()
    if options.one:
        print(json.dumps(sweep(options.one)))
        return

    found: dict[str, list[dict[str, Any]]] = {title: [] for title in TOOLS}
    for _ in range(options.rounds):
        for title in random.sample(list(TOOLS), len(TOOLS)):
            output = subprocess.check_output([sys.executable, __file__, "--one", title], text=True)
            found[title].append(json.loads(output.splitlines()[-1]))
    means = {
        title: [statistics.fmean(it) for it in zip(*(run["means"] for run in runs), strict=True)]
        for title, runs in found.items()
    }
    print("| | Seconds in each round | Furthest mean from Nsight Python's |\n|---|--:|--:|")
    for title, runs in found.items():
        pairs = zip(means[title], means["Nsight Python"], strict=True)
        worst = max((ours / theirs - 1 for ours, theirs in pairs), key=abs)
        print(
            f"| {title} |", ", ".join(f"{run['seconds']:.2f}" for run in runs), f"| {worst:+.1%} |"
        )
    print(
        "\nMeans in ns:", json.dumps({title: list(map(round, it)) for title, it in means.items()})
    )


if __name__ == "__main__":
    main()
