"""The statistics of a list of samples. NaN stands for a missing sample and an unknown figure."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from ... import _library


class Figures(NamedTuple):
    runs: int = 0
    mean: float = math.nan
    deviation: float = math.nan
    least: float = math.nan
    median: float = math.nan
    most: float = math.nan
    # Half the width of the 95% interval of the mean.
    margin: float = math.nan

    @classmethod
    def of(cls, values: Iterable[float]) -> Figures:
        known = [value for value in values if not math.isnan(value)]
        if not known:
            return cls()
        runs, mean = len(known), sum(known) / len(known)
        deviation = margin = math.nan
        if runs > 1:
            deviation = math.sqrt(sum((it - mean) * (it - mean) for it in known) / (runs - 1))
            margin = _library.helper(student_t=runs - 1) * deviation / math.sqrt(runs)
        return cls(runs, mean, deviation, min(known), statistics.median(known), max(known), margin)

    def over(self, baseline: float) -> Figures:
        """The baseline's own error is not added."""
        scale = 1 / baseline if baseline else math.nan
        ends = sorted([self.least * scale, self.most * scale])
        spread, margin = self.deviation * abs(scale), self.margin * abs(scale)
        mean = self.mean / baseline if baseline else math.nan
        return Figures(self.runs, mean, spread, ends[0], self.median * scale, ends[1], margin)

    def relative_deviation(self) -> float:
        return self.deviation / abs(self.mean) if self.mean else math.nan


def geometric_mean(values: Iterable[float]) -> float:
    """One missing value makes it unknown, or failing on the largest config would look fast."""
    every = list(values)
    return statistics.geometric_mean(every) if every and all(it > 0 for it in every) else math.nan
