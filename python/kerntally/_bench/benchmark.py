"""A function under `analyze.kernel`, from its arguments to its results."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._decorate import takes_turns
from .._library import KerntallyWarning
from ..exceptions import InvalidArgumentError, ProfilerException
from . import tools
from .cupti.runner import Runner
from .ncu import origin
from .options import configs
from .options.configs import Config, Parameters
from .options.kernel import DURATION, Options, VerbosityLevel
from .results import frames
from .results.profile_results import ProfileResults
from .results.report import Entry
from .runs.progress import Progress
from .runs.run import Failure
from .runs.samples import name_of
from .runs.sweep import Point, Sweep

if TYPE_CHECKING:
    from .ncu.runner import NcuRunner

_calls: Counter[str] = Counter()
_running = threading.Lock()


class Benchmark:
    """It checks all that it can as the function is decorated."""

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        if not callable(function) or takes_turns(function):
            raise InvalidArgumentError(
                f"analyze.kernel needs a plain function, not {function!r}; give its options by name"
            )
        # Results keep the options, and must not keep the configs' tensors.
        self.name, self.options = name_of(function), dataclasses.replace(options, configs=None)
        self.parameters = Parameters(function, self.name)
        self._configs = self.parameters.fit_all(options.configs or [])
        self._checks: list[Callable[[Sweep], None]] = []
        if options.derive_metric:
            values = ["time_ns" if name == DURATION else name for name in options.metrics]
            self.parameters.check_takes("derive_metric", options.derive_metric, *values)
        frames.check_names(self.parameters.names, options.info_collectors)

    @contextlib.contextmanager
    def checking(self, check: Callable[[Sweep], None]) -> Iterator[None]:
        """`check` sees the benchmark as soon as it has measured one run."""
        self._checks.append(check)
        try:
            yield
        finally:
            self._checks.remove(check)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], given: object) -> ProfileResults:
        chosen = self._choose(args, kwargs, given)
        if not _running.acquire(blocking=False):
            raise ProfilerException("a benchmark is running already, and covers every thread")
        try:
            if self.options.output_csv and self.options.output_prefix is not None:
                self._prepare_output()
            tools.activate_default()
            if tools.ncu is None or tools.ncu[1] is not None:
                return self._start(chosen)
            from .ncu import relaunch

            return relaunch.once(self.name, lambda: self._start(chosen))
        finally:
            _running.release()

    def _start(self, chosen: list[Config]) -> ProfileResults:
        has_files = (self.options.output_csv or tools.ncu) and not origin.exchange
        prefix = self._prepare_output() if has_files else None
        sweep = Sweep(self.name, _calls[self.name], self.parameters.names, self.options, {})
        _calls[self.name] += 1
        with contextlib.closing(Progress(self.name, len(chosen), self.options)) as progress:
            if tools.ncu is None:
                runner: Runner | NcuRunner = Runner(sweep, self.parameters, progress)
            else:
                from .ncu import runner as ncu

                runner = ncu.NcuRunner(tools.ncu, sweep, self.parameters, progress)
                runner.prepare(f"{prefix}ncu-output-{sweep.file_name()}", chosen)
            csv_prefix = prefix if self.options.output_csv else None
            return self._measure(sweep, runner, chosen, csv_prefix, progress)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], given: object) -> list[Config]:
        if given is not None and (args or kwargs):
            raise InvalidArgumentError(f"give {self.name} arguments or configs=, not both")
        if given is not None:
            return self.parameters.fit_all(configs.listed(given))
        if self._configs and not (args or kwargs):
            return self._configs
        return [self.parameters.fit(args, kwargs, "the call, which has no configs=,")]

    def _prepare_output(self) -> str:
        if self.options.output_prefix is None:
            import tempfile

            return tempfile.mkdtemp(prefix="kerntally-") + os.sep
        prefix = os.fspath(self.options.output_prefix)
        folder = Path(os.path.dirname(prefix))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidArgumentError(f"output_prefix cannot be used: {error}") from None
        if not os.access(folder, os.W_OK):
            raise InvalidArgumentError(f"output_prefix cannot be used: {folder} is not writable")
        return os.path.join(folder.absolute(), os.path.basename(prefix))

    def _measure(
        self,
        sweep: Sweep,
        runner: Runner | NcuRunner,
        chosen: list[Config],
        prefix: str | None,
        progress: Progress,
    ) -> ProfileResults:
        def check() -> None:
            for each in self._checks:
                each(sweep)

        entry = Entry(sweep)
        try:
            with runner:
                for point in runner.points(chosen, check):
                    entry.add(point)
                    progress.say(_outcome(point), VerbosityLevel.DEBUG)
                    for gap in _gaps(point, self.options.normalize_against):
                        progress.say(f"with {configs.describe(point.cells)}, {gap}")
                    _warn_of_uncounted(point)
                    progress.end_config(len(sweep.points))
        except BaseException as error:
            report = entry.end(Failure.of(error))
            if any(point.runs for point in sweep.points):
                vars(error)["results"] = _conclude(sweep, prefix, report, progress)
                progress.say("what was measured is in the exception's `results`")
            raise
        return _conclude(sweep, prefix, entry.end(None), progress)


def _conclude(
    sweep: Sweep, prefix: str | None, report: Path | None, progress: Progress
) -> ProfileResults:
    runs, count = sum(point.runs for point in sweep.points), len(sweep.points)
    progress.say(
        f"{runs:,} run{'s' * (runs != 1)} of {count:,} config{'s' * (count != 1)} "
        f"in {progress.seconds():.1f} s"
    )
    files: list[str] = []
    try:
        files = frames.write_csv(sweep, prefix) if prefix is not None else []
    except OSError as error:
        warnings.warn(f"cannot write the CSV files: {error}", KerntallyWarning, stacklevel=2)
    for path in filter(None, [*files, report]):
        progress.say(f"wrote {path}")
    return ProfileResults(sweep)


def _gaps(point: Point, baseline: str | None) -> Iterator[str]:
    """Why a config has fewer values than it should."""
    for name, samples in point.samples.items():
        if failures := [sample.failure for sample in samples if sample.failure]:
            yield f"{name!r} failed in {len(failures)} of {point.runs}: {': '.join(failures[0])}"
    if point.failure:
        yield f"an exception was ignored outside the annotations: {': '.join(point.failure)}"
    if baseline is not None and baseline not in point.samples:
        yield f"normalize_against={baseline!r} names no annotation, so every value is NaN"


def _warn_of_uncounted(point: Point) -> None:
    for name, samples in point.samples.items():
        if reasons := [sample.uncounted for sample in samples if sample.uncounted]:
            where = f"{len(reasons)} of {point.runs} runs with {configs.describe(point.cells)}"
            message = f"{name!r} got no counters in {where}: {reasons[0]}"
            warnings.warn(message, KerntallyWarning, stacklevel=2)


def _outcome(point: Point) -> str:
    means = (f"{name} {point.figures(name).mean:,.0f} ns" for name in point.samples)
    return f"{configs.describe(point.cells)}: {', '.join(means)} over {point.runs:,} runs"
