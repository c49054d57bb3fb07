"""Gets the GPU's work of each numbered annotation from the library."""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ... import _library, _nvtx, _session
from ...exceptions import ProfilerException
from ..gpu import driver
from ..gpu.launches import Launch

DOMAIN = "kerntally.benchmark"
# The number of a range around our own work, which the annotations around it do not get.
OURS = 0
KERNELS_TIMEOUT_S, _LOOK_S = 600, 0.2
_IS_OFF = "kerntally has been turned off; standard error says why"

# They are never used again, so work that is left over from an interrupted benchmark is no one's.
numbers = itertools.count(OURS + 1)


class KernelName(NamedTuple):
    short: str
    full: str
    mangled: str

    def spellings(self) -> set[str]:
        return {*self, self.short.partition("<")[0].partition(" #")[0]}


class Operation(NamedTuple):
    start: int
    end: int
    device: int
    # `None` for a copy or a memset.
    kernel: KernelName | None
    # `None` for those too, for a graph that is timed whole, and from ncu.
    launch: Launch | None = None


class Reading(NamedTuple):
    """The counters of a kernel or of a whole annotation, or why it has none."""

    kernel: KernelName | None
    values: dict[str, float] | None = None
    # Over several kernels, a rate or a share is the sum of the first over that of the second.
    parts: dict[str, list[float]] | None = None
    skipped: str | None = None

    @classmethod
    def weighted(cls, kernel: KernelName | None, values: dict[str, float], ns: float) -> Reading:
        """One whose weight among others is its duration."""
        weight = max(ns, 1)
        return cls(kernel, values, {name: [it * weight, weight] for name, it in values.items()})

    @classmethod
    def parse(cls, kernel: KernelName | None, outcome: Any) -> list[Reading]:
        """A pass before the last gives none."""
        if not isinstance(outcome, dict):
            return []
        if "skipped" in outcome:
            return [cls(kernel, skipped=outcome["skipped"])]
        values, parts = {}, {}
        for it in outcome["read"]["readings"]:
            numbers = (math.nan if each is None else each for each in [it["value"], *it["parts"]])
            values[it["metric"]], *parts[it["metric"]] = numbers
        return [cls(kernel, values, parts)]


class Work(NamedTuple):
    """By the annotation's number, in the order in which it ran."""

    operations: dict[int, list[Operation]]
    readings: dict[int, list[Reading]]


def start_range(name: str, argb: int | None, number: int | None) -> Callable[[], None]:
    """Returns what ends it. Without a number its work is not kept."""
    tool = _nvtx.tool
    if tool is None:
        return lambda: None
    domain = tool.domain(DOMAIN)
    started = tool.domain_start(domain, _nvtx.attributes(name, argb, number))
    return lambda: tool.domain_end(domain, started)


def ask(function: str, *arguments: object) -> dict[str, Any]:
    """The answer of one of the library's functions that give JSON."""
    answer: dict[str, Any] | None = _library.call_with_json(function, *arguments)
    if answer is None:
        raise ProfilerException(_IS_OFF)
    return answer


class WorkSource:
    """Every kernel is timed while this is open."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def open(self) -> None:
        if not _session.hold(self._ignore, is_exact=True, wants_all_ranges=False):
            raise ProfilerException(_IS_OFF)

    def close(self) -> None:
        if _session.is_held_by(self._ignore):
            _session.release(self._ignore)

    def _ignore(self, part: Path) -> None:
        pass

    def discard(self) -> None:
        """What was launched or lost so far does not count."""
        self._wait(KERNELS_TIMEOUT_S)

    def take(self, timeout: float) -> Work:
        """Waits for what has been launched."""
        before, taken = self._counts, self._wait(timeout)
        added = {name: max(count - before[name], 0) for name, count in self._counts.items()}
        # Migrations are in no kernel's time.
        reasons = _library.helper(losses=[added | {"unseen_migrations": 0}])
        reasons += [f"{added['unsampled']:,} unsampled"] * bool(added["unsampled"])
        reasons += [f"{taken['left_out']:,} had no room"] * bool(taken["left_out"])
        if reasons:
            driver.raise_fault()
            raise ProfilerException(
                f"records were lost ({', '.join(reasons)}), so the times would be too short. "
                "Another profiler may have taken CUPTI"
            )
        names = [KernelName(*name) for name in taken["names"]]
        work = Work(defaultdict(list), defaultdict(list))
        launches = [config | details for config, details in taken["launches"]]
        each = zip(taken["operations"], taken["launch_indices"], strict=True)
        for (number, name, device, start, end), index in sorted(each, key=lambda it: it[0][3]):
            kernel = None if name is None else names[name]
            launch = None if index is None else Launch(device, **launches[index])
            work.operations[number].append(Operation(start, end, device, kernel, launch))
        for number, name, outcome in taken["counted"]:
            work.readings[number] += Reading.parse(names[name], outcome)
        return work

    def _wait(self, timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        while not _session.wait_for_kernels(_LOOK_S):
            # To CUPTI, a kernel that has faulted is still running.
            driver.raise_fault()
            if time.monotonic() > deadline:
                raise ProfilerException(f"a kernel is still running after {timeout} s")
        while (answer := _library.call_with_json("kerntally_python_take_work")) is None:
            if _library.load().kerntally_python_wait(0) == _library.OFF:
                raise ProfilerException(_IS_OFF)
            if time.monotonic() > deadline:
                raise ProfilerException(f"kerntally was too busy to give the times in {timeout} s")
        taken: dict[str, Any] = answer
        process = taken["process"]
        if process["tracing"] == "unavailable":
            reason = "; ".join(process["warnings"]) or "another tool holds CUPTI"
            raise ProfilerException(f"kernels cannot be timed: {reason}")
        self._counts = process["counts"]
        return taken
