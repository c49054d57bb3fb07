"""Writes a file that a user has named, by the library's rule: replace only what kerntally wrote."""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO

from ._library import helper


def replace(named: Path, source: IO[str], our_head: str) -> None:
    """Copies `source` there, unless a file is there that does not match the pattern `our_head`."""
    source.flush()
    named.parent.mkdir(parents=True, exist_ok=True)
    request = {"path": list(os.fsencode(named)), "source": source.fileno(), "our_head": our_head}
    if error := helper(replace=request):
        number, message = error
        if number:
            raise OSError(number, os.strerror(number), str(named))
        raise FileExistsError(message)
