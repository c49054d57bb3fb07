"""Calls a benchmark's function for ncu, in this process or in the script that it runs again."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..options.configs import Config
from ..options.kernel import MIN_RUNS, MIN_RUNS_WHEN_LATE
from ..runs.caller import Caller
from ..runs.progress import Progress
from ..runs.run import Failure, Run, Starter
from ..runs.sweep import Point, Sweep
from . import relaunch, session
from .session import Task


class Seen(NamedTuple):
    """What calling the function showed. It may cross from a relaunched script to its parent."""

    # For each config that was begun.
    runs: list[list[Run]]
    failures: list[Failure | None]
    paused_s: float

    def names(self) -> list[str]:
        opened = (name for runs in self.runs for run in runs for name in run.annotations)
        return list(dict.fromkeys(opened))


class Calls:
    """Those of one task."""

    def __init__(self, task: Task, sweep: Sweep, caller: Caller, progress: Progress) -> None:
        self._task, self._sweep, self._options = task, sweep, sweep.options
        self._caller, self._progress = caller, progress
        self._runs: list[list[Run]] = []
        self._points: list[Point] = []

    def seen(self) -> Seen:
        return Seen(self._runs, [point.failure for point in self._points], self._sweep.paused_s)

    def make(self, chosen: list[Config]) -> None:
        for config in chosen[: self._task.configs]:
            self._points.append(point := Point({}))
            runs: list[Run] = []
            self._runs.append(runs)
            call = self._plain(config) if self._task.is_census else self._measured(config, point)
            deadline = time.monotonic() + self._options.time_limit - self._sweep.paused_s
            while self._wants_more(len(runs), deadline):
                runs.append(call())

    def _wants_more(self, runs: int, deadline: float) -> bool:
        if self._options.runs != "auto":
            return runs < self._options.runs
        is_late = time.monotonic() - self._sweep.paused_s > deadline
        return runs < (MIN_RUNS_WHEN_LATE if is_late else MIN_RUNS)

    def _plain(self, config: Config) -> Callable[[], Run]:
        """Warms up, and returns what makes a run with no collectors or checks."""
        for _ in range(self._options.warmup):
            self._caller.call(Run(None, self._starter(-1)), config)
        return lambda: self._caller.call(Run(None, self._starter(None)), config)

    def _measured(self, config: Config, point: Point) -> Callable[[], Run]:
        """Warms up, and returns what makes a run."""
        info = self._caller.warm_up(config, point, lambda: Run(None, self._starter(-1)))
        is_whole = self._options.replay_mode == "range"

        def prepare(name: str, is_nested: bool) -> dict[str, Any]:
            return self._caller.annotation_info(config, name)

        def measure() -> Run:
            run = Run(prepare, self._starter(0 if is_whole else None))
            self._caller.measure(run, config, point, info)
            # ncu replays no range inside another, so each level takes a call.
            for depth in range(1, run.levels if is_whole else 0):
                again = self._caller.call(Run(None, self._starter(depth)), config)
                for name in again.annotations.keys() & run.annotations.keys():
                    run.annotations[name].numbers += again.annotations[name].numbers
            self._progress.advance()
            return run

        return measure

    def _starter(self, depth: int | None) -> Starter:
        """It shows ncu only the annotations at that depth, or with `None` all."""

        def start(name: str, argb: int | None, number: int, level: int) -> Callable[[], None]:
            if depth not in (None, level) or name in self._task.hidden:
                return lambda: None
            end = session.start_range(name, argb, number)
            if depth is not None:
                relaunch.note_opened(name)
            return end

        return start
