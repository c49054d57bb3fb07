"""A profiled program that keeps running while a test changes things around it."""

import subprocess
import time

from .rig import Results, parse_csv


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Obeying:
    """It runs a kernel when it is told to."""

    def __init__(self, rig, *flags, env=None):
        self.rig = rig
        words = [rig.command, "run", "-o", "out", "--flush-interval", "50ms", *flags]
        self.launcher = rig.start(*words, rig.program("obey"), env=env, stdin=subprocess.PIPE)

    def step(self, kernel="spin", microseconds=10):
        print(kernel, microseconds, file=self.launcher.stdin, flush=True)
        assert self.launcher.stdout.readline() == f"{kernel}\n"

    def saved_steps(self):
        shown = self.rig.kerntally("report", "out", "--format", "csv", status=None).stdout
        return sum(row["kernels"] for row in parse_csv(shown))

    def end(self):
        _, errors = self.launcher.communicate(timeout=60)
        assert self.launcher.returncode == 0
        return Results(self.rig.folder / "out", None), errors
