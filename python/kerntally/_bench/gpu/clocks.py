"""Holds a GPU's SM clock at its base frequency, and lets go however the benchmark ends."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from typing import Any

from ...exceptions import ProfilerException
from . import nvml

_WATCHER_TIMEOUT_S = 10

# It resets the clock once its input ends, unless told that this has been done. So a killed
# benchmark leaves nothing locked.
_WATCHER = """
import signal, sys
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
sys.path.insert(0, sys.argv[1])
import pynvml
pynvml.nvmlInit()
board = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[2])
print("ready", flush=True)
if not sys.stdin.read(1):
    pynvml.nvmlDeviceResetGpuLockedClocks(board)
"""


def _refusal(reason: str) -> ProfilerException:
    return ProfilerException(
        f'clock_control="base" cannot lock the clocks: {reason}. Use "none", and lock them with '
        "`sudo nvidia-smi --lock-gpu-clocks` if you need that"
    )


class ClockLock:
    def __init__(self) -> None:
        self._devices: set[int] = set()
        self._cleanup = contextlib.ExitStack()

    def cover(self, device: int) -> None:
        if device in self._devices:
            return
        library, board = nvml.library(), nvml.board(device)
        if board is None:
            raise _refusal("NVML does not know this GPU")
        base = library.NVML_CLOCK_LIMIT_ID_TDP
        watcher = _watch(library, board)
        # Before the lock, so that an interrupt cannot come between them.
        undoing = self._cleanup.enter_context(contextlib.ExitStack())
        undoing.callback(_unlock, library, board, watcher)
        try:
            library.nvmlDeviceSetGpuLockedClocks(board, base, base)
        except library.NVMLError as error:
            undoing.pop_all()
            _dismiss(watcher, b"done")
            is_forbidden = error.value == library.NVML_ERROR_NO_PERMISSION
            raise _refusal("that needs root" if is_forbidden else f"NVML says {error}") from None
        self._devices.add(device)

    def close(self) -> None:
        self._devices.clear()
        self._cleanup.close()


def _watch(library: Any, board: Any) -> subprocess.Popen[bytes]:
    folder = os.path.dirname(library.__file__)
    words = [sys.executable, "-I", "-c", _WATCHER, folder, library.nvmlDeviceGetUUID(board)]
    pipe = subprocess.PIPE
    watcher = subprocess.Popen(words, stdin=pipe, stdout=pipe, start_new_session=True)
    if not watcher.stdout or not watcher.stdout.readline():
        _dismiss(watcher, b"")
        raise _refusal("the process that would unlock them after a crash did not start")
    return watcher


def _dismiss(watcher: subprocess.Popen[bytes], message: bytes) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        watcher.communicate(message, timeout=_WATCHER_TIMEOUT_S)


def _unlock(library: Any, board: Any, watcher: subprocess.Popen[bytes]) -> None:
    message = b""
    try:
        library.nvmlDeviceResetGpuLockedClocks(board)
        message = b"done"
    except library.NVMLError as error:
        remedy = "run `nvidia-smi --reset-gpu-clocks`"
        raise ProfilerException(f"the clocks may still be locked ({error}); {remedy}") from None
    finally:
        _dismiss(watcher, message)
