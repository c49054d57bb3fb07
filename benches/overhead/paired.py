"""Compares two states of one process, which take turns. Two processes would differ by more than
these do."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import models
import torch


class Turn(NamedTuple):
    """How many steps are left out after a change, and how many are then timed."""

    warm_up: int
    steps: int


# Python specialises its code anew after annotations change, and a queue of graphs has to fill.
LONG_TURN = Turn(2, 4)
# The host's speed wanders from step to step, so the closer two steps are, the better they compare.
SHORT_TURN = Turn(0, 1)
# A virtual machine's neighbours can halve its speed for a while. A pair is disturbed if it took so
# many times as long as the fast ones. That goes by the sum of its two times, which favours neither.
DISTURBED = 1.15


class Added(NamedTuple):
    pairs: int
    plain_ns: float
    # The mean, as a share of that, and half the width of its 95% interval.
    share: float
    margin: float


def added(pairs: list[tuple[float, float]]) -> Added:
    plain_ns = statistics.fmean(plain for plain, _ in pairs)
    shares = [(other - plain) / plain_ns for plain, other in pairs]
    margin = 1.96 * statistics.stdev(shares) / len(shares) ** 0.5
    return Added(len(pairs), plain_ns, statistics.fmean(shares), margin)


def step_ns(burst: models.Burst, turn: Turn) -> float:
    burst(turn.warm_up)
    torch.cuda.synchronize()
    start = time.perf_counter_ns()
    burst(turn.steps)
    torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / turn.steps


def compare(
    burst: models.Burst,
    state: Callable[[bool], AbstractContextManager[object]],
    seconds: float,
    turn: Turn = LONG_TURN,
) -> dict[str, Added]:
    """What `state(True)` adds to a step in `state(False)`, in the `undisturbed` pairs and `all`."""
    pairs: list[tuple[float, float]] = []
    order, end = [False, True], time.monotonic() + seconds
    while time.monotonic() < end or len(pairs) < 20:
        times = {}
        for is_on in order:
            with state(is_on):
                times[is_on] = step_ns(burst, turn)
        pairs.append((times[False], times[True]))
        order.reverse()
    fast_ns = statistics.quantiles(map(sum, pairs), n=10)[0]
    undisturbed = [pair for pair in pairs if sum(pair) <= DISTURBED * fast_ns]
    return {"undisturbed": added(undisturbed), "all": added(pairs)}
