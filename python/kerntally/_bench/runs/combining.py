"""Makes one value of each metric from those of an annotation's kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ...exceptions import InvalidArgumentError
from ..gpu import launches
from .gpu_work import Operation, Reading

# Counters that end so add up over kernels. The others are shares and rates.
_TOTALS = (".sum", ".avg", ".min", ".max")


def busy(operations: list[Operation]) -> int:
    total = reached = 0
    for start, end, *_ in operations:
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def span(operations: list[Operation]) -> int:
    return max(it.end for it in operations) - operations[0].start


def by_kind(metric: str, readings: list[Reading]) -> float:
    """The sum of a count, and the weighted mean of anything else."""
    if metric.endswith(_TOTALS) or metric in launches.TOTALS or len(readings) == 1:
        return sum((it.values or {}).get(metric, math.nan) for it in readings)
    above, below = map(sum, zip(*((it.parts or {})[metric] for it in readings), strict=True))
    return float(above / below) if below else math.nan


def by_function(combine: Callable[[Any, Any], Any], kernels: list[list[float]]) -> list[float]:
    """Folds the kernels, each an array of all its metrics, from the left.

    A function such as `max`, which cannot combine arrays, folds each metric by itself.
    """
    import numpy

    def combine_arrays(left: Any, right: Any) -> Any:
        return numpy.asarray(combine(left, right), float).reshape(count)

    count = len(kernels[0])
    try:
        return list(map(float, functools.reduce(combine_arrays, numpy.array(kernels))))
    except (TypeError, ValueError) as error:
        with_arrays = error
    try:
        return [_fold_numbers(combine, values) for values in zip(*kernels, strict=True)]
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"combine_kernel_metrics must give {count} value{'s' * (count != 1)} from two arrays "
            f"of the metrics ({with_arrays}), or a number from two numbers ({error})"
        ) from with_arrays


def _fold_numbers(combine: Callable[[Any, Any], Any], values: tuple[float, ...]) -> float:
    result = math.nan if any(map(math.isnan, values)) else functools.reduce(combine, values)
    return math.nan if result is None else float(result)
