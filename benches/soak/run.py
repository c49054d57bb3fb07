#!/usr/bin/env python3
"""Shows that memory stays flat and nothing is lost over long runs, many threads and high rates."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent.parent
PROGRAMS = ROOT / "tests" / "programs" / "c"
KERNELS = ROOT / "benches" / "soak" / "kernels.c"


class Soak:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.cuda: Path = options.cuda

    def build(self, source: Path) -> Path:
        program = self.folder / source.stem
        flags = ["-O2", f"-I{PROGRAMS}", f"-I{self.cuda}/include", f"-L{self.cuda}/lib64/stubs"]
        if not program.exists():
            subprocess.run(["cc", *flags, source, "-lcuda", "-pthread", "-o", program], check=True)
        return program

    def run(self, title: str, source: Path, *arguments: object, flags: str = "") -> list[str]:
        """Prints what was counted, and returns the program's output."""
        words = [self.options.kerntally, "run", "--force", "-o", "out", *flags.split()]
        command = [*words, self.build(source), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
        run: dict[str, Any] = json.loads((self.folder / "out" / "run.json").read_text())
        counts = {name: count for name, count in run["processes"][0]["counts"].items() if count}
        print(f"\n{title}: {run['duration_ns'] / 1e9:.1f} s, complete {run['complete']}, {counts}")
        return done.stdout.splitlines()

    def floor(self, source: Path, replays: int) -> list[str]:
        # First, since PyPI has a package called `build`.
        sys.path.insert(0, str(ROOT / "benches" / "overhead"))
        import build

        library = build.library("floor", self.cuda, self.folder)
        env = dict(os.environ, CUDA_INJECTION64_PATH=str(library), FLOOR_OUTPUT=os.devnull)
        command = [str(self.build(source)), str(replays)]
        return subprocess.check_output(command, env=env, text=True).splitlines()


def show(what: str, lines: list[str], column: int = 0, unit: int = 1024) -> None:
    print(f"  {what}, MB:", *(int(line.split()[column]) // unit for line in lines))


def threads(soak: Soak) -> None:
    show("host", soak.run("100,000 threads", PROGRAMS / "threads.c", 12_500, 8, 1))
    soak.run("16 threads launching", PROGRAMS / "threads.c", 1, 16, 20_000)


def ranges(soak: Soak) -> None:
    (rate,) = soak.run("Ranges at a steady rate", PROGRAMS / "flood.c", 6_000_000, 2_000_000)
    print(f"  ranges a second: {rate}")
    show("host", soak.run("A million numbered steps", PROGRAMS / "counters.c", 10**6, 0, 101))
    show("host", soak.run("10,000 steps of 300 paths", PROGRAMS / "counters.c", 10**4, 300, 101))


def budget(soak: Soak) -> None:
    title = "Eight threads under a budget"
    show("host", soak.run(title, PROGRAMS / "threads.c", 12, 8, 100_000, flags="--budget 1%"))


def endless(soak: Soak) -> None:
    *samples, _ = soak.run("Beside an endless kernel", KERNELS, 10_000, "endless")
    show("host", samples)
    show("GPU free", samples, column=1, unit=1 << 20)


def kernels(soak: Soak) -> None:
    *samples, ended = soak.run("Graph kernels", KERNELS, 1000 * soak.options.million_kernels)
    show("host", samples)
    show("GPU free", samples, column=1, unit=1 << 20)
    written = (soak.folder / "out" / "run.json").stat().st_mtime
    print(f"  merged files written {written - float(ended):.3f} s after the end of main")
    show("host under the bare CUPTI client", soak.floor(KERNELS, 2000)[:-1])


def main() -> None:
    runs = {run.__name__: run for run in [threads, ranges, budget, endless, kernels]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kerntally", type=os.path.abspath, default=ROOT / "target/release/kerntally"
    )
    parser.add_argument("--cuda", type=Path, default=os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    parser.add_argument("--million-kernels", type=int, default=50)
    parser.add_argument("--runs", nargs="+", choices=runs, default=list(runs))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        for name in options.runs:
            runs[name](Soak(options, Path(folder)))


if __name__ == "__main__":
    main()
