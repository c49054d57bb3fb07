"""The one profile of this process, which `profile` blocks, benchmarks and `monitoring` share.

Without a launcher, recording is on only while one of them holds it. Each wants the work of its own
time, so the run is cut into parts, and every part goes to all who hold it then.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from . import _library, _missed, _nvtx
from ._library import KerntallyError, KerntallyWarning

# Gets the folder of a snapshot, which is gone once it returns.
Holder = Callable[[Path], None]

_IS_RECORDING, _IS_SAMPLING = 1, 2
# Python handles Ctrl-C only between foreign calls.
_MAX_CALL_MS = 200

lock = threading.RLock()
# A tool that has the GPU in our place.
rival: str | None = None
_holders: list[Holder] = []
# Those for whose time a budget is suspended.
_exact: set[Holder] = set()
_owes_pause = _is_connected = _has_looked_for_missed = False


def is_sampling() -> bool:
    return bool(_library.load().kerntally_python_state() & _IS_SAMPLING)


def has_started() -> bool:
    return _is_connected


def start() -> int:
    """Returns the library's status. Without a launcher, nothing is recorded yet."""
    global _is_connected
    if rival:
        raise KerntallyError(f"kerntally cannot profile a process in which {rival} is active")
    with lock:
        status: int = _library.load().kerntally_python_activate()
        if status != _library.OFF and not _is_connected and not _library.is_launched():
            _is_connected = True
            _nvtx.connect(_library.path())
    return status


def hold(holder: Holder, is_exact: bool = False, wants_all_ranges: bool = True) -> bool:
    """Returns false if kerntally is turned off."""
    global _owes_pause, _has_looked_for_missed
    library = _library.load()
    with lock:
        if start() == _library.OFF:
            return False
        if wants_all_ranges and _is_connected and not _has_looked_for_missed:
            _has_looked_for_missed = True
            _missed.warn()
        cut()
        _holders.append(holder)
        if not library.kerntally_python_state() & _IS_RECORDING:
            _owes_pause = True
            _check_switch(library.kerntally_resume())
        if is_exact:
            _exact.add(holder)
            _check_switch(library.kerntally_suspend_budget(1))
    return True


def release(holder: Holder) -> None:
    """Gives it a last part."""
    global _owes_pause
    with lock:
        try:
            if len(_holders) == 1 and _owes_pause:
                _check_switch(_library.load().kerntally_pause())
                _owes_pause = False
            cut()
        finally:
            _holders.remove(holder)
            _exact.discard(holder)
            if not _exact:
                _library.load().kerntally_suspend_budget(0)


def wait_for_kernels(timeout: float) -> bool:
    """Returns whether those launched so far are all in the totals."""
    deadline = time.monotonic() + timeout
    while True:
        left_ms = int(max(0, min(_MAX_CALL_MS, 1000 * (deadline - time.monotonic()))))
        status: int = _library.load().kerntally_python_wait(left_ms)
        if status != _library.TIMED_OUT or not left_ms:
            return status == _library.OK


def cut() -> None:
    import tempfile

    with lock, tempfile.TemporaryDirectory(prefix="kerntally-") as folder:
        _library.load().kerntally_snapshot(os.fsencode(folder), 1)
        # One of several ranks writes a level down.
        written = next(Path(folder).glob("**/run.json"), None)
        if written is not None:
            for holder in _holders:
                holder(written.parent)
        elif _holders:
            raise KerntallyError(
                f"no results could be written in {folder}; standard error says why"
            )


def _check_switch(status: int) -> None:
    if status == _library.TIMED_OUT:
        message = "a long launch or copy call in another thread is holding up the switch of timing"
        warnings.warn(message, KerntallyWarning, stacklevel=4)


def is_held_by(holder: Holder) -> bool:
    """A forked child holds nothing."""
    return holder in _holders


def _after_fork() -> None:
    global lock
    lock = threading.RLock()
    _holders.clear()
    _exact.clear()


os.register_at_fork(after_in_child=_after_fork)
