"""Measures the configs of one benchmark with ncu, whose values come only after all of them."""

from __future__ import annotations

import contextlib
import functools
import shlex
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ... import _nvtx
from ...exceptions import InvalidArgumentError, ProfilerException
from .. import configs, driver, origin
from ..caller import Caller
from ..configs import Config, Parameters
from ..options import FEWEST_RUNS, FEWEST_RUNS_WHEN_LATE, OURS, VerbosityLevel
from ..progress import Progress
from ..run import Failure, Run, Starter
from ..samples import Sampler
from ..sweep import Point, Sweep
from . import relaunch, session
from .attach import Injection
from .install import Ncu
from .session import Session


class Seen(NamedTuple):
    """What calling the function showed. It may cross from a relaunched script to its parent."""

    runs: list[list[Run]]
    failures: list[Failure | None]
    paused_s: float


class NcuRunner(contextlib.ExitStack):
    def __init__(
        self,
        tool: tuple[Ncu, Injection | None],
        sweep: Sweep,
        parameters: Parameters,
        progress: Progress,
    ) -> None:
        super().__init__()
        (self._ncu, self._injection), self._stem = tool, ""
        self._sweep, self._progress, self._options = sweep, progress, sweep.options
        self._sampler, self._caller = Sampler(sweep.options), Caller(sweep, parameters, progress)
        self._runs: list[list[Run]] = []
        self._points: list[Point] = []
        sweep.units = self._sampler.units

    def prepare(self, stem: str, chosen: list[Config]) -> None:
        """`stem` begins the paths of its files. A relaunched script ends here."""
        self._stem = stem
        if origin.exchange:
            self._be_child(chosen)

    def points(self, chosen: list[Config], after_first: Callable[[], None]) -> Iterator[Point]:
        self._check_options()
        self._ncu.check(self._options.metrics)
        files = Session(self._ncu, self._options, self._stem)
        seen, error = self._profile(files, chosen)
        for path in filter(lambda it: it.exists(), [files.report, files.log]):
            self._progress.say(f"wrote {path}")
        if seen is not None:
            try:
                yield from self._sample(files, seen, chosen, after_first)
            except Exception:
                # The function's own exception comes first.
                if error is None:
                    raise
        if error is not None:
            raise error

    def _check_options(self) -> None:
        options = self._options
        if ours := [name for name in options.metrics if name in OURS]:
            raise InvalidArgumentError(f"metrics: {ours[0]} is kerntally's own; use Tool.CUPTI")
        options.check_range_is_whole("Tool.NCU")
        if options.replay_mode == "kernel" and options.depends_on_timing():
            raise InvalidArgumentError(
                f"ncu runs kernels one at a time, so it has no {options.combine_kernel_metrics!r}; "
                'use "sum", replay_mode="range" or Tool.CUPTI'
            )

    def _profile(
        self, files: Session, chosen: list[Config]
    ) -> tuple[Seen | None, BaseException | None]:
        def say(words: list[str]) -> None:
            self._progress.say(shlex.join(words), VerbosityLevel.DEBUG)

        if self._injection is None:
            return relaunch.run(files, self._sweep.name, chosen, say)
        try:
            with self._injection.attached(files, say):
                self._call_all(chosen)
        except BaseException as error:
            return self._seen(), error
        return self._seen(), None

    def _be_child(self, chosen: list[Config]) -> None:
        error: BaseException | None = None
        try:
            if _nvtx.tool is None:
                raise ProfilerException("Nsight Compute's library did not accept our NVTX ranges")
            relaunch.check_configs(chosen)
            self._call_all(chosen)
        except BaseException as raised:
            error = raised
        for run in (run for runs in self._runs for run in runs):
            run.info = relaunch.portable(run.info)
            for annotated in run.annotations.values():
                annotated.info = relaunch.portable(annotated.info)
        relaunch.hand_over(self._seen(), error)

    def _seen(self) -> Seen:
        return Seen(self._runs, [point.failure for point in self._points], self._sweep.paused_s)

    def _call_all(self, chosen: list[Config]) -> None:
        for config in chosen:
            point, runs = Point({}), list[Run]()
            self._points.append(point)
            self._runs.append(runs)
            info = self._caller.warm_up(config, point, lambda: Run(None, self._starter(-1)))
            deadline = time.monotonic() + self._options.time_limit - self._sweep.paused_s
            while self._wants_more(len(runs), deadline):
                runs.append(self._run(config, point, info))
                self._progress.advance()

    def _wants_more(self, runs: int, deadline: float) -> bool:
        if self._options.runs != "auto":
            return runs < self._options.runs
        is_late = time.monotonic() - self._sweep.paused_s > deadline
        return runs < (FEWEST_RUNS_WHEN_LATE if is_late else FEWEST_RUNS)

    def _starter(self, depth: int | None) -> Starter:
        """It shows ncu only the annotations at that depth, or with `None` all."""

        def start(name: str, argb: int | None, number: int, level: int) -> Callable[[], None]:
            return (
                session.start_range(name, argb, number) if depth in (None, level) else lambda: None
            )

        return start

    def _run(self, config: Config, point: Point, info: dict[str, Any]) -> Run:
        """ncu replays no range inside another, so each level takes a call."""
        is_whole = self._options.replay_mode == "range"
        run = Run(functools.partial(self._prepare, config), self._starter(0 if is_whole else None))
        self._caller.measure(run, config, point, info)
        for depth in range(1, run.levels if is_whole else 0):
            again = self._caller.call(Run(None, self._starter(depth)), config)
            for name in again.annotations.keys() & run.annotations.keys():
                run.annotations[name].numbers += again.annotations[name].numbers
        return run

    def _prepare(self, config: Config, name: str, is_nested: bool) -> dict[str, Any]:
        return self._caller.annotation_info(config, name)

    def _sample(
        self, files: Session, seen: Seen, chosen: list[Config], after_first: Callable[[], None]
    ) -> Iterator[Point]:
        work, units = files.read()
        self._sampler.units.update({it: units[it] for it in self._options.metrics if it in units})
        self._sweep.paused_s = seen.paused_s
        # For the names of the GPUs, which a parent has not used.
        driver.start()
        each = zip(chosen, configs.cells(chosen), seen.runs, seen.failures, strict=False)
        # All configs have been paid for, so one that is wrong does not cost the others.
        errors: list[Exception] = []
        for config, cells, runs, failure in each:
            self._sweep.points.append(point := Point(cells, failure=failure))
            try:
                for run in runs:
                    for annotated in run.annotations.values():
                        parts = (work.readings.get(number, []) for number in annotated.numbers)
                        annotated.readings = [reading for part in parts for reading in part]
                    point.add(self._sampler.samples(run, point.runs, config, work.operations))
                after_first()
            except Exception as error:
                errors.append(error)
                point.failure = Failure.of(error)
                self._progress.say(f"with {configs.describe(cells)}: {error}")
            else:
                yield point
        if errors:
            raise errors[0]
