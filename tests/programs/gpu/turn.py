"""Tests run side by side, and kernels of two processes would stretch each other."""

import fcntl
import os

lock = os.open(os.environ.get("GPU_TURN", os.devnull), os.O_WRONLY)


def share_gpu():
    """For work whose time does not matter."""
    fcntl.flock(lock, fcntl.LOCK_SH)


def wait_for_turn():
    """Holds the GPU alone, until `share_gpu` or the end of the process."""
    fcntl.flock(lock, fcntl.LOCK_EX)
