"""Calls a benchmark's function, whichever tool is measuring."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from ...exceptions import ProfilerException
from ..gpu import driver, nvml
from ..options import checks, configs
from ..options.collectors import Collecting, CollectionScope
from ..options.configs import Config, Parameters
from .progress import Progress
from .run import Run
from .sweep import Point, Sweep
from .thermal import ThermalGuard


class Caller:
    def __init__(
        self,
        sweep: Sweep,
        parameters: Parameters,
        progress: Progress,
        after_call: Callable[[], None] = lambda: None,
    ) -> None:
        self._sweep, self._parameters, self._progress = sweep, parameters, progress
        self._options, self._after_call = sweep.options, after_call
        self._collecting = Collecting(sweep.options.info_collectors)
        self._thermal = ThermalGuard(sweep.options, progress.say)
        self._info: dict[str, Any] | None = None
        self._has_measured = self._has_warned_of_result = False

    def warm_up(self, config: Config, point: Point, new: Callable[[], Run]) -> dict[str, Any]:
        """Returns the info that the config's runs share."""
        if self._info is None:
            self._info = self._collecting.gather(CollectionScope.ONCE)
        for _ in range(self._options.warmup):
            self._check(self.call(new(), config), config, point, is_measured=False)
        return self._info | self._collecting.gather(CollectionScope.CONFIG, *config.values())

    def annotation_info(self, config: Config, name: str) -> dict[str, Any]:
        return self._collecting.gather(CollectionScope.ANNOTATION, name, *config.values())

    def measure(self, run: Run, config: Config, point: Point, info: dict[str, Any]) -> Run:
        self._check(self.call(run, config, info), config, point, is_measured=True)
        run.state = nvml.state(driver.current_device())
        self._has_measured = True
        return run

    def call(self, run: Run, config: Config, info: dict[str, Any] | None = None) -> Run:
        self._thermal.before_run()
        self._sweep.paused_s = self._thermal.paused_s
        if info is not None:
            run.info = info | self._collecting.gather(CollectionScope.RUN, *config.values())
        result = run.call(lambda: self._parameters.call(config))
        self._after_call()
        if result is not None and not self._has_warned_of_result:
            self._has_warned_of_result = True
            message = f"what {self._sweep.name} returns is ignored: a benchmark gives its results"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return run

    def _check(self, run: Run, config: Config, point: Point, is_measured: bool) -> None:
        """A function may set itself up in its first call, so only a baseline is checked there."""
        baseline, where = self._options.normalize_against, configs.describe(config)
        if run.failure and not any(it.failure for it in run.annotations.values()):
            point.failure = run.failure
        elif not run.annotations and is_measured:
            raise ProfilerException(
                f"{self._sweep.name} opened no annotation with {where}; put its kernels in "
                '`with kerntally.annotate("name"):`, outside torch.compile'
            )
        # Once there are results, a config that lacks it must not cost them.
        elif baseline is not None and run.annotations and not (run.failure or self._has_measured):
            checks.one_of("normalize_against", baseline, run.annotations, f"those with {where}")
