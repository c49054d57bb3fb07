"""Remembers which module made each node of an autograd graph.

Each thread numbers its nodes as it makes them, so it is enough to note the next number whenever a
module begins or ends. A node does not say which thread made it. If the numbers of two threads both
fit, it is given to no module.
"""

from __future__ import annotations

import contextlib
from bisect import bisect_right
from collections import deque

import torch

from .places import TOP, Place

_MOST_ENTRIES = 1 << 17

next_number = torch._C._autograd._get_sequence_nr


class Ledger:
    """One thread's. From each number up to the next, its nodes were made in the place beside it."""

    __slots__ = ("entries", "has_run_backward")

    def __init__(self) -> None:
        # One value, since another thread may replace it.
        self.entries: tuple[list[int], list[Place]] = [], []
        self.has_run_backward = False

    def note(self, place: Place) -> None:
        number, (numbers, places) = next_number(), self.entries
        if numbers and numbers[-1] == number:
            places[-1] = place
            return
        if not numbers and not self.has_run_backward and self not in _helpers:
            _helpers.append(self)
        if len(numbers) >= _MOST_ENTRIES:
            del numbers[: _MOST_ENTRIES // 2], places[: _MOST_ENTRIES // 2]
        places.append(place)
        numbers.append(number)

    def place_of(self, number: int) -> Place:
        numbers, places = self.entries
        index = bisect_right(numbers, number)
        return places[index - 1] if index else TOP

    def span(self) -> range:
        numbers = self.entries[0]
        return range(numbers[0], numbers[-1]) if numbers else range(0)

    def begin_backward(self) -> None:
        self.has_run_backward = True
        with contextlib.suppress(ValueError):
            _helpers.remove(self)


# Those of threads that make nodes for another to run: the replicas of `DataParallel`, and the
# autograd threads when they make a graph of gradients.
_helpers: deque[Ledger] = deque(maxlen=64)


def places_of(numbers: list[int], own: Ledger) -> tuple[list[Place], bool]:
    """For a graph's nodes, in rising order. Also returns whether this thread made them all."""
    spans = ((ledger, ledger.span()) for ledger in list(_helpers))
    others = [
        (ledger, it)
        for ledger, it in spans
        if it and numbers[0] < it.stop and it.start <= numbers[-1]
    ]
    own_end = next_number()
    if not others and numbers[-1] < own_end:
        return [own.place_of(number) for number in numbers], True

    def place_of(number: int) -> Place:
        makers = [ledger for ledger, span in others if number in span]
        makers += [own] * (number < own_end)
        return makers[0].place_of(number) if len(makers) == 1 else TOP

    return list(map(place_of, numbers)), False


def forget_helpers() -> None:
    """Once their graphs are spent."""
    with contextlib.suppress(IndexError):
        while True:
            _helpers.pop().entries = [], []
