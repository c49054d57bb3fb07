"""Runs tests on a real GPU, side by side where they cannot disturb one another."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from . import build
from .rig import Rig

LOCK = build.BUILD / "gpu-turn"
PARTS = ["shared", "timed", "frameworks", "peers"]


def part_of(test):
    """`scripts/test-gpu` runs one part at a time, since a test that needs the GPU alone would never
    get its turn among many that share it."""
    if {"ncu", "nsys"} & set(test.fixturenames):
        return "peers"
    if "python_rig" in test.fixturenames:
        return "frameworks"
    return "timed" if test.get_closest_marker("timed") else "shared"


@contextlib.contextmanager
def turn(mode):
    with open(LOCK, "w") as lock:
        fcntl.flock(lock, mode)
        yield


def find_toolkit():
    has_tool = shutil.which("nvidia-smi")
    if not has_tool or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        pytest.skip("no GPU: nvidia-smi is missing or lists none")
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    LOCK.parent.mkdir(parents=True, exist_ok=True)
    LOCK.touch()
    return Path(shutil.which("nvcc")).resolve().parent.parent


def rig(toolkit, command, folder, is_timed):
    return Rig(
        command,
        folder,
        dict(os.environ, GPU_TURN=LOCK, XDG_CACHE_HOME=command.parent / "cache"),
        toolkit / "include",
        toolkit / "lib64" / "stubs" / "libcuda.so",
        toolkit / "lib64" / "libcupti.so",
        is_real=True,
        turn=lambda: turn(fcntl.LOCK_EX if is_timed else fcntl.LOCK_SH),
    )
