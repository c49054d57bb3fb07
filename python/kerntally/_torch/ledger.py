"""Remembers which module made each node of an autograd graph.

Each thread numbers its nodes as it makes them, so it is enough to note the next number whenever a
module begins or ends. But a node does not say which thread made it. So a model's outputs are tagged
with their ledger. Once a second thread has made nodes, only those that a tag leads to are placed.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import torch

from .places import TOP, Place

_MAX_ENTRIES = 1 << 17
_TAG = "kerntally"
# How deep in a model's result its tensors are looked for.
_DEPTH = 3

next_number = torch._C._autograd._get_sequence_nr

# The first two that made nodes for a later backward pass.
_makers: list[Ledger] = []


def _tensors(value: object, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth:
        members = (
            value if isinstance(value, tuple | list | dict) else getattr(value, "__dict__", ())
        )
        for member in members.values() if isinstance(members, dict) else members:
            yield from _tensors(member, depth - 1)


class Ledger:
    """One thread's. From each number up to the next, its nodes were made in the place beside it."""

    __slots__ = ("numbers", "places")

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.places: list[Place] = []

    def note(self, place: Place) -> None:
        number, numbers = next_number(), self.numbers
        if numbers and numbers[-1] == number:
            self.places[-1] = place
            return
        if len(numbers) >= _MAX_ENTRIES:
            del numbers[: _MAX_ENTRIES // 2], self.places[: _MAX_ENTRIES // 2]
        # No interrupt comes between these two, as one could after a call.
        self.numbers += (number,)
        self.places += (place,)

    def place_of(self, number: int) -> Place:
        index = bisect_right(self.numbers, number)
        return self.places[index - 1] if index else TOP

    def makes_nodes(self) -> None:
        if self not in _makers and len(_makers) < 2:
            _makers.append(self)

    def is_only_maker(self) -> bool:
        return _makers in ([], [self])

    def tag(self, result: object, first_number: int) -> None:
        """After a model's forward pass."""
        made = range(first_number, next_number())
        if made:
            self.makes_nodes()
            with torch._C.DisableTorchFunction():
                for node in (tensor.grad_fn for tensor in _tensors(result, _DEPTH)):
                    if node is not None and node._sequence_nr() in made:
                        node.metadata.setdefault(_TAG, (self, made))


def places_by_tags(nodes: list[Any]) -> list[Place]:
    tags = {node: tag for node in nodes if (tag := node.metadata.get(_TAG))}
    places: dict[Any, Place] = {}
    for output, (ledger, made) in tags.items():
        waiting = [output]
        while waiting:
            node = waiting.pop()
            is_new = (
                node is not None and node not in places and (node is output or node not in tags)
            )
            if is_new and (number := node._sequence_nr()) in made:
                places[node] = ledger.place_of(number)
                waiting += (following for following, _ in node.next_functions)
    return [places.get(node, TOP) for node in nodes]
