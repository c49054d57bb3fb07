"""One collection of hardware metrics. Its samples wait in a temporary file, not in memory."""

from __future__ import annotations

import csv
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import _csv, _library, _session
from .._replace import replace
from . import _allocator
from ._scope import tags_of, without_tags
from ._summary import Summary

_TEXT = ["scope", "module", "backend"]
_OUR_HEAD = "^(unix_ns,elapsed_s,)?" + ",".join(_TEXT)


def _rows(path: Path) -> Iterator[_csv.Row]:
    if path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            yield from _csv.rows(file)


def _described(sample: _csv.Row) -> _csv.Row:
    path = sample.pop("range")
    times = {column: sample.pop(column) for column in ["unix_ns", "elapsed_s"]}
    text = dict(zip(_TEXT, map(_csv.escaped, [without_tags(path), *tags_of(path)]), strict=True))
    return times | text | sample | _allocator.cells(sample["gauges"], sample["device"])


def _claim(path: Path) -> bool:
    """Other processes may have started in the same second."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Collection:
    def __init__(self) -> None:
        # A launcher's library writes its own samples to that path.
        fixed = None if _library.is_launched() else os.environ.get("KERNTALLY_HARDWARE_PATH")
        self._path = (
            Path(fixed or time.strftime("hardware_metrics_%Y%m%d_%H%M%S.csv"))
            .expanduser()
            .absolute()
        )
        self._is_fixed = bool(fixed)
        self._samples = tempfile.TemporaryFile("w+", newline="", encoding="utf-8")  # noqa: SIM115
        self._columns: list[str] = []
        self._rank = ""
        self._reporter = _allocator.Reporter()
        self._has_started_sampling = False
        self.summary = Summary()
        self.is_saved = False

    @classmethod
    def start(cls) -> Collection | None:
        collection = cls()
        if not _session.hold(collection._add):
            return None
        _allocator.report()
        collection._reporter.start()
        if not _session.is_sampling():
            collection._has_started_sampling = True
            _library.load().kerntally_enable_hardware()
        return collection

    def stop(self) -> None:
        if _session.is_held_by(self._add):
            self._reporter.is_over.set()
            _allocator.report()
            if self._has_started_sampling:
                _library.load().kerntally_disable_hardware()
            _session.release(self._add)

    def snapshot(self, path: Path, should_reset: bool) -> Path:
        if _session.is_held_by(self._add):
            _allocator.report()
            _session.cut()
        written = self._write(self._of_rank(path.expanduser()))
        if should_reset:
            self._samples.seek(0)
            self._samples.truncate()
            self.summary = Summary()
        return written

    def save(self) -> Path:
        path = self._of_rank(self._path)
        others = (path.with_suffix(f".{number}.csv") for number in itertools.count(2))
        free = (it for it in itertools.chain([path], others) if self._is_fixed or _claim(it))
        try:
            written = self._write(next(free))
        except FileExistsError:
            # The samples would be lost, so they go beside the user's file.
            written = self._write(next(filter(_claim, others)))
        self.is_saved = True
        self._samples.close()
        return written

    def _add(self, folder: Path) -> None:
        process = json.loads((folder / "run.json").read_bytes())["processes"][0]
        if rank := _library.helper(rank_in_name=[process["rank"], process["ranks"]]):
            self._rank = f".{rank}"
        self.summary.add(_rows(folder / "ranges.csv"), _rows(folder / "hardware.csv"))
        writer = csv.writer(self._samples)
        for row in map(_described, _rows(folder / "hardware_metrics.csv")):
            self._columns = list(row)
            writer.writerow(row.values())
        # Or a forked child would write its copy of the buffer too.
        self._samples.flush()

    def _of_rank(self, path: Path) -> Path:
        return path.with_name(path.stem + self._rank + path.suffix)

    def _write(self, path: Path) -> Path:
        """A failure loses no sample, and leaves an older file whole."""
        try:
            with tempfile.TemporaryFile("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerow(self._columns or _TEXT)
                self._samples.seek(0)
                shutil.copyfileobj(self._samples, file)
                replace(path, file, _OUR_HEAD)
        finally:
            self._samples.seek(0, os.SEEK_END)
        return path
