"""Measures the configs of one benchmark in turn."""

from __future__ import annotations

import contextlib
import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

from ..exceptions import ProfilerException
from . import checks, configs, driver, nvml, probes
from .cache import Flusher
from .clocks import ClockLock
from .collectors import Collecting, CollectionScope
from .configs import Config, Parameters
from .progress import Progress
from .run import Run
from .samples import Sampler
from .sweep import Point, Sweep
from .thermal import ThermalGuard

# `runs="auto"` ends once each interval is within this share of its mean.
_WANTED_MARGIN, _FEWEST_RUNS, _MOST_RUNS = 0.01, 10, 100_000
# Its time limit does not end it before there is an interval.
_FEWEST_RUNS_WHEN_LATE = 3
_TIMEOUT_AFTER_ERROR_S = 1
# The library holds the operations of a batch of runs until they are taken.
_RUNS_IN_BATCH, _OPERATIONS_IN_BATCH = 1000, 100_000


class Runner(contextlib.ExitStack):
    def __init__(self, sweep: Sweep, parameters: Parameters, progress: Progress) -> None:
        super().__init__()
        self._sweep, self._parameters, self._progress = sweep, parameters, progress
        self._options = options = sweep.options
        self._sampler = Sampler(options)
        self._collecting = Collecting(options.info_collectors)
        self._thermal = ThermalGuard(options, progress.say)
        self._probes, self._flusher, self._clocks = probes.Probes(), Flusher(), ClockLock()
        self._info: dict[str, Any] = {}
        self._has_warned_of_result = False
        sweep.units = self._sampler.units

    def start(self) -> None:
        for part in (self._probes, self._flusher, self._clocks):
            self.callback(part.close)
        self._probes.open()
        self._lock_clocks()
        self._info = self._collecting.gather(CollectionScope.ONCE)

    def measure(self, config: Config, point: Point, after_first: Callable[[], None]) -> None:
        """`after_first` is called once there is one run, to find mistakes before the others."""
        for _ in range(self._options.warmup):
            self._call(Run(None), config, point)
        self._probes.discard()
        info = self._info | self._collecting.gather(CollectionScope.CONFIG, *config.values())
        deadline = time.monotonic() + self._options.time_limit - self._thermal.paused_s
        most = _RUNS_IN_BATCH
        while wanted := min(most, self._runs_left(point, deadline)) if point.runs else 1:
            runs = [self._run(config, point, info)]
            try:
                while len(runs) < wanted and not self._is_late(point.runs + len(runs), deadline):
                    runs.append(self._run(config, point, info))
            except BaseException:
                with contextlib.suppress(Exception):
                    self._collect(runs, config, point, _TIMEOUT_AFTER_ERROR_S)
                raise
            each = self._collect(runs, config, point, probes.KERNELS_TIMEOUT_S) / len(runs)
            most = max(1, min(_RUNS_IN_BATCH, int(_OPERATIONS_IN_BATCH / max(each, 1))))
            if point.runs == 1:
                after_first()

    def _collect(self, runs: list[Run], config: Config, point: Point, timeout: float) -> int:
        """Returns how many operations they had."""
        work = self._probes.take(timeout)
        for run in runs:
            for sample in self._sampler.samples(run, point.runs, config, work):
                point.samples.setdefault(sample.annotation, []).append(sample)
            point.runs += 1
        return sum(map(len, work.values()))

    def _is_late(self, runs: int, deadline: float) -> bool:
        is_timed = self._options.runs == "auto" and runs >= _FEWEST_RUNS_WHEN_LATE
        return is_timed and time.monotonic() - self._thermal.paused_s > deadline

    def _runs_left(self, point: Point, deadline: float) -> int:
        if self._options.runs != "auto":
            return self._options.runs - point.runs
        figures = [it for it in map(point.figures, point.samples) if it.runs]
        excess = max(
            (it.margin / (_WANTED_MARGIN * it.mean or math.inf) for it in figures), default=0
        )
        if self._is_late(point.runs, deadline) or not figures:
            return 0
        if point.runs < _FEWEST_RUNS:
            return _FEWEST_RUNS - point.runs
        return 0 if excess <= 1 else min(point.runs, _MOST_RUNS - point.runs)

    def _run(self, config: Config, point: Point, info: dict[str, Any]) -> Run:
        run = Run(functools.partial(self._prepare, config))
        self._call(run, config, point, info)
        run.state = nvml.state(driver.current_device())
        self._progress.advance()
        return run

    def _call(
        self, run: Run, config: Config, point: Point, info: dict[str, Any] | None = None
    ) -> None:
        self._thermal.before_run()
        self._sweep.paused_s = self._thermal.paused_s
        if info is not None:
            run.info = info | self._collecting.gather(CollectionScope.RUN, *config.values())
        result = run.call(lambda: self._parameters.call(config))
        self._lock_clocks()
        if result is not None and not self._has_warned_of_result:
            self._has_warned_of_result = True
            message = f"what {self._sweep.name} returns is ignored: a benchmark gives its results"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        # A function may set itself up in its first call, so only a baseline is checked there.
        baseline, where = self._options.normalize_against, configs.describe(config)
        if run.failure and not any(it.failure for it in run.annotations.values()):
            point.failure = run.failure
        elif not run.annotations and info is not None:
            raise ProfilerException(
                f"{self._sweep.name} opened no annotation with {where}; put its kernels in "
                '`with kerntally.annotate("name"):`, outside torch.compile'
            )
        elif baseline is not None and run.annotations and not run.failure:
            # Once there are results, a config that lacks it must not cost them.
            if any(it.runs for it in self._sweep.points):
                return
            checks.one_of("normalize_against", baseline, run.annotations, f"those with {where}")

    def _lock_clocks(self) -> None:
        if (
            self._options.clock_control == "base"
            and (device := driver.current_device()) is not None
        ):
            self._clocks.cover(device)

    def _prepare(self, config: Config, name: str, is_nested: bool) -> dict[str, Any]:
        """Earlier work ends first, so it neither overlaps the annotation nor refills the cache."""
        info = self._collecting.gather(CollectionScope.ANNOTATION, name, *config.values())
        if driver.is_capturing() or (is_nested and self._options.depends_on_timing()):
            return info
        self._lock_clocks()
        with driver.context() as context:
            if context:
                driver.call("cuCtxSynchronize")
            if context and self._options.cache_control == "all":
                end = probes.start_range("(emptying the cache)", None, probes.OURS)
                try:
                    self._flusher.flush(context)
                finally:
                    end()
                driver.call("cuCtxSynchronize")
        return info
