"""Compares two states of one process, which take turns. Two processes would differ by more than
these do."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import models
import torch

# Python specialises its code anew after a change, so some steps are left out.
WARM_UP, STEPS = 2, 4


class Added(NamedTuple):
    plain_ns: float
    # The mean, as a share of that, and half the width of its 95% interval.
    share: float
    margin: float


def step_ns(burst: models.Burst) -> float:
    burst(WARM_UP)
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    burst(STEPS)
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / STEPS


def compare(
    burst: models.Burst,
    state: Callable[[bool], AbstractContextManager[object]],
    seconds: float,
    is_usable: Callable[[], bool] = lambda: True,
) -> Added:
    """What `state(True)` adds to a step in `state(False)`."""
    pairs: list[tuple[float, float]] = []
    order, end = [False, True], time.monotonic() + seconds
    while time.monotonic() < end or len(pairs) < 2:
        times = {}
        for is_on in order:
            with state(is_on):
                was_usable, ns = is_usable(), step_ns(burst)
                if was_usable and is_usable():
                    times[is_on] = ns
        if len(times) == 2:
            pairs.append((times[False], times[True]))
        order.reverse()
    plain_ns = statistics.fmean(plain for plain, _ in pairs)
    added = [(other - plain) / plain_ns for plain, other in pairs]
    margin = 1.96 * statistics.stdev(added) / len(added) ** 0.5
    return Added(plain_ns, statistics.fmean(added), margin)
