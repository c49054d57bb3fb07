"""The one profile of this process, which `profile` blocks and `monitoring` share.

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
_LONGEST_CALL_MS = 200

lock = threading.RLock()
_holders: list[Holder] = []
_owes_pause = False
_is_connected = False


def is_sampling() -> bool:
    return bool(_library.load().kerntally_python_state() & _IS_SAMPLING)


def hold(holder: Holder) -> bool:
    """Returns false if kerntally is turned off."""
    global _owes_pause, _is_connected
    library = _library.load()
    with lock:
        if library.kerntally_python_activate() == _library.OFF:
            return False
        if not _is_connected and not _library.is_launched():
            _is_connected = True
            _nvtx.connect(_library.path())
            _missed.warn()
        cut()
        _holders.append(holder)
        if not library.kerntally_python_state() & _IS_RECORDING:
            _owes_pause = True
            _check_switch(library.kerntally_resume())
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


def wait_for_kernels(timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        left_ms = int(max(0, min(_LONGEST_CALL_MS, 1000 * (deadline - time.monotonic()))))
        if _library.load().kerntally_flush(left_ms) != _library.TIMED_OUT or not left_ms:
            return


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


os.register_at_fork(after_in_child=_after_fork)
