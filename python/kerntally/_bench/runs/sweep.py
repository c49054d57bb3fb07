"""What a benchmark has measured so far."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import Any

from ..options.kernel import DURATION, Options
from .figures import Figures
from .run import Failure
from .samples import Sample


@dataclasses.dataclass
class Point:
    """One config."""

    cells: dict[str, Any]
    # By annotation.
    samples: dict[str, list[Sample]] = dataclasses.field(default_factory=dict)
    runs: int = 0
    # What ended the benchmark here, or was swallowed outside any annotation.
    failure: Failure | None = None

    def add(self, run: list[Sample]) -> None:
        for sample in run:
            self.samples.setdefault(sample.annotation, []).append(sample)
        self.runs += 1

    def figures(self, annotation: str, metric: str = DURATION) -> Figures:
        samples = self.samples.get(annotation, [])
        return Figures.of(sample.values.get(metric, math.nan) for sample in samples)


@dataclasses.dataclass
class Sweep:
    name: str
    # How many benchmarks of that name the process ran before.
    call: int
    parameters: list[str]
    options: Options
    # By metric.
    units: dict[str, str | None]
    points: list[Point] = dataclasses.field(default_factory=list)
    paused_s: float = 0

    def file_name(self) -> str:
        return re.sub(r"[^\w.-]", "_", self.name) + f"-{self.call}"
