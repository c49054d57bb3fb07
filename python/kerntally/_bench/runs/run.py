"""One call of a benchmark's function, and the annotations that it opens."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import _annotate
from ..gpu import nvml
from . import gpu_work


class Failure(NamedTuple):
    """An exception itself would keep the function's tensors alive."""

    type: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        return cls(type(error).__name__, str(error))


@dataclasses.dataclass
class Annotated:
    """All that a run opened under one name."""

    info: dict[str, Any]
    numbers: list[int] = dataclasses.field(default_factory=list)
    failure: Failure | None = None
    readings: list[gpu_work.Reading] = dataclasses.field(default_factory=list)
    # Why the tool measured nothing of it.
    skipped: str | None = None


# Gets an annotation's name, colour, number and level of nesting, and returns what ends it.
Starter = Callable[[str, int | None, int, int], Callable[[], None]]


class Run:
    def __init__(
        self, prepare: Callable[[str, bool], dict[str, Any]] | None, start: Starter | None = None
    ) -> None:
        """`prepare` gives the info of each annotation, from its name and whether it is nested. A
        warm-up has none."""
        self._prepare, self._start = prepare, start
        # The most annotations that were open at once.
        self.levels = 0
        self._open: dict[int, Callable[[], None]] = {}
        self._names: dict[int, str] = {}
        self.annotations: dict[str, Annotated] = {}
        self.info: dict[str, Any] = {}
        self.state = nvml.State()
        # The last exception that was swallowed or left an annotation.
        self.failure: Failure | None = None
        # One of ours, which `ignore_failures` must not hide.
        self._own_failure: Exception | None = None

    def call(self, function: Callable[[], object]) -> object:
        try:
            _annotate.observer = self
            result = function()
        finally:
            _annotate.observer = self._prepare = self._start = None
            while self._open:
                self._open.popitem()[1]()
        if self._own_failure:
            raise self._own_failure
        return result

    def begin(self, name: str, argb: int | None) -> tuple[Callable[[int | None, int], None], int]:
        number, level = next(gpu_work.numbers), len(self._open)
        try:
            info = self._prepare(name, level > 0) if self._prepare else {}
            if self._start and name in map(self._names.get, self._open):
                # The outer one of that name has its work already.
                self._open[number] = lambda: None
            elif self._start:
                self._open[number] = self._start(name, argb, number, level)
            else:
                kept = number if self._prepare else None
                self._open[number] = gpu_work.start_range(name, argb, kept)
        except Exception as error:
            self._own_failure = error
            raise
        self.levels = max(self.levels, level + 1)
        self.annotations.setdefault(name, Annotated(info)).numbers.append(number)
        self._names[number] = name
        return self._end, number

    def _end(self, domain: int | None, number: int) -> None:
        if end := self._open.pop(number, None):
            end()

    def fail(self, number: int | None, error: BaseException) -> None:
        """The annotations around it lack the work that was skipped, so they fail too."""
        self.failure = Failure.of(error)
        for failed in self._names.keys() & {number, *self._open}:
            self.annotations[self._names[failed]].failure = self.failure
