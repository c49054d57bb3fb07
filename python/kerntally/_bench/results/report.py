"""The JSON report of this process's benchmarks. `docs/kernel-benchmarks.md` describes it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter, deque
from pathlib import Path
from typing import Any

from ... import _library, config
from ..._library import KerntallyWarning
from ..._replace import replace
from ..gpu import driver
from ..options import configs
from ..runs.figures import geometric_mean
from ..runs.run import Failure
from ..runs.sweep import Point, Sweep

SCHEMA_VERSION = 1
_MAX_BENCHMARKS, _MAX_CACHED_REPORTS = 1000, 100
# A larger report is written only so often that this takes a twentieth of the time.
_ALWAYS_WRITTEN_BYTES, _REST = 1 << 20, 20
_OUR_HEAD = r'(?s)^\{"schema_version": .*"written": '
_CACHED_NAME = re.compile(r"benchmarks-\d{8}-\d{6}-\d+\.json")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, Failure):
        return value._asdict()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else configs.label(value)


def _object(members: dict[str, Any], name: str, items: list[str]) -> str:
    """With a last member that lists those texts, so that each is encoded only once."""
    return json.dumps(_plain(members))[:-1] + f', "{name}": [\n' + ",\n".join(items) + "\n]}"


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Entry:
    """One benchmark."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep: Sweep | None = sweep
        self._start, self._began = _now(), time.monotonic()
        self._configs: list[str] = []
        # For each config, the mean time of each variant that has one.
        self._means: list[dict[str, float]] = []
        self._devices: set[int] = set()
        self._final = ""
        _report.add(self)

    def add(self, point: Point, should_write: bool = True) -> None:
        variants, units = [], self._sweep.units if self._sweep else {}
        for name, samples in point.samples.items():
            figures = {metric: point.figures(name, metric) for metric in units}
            result = {
                metric: it._asdict() | {"unit": units[metric]}
                for metric, it in figures.items()
                if it.runs
            }
            failures = [sample.failure for sample in samples if sample.failure]
            kernel = next((sample.kernel for sample in samples if sample.kernel), None)
            variants.append(
                {"name": name, "kernel": kernel, "result": result or None}
                | {"failed_runs": len(failures), "exception": failures[0] if failures else None}
                | {"uncounted_runs": sum(bool(sample.uncounted) for sample in samples)}
            )
            self._devices |= {sample.device for sample in samples if sample.device is not None}
        means = {name: it.mean for name in point.samples if (it := point.figures(name)).runs}
        fastest = min(means, key=means.__getitem__, default=None)
        described = {"config": point.cells, "variants": variants, "fastest": fastest}
        self._configs.append(json.dumps(_plain(described | {"exception": point.failure})))
        self._means.append(means)
        if should_write:
            _report.write(is_optional=True)

    def end(self, failure: Failure | None) -> Path | None:
        for point in self._sweep.points[len(self._configs) :] if self._sweep else []:
            point.failure = failure
            self.add(point, should_write=False)
        is_interrupt = failure is not None and failure.type == "KeyboardInterrupt"
        status = "finished" if failure is None else "interrupted" if is_interrupt else "failed"
        self._final, self._sweep = self.text(status, failure), None
        return _report.write()

    def _fastest(self) -> str | None:
        """Of the variants with the most times, by geometric mean over the configs they share."""
        counts = Counter(name for means in self._means for name in means)
        names = [name for name, count in counts.items() if count == max(counts.values())]
        shared = [means for means in self._means if means.keys() >= set(names)]
        if not names or not shared:
            return None
        return min(names, key=lambda name: geometric_mean(means[name] for means in shared))

    def text(self, status: str = "running", failure: Failure | None = None) -> str:
        if (sweep := self._sweep) is None:
            return self._final
        devices = [
            {"id": it, "name": driver.name(it), "uuid": driver.uuid(it)}
            for it in sorted(self._devices)
        ]
        members = {
            "function": sweep.name,
            "call": sweep.call,
            "status": status,
            "exception": failure,
            "start": self._start,
            "duration_s": time.monotonic() - self._began,
            "thermal_pauses_s": sweep.paused_s,
            "devices": devices,
            "settings": sweep.options.for_report(),
            "baseline": sweep.options.normalize_against,
            "fastest": self._fastest(),
        }
        return _object(members, "configs", self._configs)


class _Report:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: deque[Entry] = deque(maxlen=_MAX_BENCHMARKS)
        self._added = 0
        self._start, self._cached_name = "", ""
        self._next_optional = 0.0
        self._has_warned = False

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._added += 1
        self.write(is_optional=True)

    def path(self) -> Path:
        if chosen := config.report_path or os.environ.get("KERNTALLY_REPORT_PATH"):
            return Path(chosen).expanduser()
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = Path(cache, "kerntally", "reports")
        if not self._cached_name:
            self._cached_name = f"benchmarks-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json"
            older = sorted(it for it in folder.glob("*.json") if _CACHED_NAME.fullmatch(it.name))
            for path in older[: 1 - _MAX_CACHED_REPORTS]:
                with contextlib.suppress(OSError):
                    path.unlink()
        return folder / self._cached_name

    def write_to(self, path: Path) -> Path:
        with self._lock:
            began, self._start = time.monotonic(), self._start or _now()
            members = {"schema_version": SCHEMA_VERSION, "start": self._start, "written": _now()}
            members |= {"host": os.uname().nodename, "command": _library.masked(sys.argv)}
            members |= {"benchmarks_left_out": self._added - len(self._entries)}
            text = _object(members, "benchmarks", [it.text() for it in list(self._entries)])
            with tempfile.TemporaryFile("w", encoding="utf-8") as file:
                file.write(text + "\n")
                replace(path, file, _OUR_HEAD)
            rest = _REST * (time.monotonic() - began) * (len(text) > _ALWAYS_WRITTEN_BYTES)
            self._next_optional = time.monotonic() + rest
        return path

    def write(self, is_optional: bool = False) -> Path | None:
        """A report that cannot be written does not cost the benchmark."""
        if is_optional and time.monotonic() < self._next_optional:
            return None
        try:
            return self.write_to(self.path())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"cannot write the report ({error}); set KERNTALLY_REPORT_PATH"
                warnings.warn(message, KerntallyWarning, stacklevel=2)
            return None


def _start_afresh() -> None:
    global _report
    _report = _Report()


_report = _Report()
os.register_at_fork(after_in_child=_start_afresh)


def snapshot_report(path: str | os.PathLike[str] | None = None) -> Path:
    """Writes the report of this process's benchmarks now, to `path` or to its usual place."""
    return _report.write_to(_report.path() if path is None else Path(path).expanduser())
