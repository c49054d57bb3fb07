"""Tests run side by side, and kernels of two processes would stretch each other."""

import fcntl
import os


def wait_for_turn():
    """Holds the GPU until this process ends."""
    if path := os.environ.get("GPU_TURN"):
        fcntl.flock(os.open(path, os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)
