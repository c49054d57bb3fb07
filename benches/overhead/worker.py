"""One workload under one tool, in a process that runs a burst whenever it is asked."""

import argparse
import csv
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

import family
from build import HERE
from plan import FLOORS, Tool, Workload

TIMEOUT_S = 300


class Failure(Exception):
    pass


class Worker:
    def __init__(
        self, workload: Workload, tool: Tool, options: argparse.Namespace, cpus: list[int]
    ) -> None:
        self.workload, self.tool = workload, tool
        self.folder = Path(tempfile.mkdtemp(dir=options.built))
        self.units = self.bursts = 0
        self.ended = 0.0
        env = {
            family.VARIABLE: str(self.folder),
            "OVERHEAD_TOOL": tool.key,
            "KERNTALLY_CUPTI": str(options.cupti or options.cuda / "lib64" / "libcupti.so"),
            "PYTHONHASHSEED": "0",
            "TMPDIR": str(options.built),
        }
        launcher = []
        if tool.key in FLOORS:
            env["FLOOR_HAS_CALLBACKS"] = str(int(tool.key == "callbacks"))
            env["CUDA_INJECTION64_PATH"] = str(options.built / "floor.so")
            env["FLOOR_OUTPUT"] = "count"
        if tool.key in ["clock", "callbacks"]:
            env["NVTX_INJECTION64_PATH"] = str(options.built / "nvtx_floor.so")
        elif tool.key == "nsys":
            launcher = [options.nsys, "profile", "--trace=cuda,nvtx", "--cuda-graph-trace=node"]
            launcher += ["--sample=none", "--cpuctxsw=none", "--output=report"]
        elif tool.flags is not None:
            command = options.baseline if tool.key == "baseline" else options.kerntally
            launcher = [command, "run", "-o", "out", *tool.flags, "--"]
        python = [sys.executable, HERE / "pytorch.py"]
        program = python if workload.is_pytorch else [options.built / "loops"]

        pipes = [self.folder / "requests", self.folder / "replies"]
        for pipe in pipes:
            os.mkfifo(pipe)
        # Opened both ways, so that this does not wait for a program that never starts.
        self.requests, self.replies = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*launcher, *program, workload.key, *pipes, *map(str, cpus)],
                cwd=self.folder,
                env=os.environ | env,
                stdout=log,
                stderr=log,
            )

    def family(self) -> family.Family:
        return family.Family(str(self.folder))

    def fail(self, what: str) -> NoReturn:
        log = (self.folder / "log").read_text()[-2000:]
        raise Failure(f"{self.workload.title} under {self.tool.title} {what}:\n{log}")

    def reply(self) -> float:
        """The first one says that the program is ready."""
        deadline = time.monotonic() + TIMEOUT_S
        while not select.select([self.replies], [], [], 1)[0]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.fail("stopped")
        return float(os.read(self.replies, 100))

    def burst(self) -> float:
        """Returns the nanoseconds for each unit."""
        os.write(self.requests, b"%d\n" % self.workload.burst)
        self.units += self.workload.burst
        self.bursts += 1
        nanoseconds = self.reply()
        time.sleep(self.workload.pause_s)
        return nanoseconds

    def end(self) -> None:
        if not self.ended:
            self.ended = time.time()
            os.close(self.requests)
            os.close(self.replies)

    def wait(self) -> float:
        """Returns the seconds from the end of the work to the report, or else to the exit."""
        if self.process.wait() != 0:
            self.fail("failed")
        ready = time.time()
        if not (self.folder / self.tool.report).exists():
            self.fail("made no report")
        if self.tool.report:
            ready = (self.folder / self.tool.report).stat().st_mtime
        self.check()
        return ready - self.ended

    def snapshot_s(self) -> float | None:
        """The seconds from the end of the work to a report that the program asked for."""
        report = self.folder / "snapshot" / "run.json"
        return report.stat().st_mtime - self.ended if report.exists() else None

    def kill(self) -> None:
        if self.process.poll() is None:
            self.family().kill()
            self.process.wait()
        self.end()

    def output_bytes(self) -> int:
        paths = self.folder.glob(self.tool.outputs) if self.tool.outputs else []
        return sum(path.stat().st_size for path in paths if path.is_file())

    def ranges(self) -> dict[str, dict[str, str]]:
        with open(self.folder / "out" / "ranges.csv", newline="") as file:
            return {row["path"]: row for row in csv.DictReader(file)}

    def stated_ns(self) -> float:
        """What kerntally estimated that it added to each unit."""
        (process,) = json.loads((self.folder / self.tool.report).read_text())["processes"]
        return float(process["overhead"]["total_ns"] / self.units)

    def steps(self) -> int:
        # A PyTorch program does one before it is ready.
        return self.units // self.workload.units_in_step + self.workload.is_pytorch

    def check(self) -> None:
        """A tool that drops records would look cheaper than it is."""
        if self.tool.key in FLOORS:
            least = self.units + self.bursts
            if int((self.folder / "count").read_text()) < least:
                self.fail("lost kernels")
        elif self.tool.flags is not None and "--start-paused" not in self.tool.flags:
            run = json.loads((self.folder / self.tool.report).read_text())
            if not run["complete"] or int(self.ranges()["step"]["calls"]) != self.steps():
                self.fail("lost events")
        elif self.tool.key.startswith(("torch", "proton")):
            report = (self.folder / self.tool.report).read_text()
            if "Self CUDA time" not in report and "time (ns)" not in report:
                self.fail("timed no kernel")
