"""Measures the configs of one benchmark with ncu, whose values come only after all of them."""

from __future__ import annotations

import contextlib
import shlex
import warnings
from collections.abc import Callable, Iterator

from ... import _nvtx
from ..._library import KerntallyWarning, shared_list
from ...exceptions import InvalidArgumentError, ProfilerException
from ..gpu import driver
from ..options import configs
from ..options.configs import Config, Parameters
from ..options.kernel import VerbosityLevel
from ..runs.caller import Caller
from ..runs.progress import Progress
from ..runs.run import Failure
from ..runs.samples import Sampler
from ..runs.sweep import Point, Sweep
from . import origin, relaunch
from .attach import Injection
from .calls import Calls, Seen
from .install import Ncu
from .session import Session, Task

_ONLY_CUPTI = "Only Tool.CUPTI can time it"
_UNLISTED = "ncu did not list the kernels, so any that communicate are left out without a count"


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
        # ncu reads the launch metrics as it does the counters.
        self._sampler = Sampler(sweep.options, from_records=[])
        self._caller = Caller(sweep, parameters, progress)
        self._chosen: list[Config] = []
        # The annotations that ncu is not to measure, and why.
        self._skipped: dict[str, str] = {}
        sweep.units = self._sampler.units

    def prepare(self, stem: str, chosen: list[Config]) -> None:
        """`stem` begins the paths of its files. A relaunched script ends here."""
        self._stem, self._chosen = stem, chosen
        if origin.exchange:
            self._be_child()

    def points(self, chosen: list[Config], after_first: Callable[[], None]) -> Iterator[Point]:
        self._check_options()
        self._ncu.check(self._options.metrics)
        reached, first_error = self._skip_communication()
        files, seen, error = self._profile(reached)
        error = error or first_error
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
        if ours := [name for name in options.metrics if name in shared_list("worked_out")]:
            raise InvalidArgumentError(f"metrics: {ours[0]} is kerntally's own; use Tool.CUPTI")
        options.check_range_is_whole("Tool.NCU")
        if options.replay_mode == "kernel" and options.depends_on_timing():
            raise InvalidArgumentError(
                f"ncu runs kernels one at a time, so it has no {options.combine_kernel_metrics!r}; "
                'use "sum", replay_mode="range" or Tool.CUPTI'
            )

    def _skip_communication(self) -> tuple[int, BaseException | None]:
        """Returns how many configs the function got to, and what stopped it there."""
        kernel, seen, error = self._census(Task(len(self._chosen), is_census=True))
        names, reached = seen.names(), len(seen.runs)
        for name in names if kernel else []:
            others = frozenset(names) - {name}
            found = self._census(Task(reached, others, is_census=True))[0] if others else kernel
            if found:
                self._skipped[name] = (
                    f"{found} communicates, so it cannot be replayed. {_ONLY_CUPTI}"
                )
        return reached, error

    def _census(self, task: Task) -> tuple[str | None, Seen, BaseException | None]:
        """Begins with a communication kernel that the annotations ran, if there is one."""
        files = Session(self._ncu, self._options, self._stem, task)
        seen, error = self._run(files)
        if not (seen and seen.runs) or isinstance(error, KeyboardInterrupt) or files.failure(None):
            raise error or ProfilerException(f"ncu failed (see {files.log})")
        kernels = files.communication()
        if kernels is None:
            warnings.warn(_UNLISTED, KerntallyWarning, stacklevel=2)
        ignored = set(self._options.ignore_kernel_list)
        kept = (it.short for it in kernels or [] if not ignored & it.spellings())
        return next(kept, None), seen, error

    def _profile(self, reached: int) -> tuple[Session, Seen | None, BaseException | None]:
        """ncu ends the script at a range that it cannot replay, so that takes another try."""
        while True:
            task = Task(reached, frozenset(self._skipped))
            files = Session(self._ncu, self._options, self._stem, task)
            seen, error = self._run(files)
            said = files.refusal()
            if isinstance(error, KeyboardInterrupt) or said is None:
                return files, seen, error
            why = f"as a range, which a CUDA graph's launch can cause ({said})"
            if files.last_opened is None or files.last_opened in self._skipped:
                message = f"ncu cannot replay an annotation {why}; see {files.log}"
                remedy = 'Use replay_mode="kernel" or Tool.CUPTI'
                return files, None, ProfilerException(f"{message}. {remedy}")
            self._skipped[files.last_opened] = f"ncu cannot replay it {why}. {_ONLY_CUPTI}"

    def _run(self, files: Session) -> tuple[Seen | None, BaseException | None]:
        def say(words: list[str]) -> None:
            self._progress.say(shlex.join(words), VerbosityLevel.DEBUG)

        if self._injection is None:
            return relaunch.run(files, self._sweep.name, self._chosen, say)
        calls = Calls(files.task, self._sweep, self._caller, self._progress)
        try:
            with self._injection.attached(files, say):
                calls.make(self._chosen)
        except BaseException as error:
            return calls.seen(), error
        return calls.seen(), None

    def _be_child(self) -> None:
        labels, task = relaunch.due()
        calls = Calls(task, self._sweep, self._caller, self._progress)
        error: BaseException | None = None
        try:
            if _nvtx.tool is None:
                raise ProfilerException("Nsight Compute's library did not accept our NVTX ranges")
            relaunch.check_configs(self._chosen, labels)
            calls.make(self._chosen)
        except BaseException as raised:
            error = raised
        for run in (run for runs in calls.seen().runs for run in runs):
            run.info = relaunch.portable(run.info)
            for annotated in run.annotations.values():
                annotated.info = relaunch.portable(annotated.info)
        relaunch.hand_over(calls.seen(), error)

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
                    for name, annotated in run.annotations.items():
                        parts = (work.readings.get(number, []) for number in annotated.numbers)
                        annotated.readings = [reading for part in parts for reading in part]
                        annotated.skipped = self._skipped.get(name)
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
