"""`profile`: the GPU time of a block of code."""

from __future__ import annotations

import warnings

from . import _session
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
            try:
                if _session.hold(self._add, is_exact=True):
                    Profile._current = self
            except BaseException:
                self._release()
                raise
            self._is_open = True
        return self

    def _release(self) -> None:
        Profile._current, self._is_open = None, False
        if _session.is_held_by(self._add):
            _session.release(self._add)

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        try:
            if not _session.is_held_by(self._add):
                return
            if kind is None or issubclass(kind, Exception):
                _session.wait_for_kernels(self._timeout)
        finally:
            self._release()
        if not self.complete:
            warnings.warn(self._verdict(), KerntallyWarning, stacklevel=2)


def profile(timeout: float = 60.0) -> Profile:
    """Times the kernels that any thread launches during a `with` block. It needs no launcher.

    Leaving the block waits for those kernels, up to `timeout` seconds.
    """
    if not timeout >= 0:
        raise ValueError(f"timeout must be 0 or more seconds, not {timeout!r}")
    return Profile(timeout)
