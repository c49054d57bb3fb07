"""Runs kerntally in a scratch folder, against the stand-in or a real GPU."""

import contextlib
import csv
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import build

TIMEOUT_S = int(os.environ.get("TEST_TIMEOUT", 240))
WAYS_TO_LOAD = ["run", "env", "preload"]


def parse_csv(text):
    """Whole numbers become `int`, and empty cells `None`."""

    def value(cell):
        return int(cell) if cell.isascii() and cell.isdigit() else cell or None

    rows = csv.DictReader(text.splitlines(keepends=True))
    return [{column: value(cell) for column, cell in row.items()} for row in rows]


@dataclass
class Results:
    folder: Path
    process: subprocess.CompletedProcess

    def table(self, name):
        return parse_csv((self.folder / name).read_bytes().decode())

    @property
    def ranges(self):
        return {row["path"]: row for row in self.table("ranges.csv")}

    def column(self, name):
        return {path: row[name] for path, row in self.ranges.items()}

    def kernel_counts(self):
        """Kernels directly in each path that has any."""
        return {path: count for path, count in self.column("self_kernels").items() if count}

    @property
    def run(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def counts(self):
        (process,) = self.run["processes"]
        return process["counts"]

    @property
    def can_detach(self):
        """Whether its version of CUPTI is ever detached."""
        return self.has_cupti(12, 8) and not self.has_cupti(13, 6)

    def has_cupti(self, *at_least):
        (process,) = self.run["processes"]
        return tuple(map(int, process["cupti"]["version"].split("."))) >= at_least


@dataclass
class Rig:
    command: Path
    folder: Path
    env: dict
    headers: Path
    driver: str
    libcupti: Path
    is_real: bool = False
    # Held while a program runs: alone by a test marked `timed`, shared by the others.
    turn: object = contextlib.nullcontext

    def program(self, name, *flags):
        folder = build.BUILD / ("gpu" if self.is_real else "stand-in")
        return build.c_program(name, folder, self.headers, self.driver, flags)

    def options(self, env=None, **options):
        env = {
            name: str(value)
            for name, value in (self.env | (env or {})).items()
            if value is not None
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return {"env": env, "cwd": self.folder, "text": True, **pipes, **options}

    def execute(self, *words, status=0, **options):
        """`status=None` accepts any."""
        with self.turn():
            process = subprocess.run(
                list(map(str, words)), timeout=TIMEOUT_S, **self.options(**options)
            )
        assert status in (None, process.returncode), (
            f"status {process.returncode}\n{process.stderr}"
        )
        return process

    def start(self, *words, **options):
        return subprocess.Popen(list(map(str, words)), **self.options(**options))

    def kerntally(self, *arguments, **options):
        return self.execute(self.command, *arguments, **options)

    def run(self, *program, flags=(), out="out", complete=True, **options):
        process = self.kerntally("run", "-o", out, *flags, "--", *program, **options)
        results = Results(self.folder / out, process)
        assert complete in (None, results.run["complete"]), process.stderr
        return results

    def load(self, way, *program, **options):
        """Profiles a program of one process in one of `WAYS_TO_LOAD`."""
        if way == "run":
            return self.run(*program, **options)
        script = {
            "env": 'eval "$("$0" env)"; exec "$@"',
            "preload": 'LD_PRELOAD=$("$0" env --library) exec "$@"',
        }[way]
        process = self.execute("sh", "-c", script, self.command, *program, **options)
        (folder,) = (self.folder / "kerntally-out").iterdir()
        results = Results(folder, process)
        assert results.run["complete"], process.stderr
        return results

    def report(self, *arguments, **options):
        return self.kerntally("report", *arguments, **options).stdout

    def near(self, microseconds, kernels=1):
        """A real kernel reads about 0.7 µs longer than it spins."""
        slack = 3000 * kernels + 5 * microseconds if self.is_real else 0
        return pytest.approx(microseconds * 1000, abs=slack)
