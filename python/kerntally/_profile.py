"""`profile`: the GPU time of a block of code."""

from __future__ import annotations

import warnings

from . import _library, _session
from ._library import KerntallyError, KerntallyWarning
from ._results import Results


class Profile(Results):
    """Once its block has ended, the results of that block."""

    _current: Profile | None = None

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout

    def __enter__(self) -> Profile:
        with _session.lock:
            if Profile._current and _session.is_held_by(Profile._current._add):
                raise KerntallyError(
                    "a profile block is open already, and covers every thread; "
                    "divide it with kerntally.annotate"
                )
            self._parts = []
            if _session.hold(self._add):
                Profile._current = self
                _library.load().kerntally_suspend_budget(1)
            self._is_open = True
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._is_open = False
        if not _session.is_held_by(self._add):
            return
        try:
            if kind is None or issubclass(kind, Exception):
                _session.wait_for_kernels(self._timeout)
        finally:
            Profile._current = None
            _session.release(self._add)
            _library.load().kerntally_suspend_budget(0)
        if not self.complete:
            warnings.warn(self._verdict(), KerntallyWarning, stacklevel=2)


def profile(timeout: float = 60.0) -> Profile:
    """Times the kernels that any thread launches during a `with` block. It needs no launcher.

    Leaving the block waits for those kernels, up to `timeout` seconds.
    """
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 or more seconds, not {timeout!r}")
    return Profile(timeout)
