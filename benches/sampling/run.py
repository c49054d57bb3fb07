#!/usr/bin/env python3
"""Measures what hardware sampling adds to a loop that does nothing but launch.

One process turns sampling on and off, since processes differ by more than sampling costs.
"""

import argparse
import math
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def interval(values: list[float]) -> str:
    margin = 2 * statistics.stdev(values) / math.sqrt(len(values))
    return f"{100 * statistics.fmean(values):+.2f} ± {100 * margin:.2f}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kerntally", type=os.path.abspath, default=ROOT / "target/release/kerntally"
    )
    parser.add_argument("--cuda", type=Path, default=os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each round")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        flags = [
            f"-I{ROOT}/tests/programs/c",
            f"-I{options.cuda}/include",
            f"-L{options.cuda}/lib64/stubs",
        ]
        compiler = ["cc", "-O2", *flags, str(HERE / "loop.c"), "-lcuda", "-o", "loop"]
        subprocess.run(compiler, cwd=folder, check=True)
        command = [options.kerntally, "run", "./loop", str(options.pairs), str(options.seconds)]
        lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()

    rounds = [[float(word) for word in line.split()] for line in lines]
    pairs = [sorted(rounds[index : index + 2]) for index in range(0, len(rounds), 2)]
    print(f"{len(pairs)} pairs, {statistics.fmean(off[1] for off, _ in pairs):.0f} ns a launch")
    print("Slowdown:", interval([on[1] / off[1] - 1 for off, on in pairs]))
    print("Added CPU time, of a core:", interval([on[2] - off[2] for off, on in pairs]))


if __name__ == "__main__":
    main()
