"""Memory, utilisation and power by module and backend, with the interface of AITune's monitoring.

It is off until `enable_hardware_metrics`, or from the import on with `KERNTALLY_HARDWARE=1`.
"""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from pathlib import Path

from .. import _library, _session
from .._library import KerntallyError, KerntallyWarning
from ._collection import Collection
from ._scope import annotate

__all__ = ["annotate", "disable_hardware_metrics", "enable_hardware_metrics", "snapshot"]

# The latest one, which stays after it has stopped, for the summary at exit.
_collection: Collection | None = None


def enable_hardware_metrics() -> None:
    """Starts a fresh collection. What a running one has collected is dropped."""
    global _collection
    with _session.lock:
        if _collection is not None:
            _collection.stop()
        _collection = Collection.start()
    # Its forked workers end without running `atexit`.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _finish, exitpriority=0)


def disable_hardware_metrics() -> Path | None:
    """Stops collecting and writes the CSV file, whose path it returns."""
    with _session.lock:
        if _collection is None or _collection.is_saved:
            return None
        _collection.stop()
        return _collection.save()


def snapshot(path: str | os.PathLike[str], reset_metrics: bool = True) -> Path | None:
    """Writes the samples so far to a CSV file, whose path it returns, and goes on collecting.

    With `reset_metrics`, later files and the summary start from here.
    """
    with _session.lock:
        if _collection is None or _collection.is_saved:
            message = "hardware metrics are off, so no snapshot was written"
            warnings.warn(message, KerntallyWarning, stacklevel=2)
            return None
        return _collection.snapshot(Path(path), reset_metrics)


@atexit.register
def _finish() -> None:
    try:
        if path := disable_hardware_metrics():
            print(f"kerntally: hardware metrics are in {path}", file=sys.stderr)
    except (OSError, KerntallyError) as error:
        print(f"kerntally: cannot write the hardware metrics: {error}", file=sys.stderr)
    if _collection is not None and (summary := _collection.summary.text()):
        print(summary, file=sys.stderr)
    _forget()


def _forget() -> None:
    global _collection
    _collection = None


os.register_at_fork(after_in_child=_forget)
# A program that this one starts has the variable too, and would overwrite a fixed path.
if _library.switch("KERNTALLY_HARDWARE", default=False) and not os.environ.get(
    "KERNTALLY_ACTIVATED"
):
    enable_hardware_metrics()
