#!/usr/bin/env python3
"""Measures what kerntally adds to a launch, a range and a graph node, beside its peers.

One process for each tool stays alive, and they take turns in shuffled order, so that a noisy host
affects them alike. Since a process can be fast or slow for its whole life, that is repeated with
several sets of processes. A set in which a tool lost a record is an error.
"""

import argparse
import csv
import json
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
NONE, FLOOR, KERNTALLY, NSYS = "no tool", "CUPTI floor", "kerntally", "Nsight Systems"
CLOCK = "NVTX floor"
BURSTS = {"launch": 10_000, "range": 50_000, "node": 10_000}
HEADINGS = {"launch": "Launch in a range", "range": "Push/pop pair", "node": "Graph node"}
# Lets one tool's background work end before the next tool's turn.
PAUSE_S = 0.02
WARM_UP_RANGE_BURSTS = 3

# Median nanoseconds in one set of processes, by tool and kind of burst.
Medians = dict[str, dict[str, float]]


class Worker:
    """The workload under one tool."""

    def __init__(self, tool: str, options: argparse.Namespace, built: Path) -> None:
        self.tool = tool
        self.options = options
        self.folder = Path(tempfile.mkdtemp(dir=built))
        self.done = dict.fromkeys(BURSTS, 0)
        env = dict(os.environ, KERNTALLY_CUPTI=str(options.cuda / "lib64" / "libcupti.so"))
        if tool == FLOOR:
            env |= {"CUDA_INJECTION64_PATH": str(built / "floor.so"), "FLOOR_OUTPUT": "count"}
        if tool == CLOCK:
            env |= {"NVTX_INJECTION64_PATH": str(built / "nvtx_floor.so")}
        launcher = {
            KERNTALLY: [options.kerntally, "run", "-o", "out", "--"],
            NSYS: [options.nsys, "profile", "--trace=cuda,nvtx", "--cuda-graph-trace=node"]
            + ["--sample=none", "--cpuctxsw=none", "--output=report"],
        }.get(tool, [])
        pipes = [self.folder / "requests", self.folder / "replies"]
        for pipe in pipes:
            os.mkfifo(pipe)
        with open(self.folder / "log", "w") as log:
            command = [*launcher, built / "workload", *pipes]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=log, stderr=log
            )

    def connect(self) -> None:
        self.requests = (self.folder / "requests").open("w", buffering=1)
        self.replies = (self.folder / "replies").open()

    def burst(self, kind: str) -> float:
        print(kind, BURSTS[kind], file=self.requests)
        self.done[kind] += BURSTS[kind]
        nanoseconds = float(self.replies.readline() or self.fail("stopped"))
        time.sleep(PAUSE_S)
        return nanoseconds

    def fail(self, what: str) -> str:
        sys.exit(f"{self.tool} {what}:\n{(self.folder / 'log').read_text()}")

    def check(self) -> None:
        """A tool that drops records would look cheaper than it is."""
        if self.process.wait() != 0:
            self.fail("failed")
        kernels = self.done["launch"] + self.done["node"]
        if self.tool == FLOOR and int((self.folder / "count").read_text()) != kernels:
            self.fail("lost kernels")
        if self.tool == NSYS and not (self.folder / "report.nsys-rep").exists():
            self.fail("made no report")
        if self.tool == KERNTALLY:
            with open(self.folder / "out" / "ranges.csv", newline="") as file:
                rows = {row["path"]: row for row in csv.DictReader(file)}
            found = {
                kind: int(rows[kind]["calls" if kind == "range" else "kernels"]) for kind in BURSTS
            }
            if found != self.done:
                self.fail("lost events")


def build(cuda: Path, folder: Path) -> None:
    nvcc = [str(cuda / "bin" / "nvcc"), "-O2", "-arch=native"]
    subprocess.run([*nvcc, HERE / "workload.cu", "-o", folder / "workload"], check=True)
    compiler = ["c++", "-O2", "-shared", "-fPIC", f"-I{cuda}/include"]
    cupti = [f"-L{cuda}/lib64", f"-Wl,-rpath,{cuda}/lib64", "-lcupti"]
    for name, linking in {"floor": cupti, "nvtx_floor": []}.items():
        command = [*compiler, str(HERE / f"{name}.cpp"), *linking]
        subprocess.run([*command, "-o", folder / f"{name}.so"], check=True)


def measure_set(options: argparse.Namespace, built: Path) -> Medians:
    tools = [NONE, CLOCK, FLOOR, KERNTALLY] + ([NSYS] if options.nsys else [])
    workers = [Worker(tool, options, built) for tool in tools]
    for worker in workers:
        worker.connect()
    samples: dict[str, dict[str, list[float]]] = {tool: {k: [] for k in BURSTS} for tool in tools}
    # Memory that is touched for the first time is slow, under every tool.
    for _ in range(WARM_UP_RANGE_BURSTS):
        for worker in workers:
            worker.burst("range")
    for _ in range(1 + options.rounds):
        for kind in BURSTS:
            for worker in random.sample(workers, len(workers)):
                samples[worker.tool][kind].append(worker.burst(kind))
    for worker in workers:
        worker.requests.close()
    for worker in workers:
        worker.check()
    # The first round warms up.
    return {
        tool: {kind: statistics.median(values[1:]) for kind, values in kinds.items()}
        for tool, kinds in samples.items()
    }


def ratio_line(what: str, sets: list[Medians], kind: str, peer: str) -> str:
    """What kerntally adds over what `peer` adds, with a bootstrap interval over the sets."""

    def ratio(chosen: list[Medians]) -> float:
        def added(tool: str) -> float:
            return statistics.fmean(one[tool][kind] - one[NONE][kind] for one in chosen)

        return added(KERNTALLY) / added(peer)

    resampled = [ratio(random.choices(sets, k=len(sets))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(resampled, n=40)
    return f"- {what}: {ratio(sets):.3f} times what {peer} adds (95%: {low:.3f} to {high:.3f})"


def report(sets: list[Medians]) -> None:
    print("| Nanoseconds |", " | ".join(HEADINGS.values()), "|\n|---|--:|--:|--:|")
    for tool in sets[0]:
        means = (statistics.fmean(one[tool][kind] for one in sets) for kind in BURSTS)
        print(f"| {tool} |", " | ".join(f"{mean:,.0f}" for mean in means), "|")
    print("\nkerntally adds")
    print(ratio_line("per launch", sets, "launch", FLOOR))
    print(ratio_line("per graph node", sets, "node", FLOOR))
    if NSYS in sets[0]:
        print(ratio_line("per push/pop pair", sets, "range", NSYS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_command = HERE.parent.parent / "target" / "release" / "kerntally"
    parser.add_argument("--kerntally", type=os.path.abspath, default=default_command)
    parser.add_argument("--nsys", default=shutil.which("nsys"), help="left out if there is none")
    parser.add_argument("--cuda", type=Path, default=os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    parser.add_argument("--sets", type=int, default=8, help="sets of processes")
    parser.add_argument("--rounds", type=int, default=5, help="rounds in each set")
    parser.add_argument("--json", type=Path, help="also write each set's medians here")
    options = parser.parse_args()

    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    print(subprocess.check_output(query, text=True).strip(), platform.machine(), sep=", ")
    with tempfile.TemporaryDirectory() as folder:
        build(options.cuda, Path(folder))
        sets = [measure_set(options, Path(folder)) for _ in range(options.sets)]
    if options.json:
        options.json.write_text(json.dumps(sets, indent=1))
    report(sets)


if __name__ == "__main__":
    main()
