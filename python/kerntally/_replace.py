"""The rule of `collector/src/files/replace.rs`: replace only what kerntally wrote."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

_HEAD_BYTES = 4096


@contextlib.contextmanager
def replacing(named: Path, is_ours: Callable[[bytes], bool]) -> Iterator[TextIO]:
    """A file that takes the place of `named` once it is whole. It keeps a link, and the mode.

    `is_ours` is given the first bytes of what is there.
    """
    path, mode = Path(os.path.realpath(named)), None
    if path.exists():
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise FileExistsError(f"{named} is not a regular file")
        with path.open("rb") as old:
            head = old.read(_HEAD_BYTES)
        if head and not is_ours(head):
            raise FileExistsError(f"{named} is not a file of this kind that kerntally wrote")
        if not mode & 0o222:
            raise FileExistsError(f"{named} is read-only")
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with staged.open("w", newline="", encoding="utf-8") as file:
            if mode is not None:
                staged.chmod(stat.S_IMODE(mode))
            yield file
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
