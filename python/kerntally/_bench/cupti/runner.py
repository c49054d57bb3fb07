"""Measures the configs of one benchmark in turn, with CUPTI."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..gpu import driver
from ..gpu.cache import Flusher
from ..gpu.clocks import ClockLock
from ..options import configs
from ..options.configs import Config, Parameters
from ..options.kernel import MIN_RUNS, MIN_RUNS_WHEN_LATE
from ..runs import gpu_work
from ..runs.caller import Caller
from ..runs.progress import Progress
from ..runs.run import Run
from ..runs.samples import Sampler
from ..runs.sweep import Point, Sweep
from .counters import Counters

# `runs="auto"` ends once each interval is within this share of its mean.
_WANTED_MARGIN, _MAX_RUNS = 0.01, 100_000
_TIMEOUT_AFTER_ERROR_S = 1
# The library holds the operations of a batch of runs until they are taken.
_RUNS_IN_BATCH, _OPERATIONS_IN_BATCH = 1000, 100_000
# A run is whole only with its counters, which are slow and come after the batch's timed calls.
_COUNTED_RUNS_IN_BATCH = 10


class Runner(contextlib.ExitStack):
    def __init__(self, sweep: Sweep, parameters: Parameters, progress: Progress) -> None:
        super().__init__()
        self._sweep, self._progress, self._options = sweep, progress, sweep.options
        self._sampler = Sampler(sweep.options, from_records=sweep.options.launch_metrics())
        self._caller = Caller(sweep, parameters, progress, self._lock_clocks)
        self._source, self._flusher, self._clocks = gpu_work.WorkSource(), Flusher(), ClockLock()
        self._counters = Counters(sweep.options, self._source) if sweep.options.counters() else None
        sweep.units = self._sampler.units

    def points(self, chosen: list[Config], after_first: Callable[[], None]) -> Iterator[Point]:
        """`after_first` is called once there is one run, to find mistakes before the others."""
        for part in (self._source, self._flusher, self._clocks):
            self.callback(part.close)
        if self._counters:
            self._sampler.units.update(self._counters.open())
            self.callback(self._counters.close)
        self._source.open()
        self._lock_clocks()
        for config, point in zip(chosen, map(Point, configs.cells(chosen)), strict=True):
            self._sweep.points.append(point)
            self._measure(config, point, after_first)
            yield point

    def _measure(self, config: Config, point: Point, after_first: Callable[[], None]) -> None:
        info = self._caller.warm_up(config, point, lambda: Run(None))
        self._source.discard()
        deadline = time.monotonic() + self._options.time_limit - self._sweep.paused_s
        most = largest = _COUNTED_RUNS_IN_BATCH if self._counters else _RUNS_IN_BATCH
        while wanted := min(most, self._runs_left(point, deadline)) if point.runs else 1:
            runs = [self._run(config, point, info)]
            try:
                while len(runs) < wanted and not self._is_late(point.runs + len(runs), deadline):
                    runs.append(self._run(config, point, info))
            except BaseException:
                with contextlib.suppress(Exception):
                    if not self._counters:
                        self._collect(runs, config, point, _TIMEOUT_AFTER_ERROR_S)
                raise
            each = self._collect(runs, config, point, gpu_work.KERNELS_TIMEOUT_S) / len(runs)
            most = max(1, min(largest, int(_OPERATIONS_IN_BATCH / max(each, 1))))
            if point.runs == 1:
                after_first()

    def _collect(self, runs: list[Run], config: Config, point: Point, timeout: float) -> int:
        """Returns how many operations they had."""
        work = self._source.take(timeout).operations
        for run in runs:
            if self._counters:
                self._counters.count(run, lambda again: self._caller.call(again, config))
                self._progress.advance()
            point.add(self._sampler.samples(run, point.runs, config, work))
        if self._counters:
            self._counters.rest()
        return sum(map(len, work.values()))

    def _is_late(self, runs: int, deadline: float) -> bool:
        is_timed = self._options.runs == "auto" and runs >= MIN_RUNS_WHEN_LATE
        return is_timed and time.monotonic() - self._sweep.paused_s > deadline

    def _runs_left(self, point: Point, deadline: float) -> int:
        if self._options.runs != "auto":
            return self._options.runs - point.runs
        every = (point.figures(name, it) for name in point.samples for it in self._options.metrics)
        figures = [it for it in every if it.runs]
        excess = max(
            (it.margin / (_WANTED_MARGIN * it.mean or math.inf) for it in figures), default=0
        )
        if self._is_late(point.runs, deadline) or not figures:
            return 0
        if point.runs < MIN_RUNS:
            return MIN_RUNS - point.runs
        return 0 if excess <= 1 else min(point.runs, _MAX_RUNS - point.runs)

    def _run(self, config: Config, point: Point, info: dict[str, Any]) -> Run:
        run = self._caller.measure(
            Run(functools.partial(self._prepare, config)), config, point, info
        )
        if not self._counters:
            self._progress.advance()
        return run

    def _lock_clocks(self) -> None:
        if (
            self._options.clock_control == "base"
            and (device := driver.current_device()) is not None
        ):
            self._clocks.cover(device)

    def _prepare(self, config: Config, name: str, is_nested: bool) -> dict[str, Any]:
        """Earlier work ends first, so it neither overlaps the annotation nor refills the cache."""
        info = self._caller.annotation_info(config, name)
        if driver.is_capturing() or (is_nested and self._options.depends_on_timing()):
            return info
        self._lock_clocks()
        with driver.context() as context:
            if context:
                driver.call("cuCtxSynchronize")
            if context and self._options.cache_control == "all":
                end = gpu_work.start_range("(emptying the cache)", None, gpu_work.OURS)
                try:
                    self._flusher.flush(context)
                finally:
                    end()
        return info
