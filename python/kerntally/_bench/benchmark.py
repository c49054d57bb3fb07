"""A function under `analyze.kernel`, from its arguments to its results."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._decorate import takes_turns
from ..exceptions import InvalidArgumentError, ProfilerException
from . import configs, frames, tools
from .configs import Config, Parameters
from .options import Options, VerbosityLevel
from .progress import Progress
from .report import Entry
from .results import ProfileResults
from .run import Failure
from .runner import Runner
from .samples import name_of
from .sweep import Point, Sweep

_calls: Counter[str] = Counter()
_running = threading.Lock()


class Benchmark:
    """It checks all that it can as the function is decorated."""

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        if not callable(function) or takes_turns(function):
            raise InvalidArgumentError(
                f"analyze.kernel needs a plain function, not {function!r}; give its options by name"
            )
        self.name, self.options = name_of(function), options
        self.parameters = Parameters(function, self.name)
        self._configs = self.parameters.fit_all(options.configs or [])
        self._checks: list[Callable[[Sweep], None]] = []
        if options.derive_metric:
            self.parameters.check_takes("derive_metric", options.derive_metric, "time_ns")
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
        prefix = self._prepare_output()
        if not _running.acquire(blocking=False):
            raise ProfilerException("a benchmark is running already, and covers every thread")
        try:
            tools.activate(tools.get_active_tool() or tools.Tool.CUPTI)
            sweep = Sweep(self.name, _calls[self.name], self.parameters.names, self.options, {})
            _calls[self.name] += 1
            with contextlib.closing(Progress(self.name, len(chosen), self.options)) as progress:
                report = self._measure(sweep, chosen, progress)
        finally:
            _running.release()

        results, runs = ProfileResults(sweep), sum(point.runs for point in sweep.points)
        progress.say(f"{runs:,} runs of {len(chosen):,} configs in {progress.seconds():.1f} s")
        files = frames.write_csv(sweep, prefix) if prefix is not None else []
        for path in [*files, *[report] * (report is not None)]:
            progress.say(f"wrote {path}")
        return results

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], given: object) -> list[Config]:
        if given is not None and (args or kwargs):
            raise InvalidArgumentError(f"give {self.name} arguments or configs=, not both")
        if given is not None:
            return self.parameters.fit_all(configs.listed(given))
        if self._configs and not (args or kwargs):
            return self._configs
        return [self.parameters.fit(args, kwargs, "the call, which has no configs=,")]

    def _prepare_output(self) -> str | None:
        if not self.options.output_csv:
            return None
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

    def _measure(self, sweep: Sweep, chosen: list[Config], progress: Progress) -> Path | None:
        """Returns where the report is."""

        def check() -> None:
            for each in self._checks:
                each(sweep)

        entry = Entry(sweep)
        try:
            with Runner(sweep, self.parameters, progress) as runner:
                runner.start()
                for config in chosen:
                    point = Point({name: configs.cell(value) for name, value in config.items()})
                    sweep.points.append(point)
                    runner.measure(config, point, check)
                    entry.add(point)
                    progress.say(_outcome(config, point), VerbosityLevel.DEBUG)
                    progress.end_config(len(sweep.points))
        except BaseException as error:
            entry.end(Failure.of(error))
            raise
        return entry.end(None)


def _outcome(config: Config, point: Point) -> str:
    means = (f"{name} {point.figures(name).mean:,.0f} ns" for name in point.samples)
    return f"{configs.describe(config)}: {', '.join(means)} over {point.runs:,} runs"
