"""Finds the operations that each line of Inductor's generated code launches a kernel for.

A comment above the line names them, and also many that only lead up to them. So a call of a
library is for the last of those alone, and a fused kernel for those that no kernel before it has.

The names follow the program's variables, which Inductor's cache ignores, so they are wrong in code
that was made before one was renamed. A weight overrules them, in a call of a library and in a cast.
"""

from __future__ import annotations

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from . import gradients
from .gradients import Gradient
from .operations import Held, Line, Operation, path_of, users_of_inputs

_COMMENT = re.compile(r" +# .*Source Nodes: \[(.*?)\]")
_LAUNCH = re.compile(r" +(?:\w+ = )?(?:(\w+\.run\()|extern_kernels\.|torch\.ops\.|aten\.)")
# It adds up what the kernel before it has left there, and has no comment.
_FINISH = re.compile(r" +\w+ = workspace_\d+\[")
_INPUT = re.compile(r"\bprimals_(\d+)\b|\barg(\d+)_1\b")
_BUFFER = re.compile(r"\bbuf\d+\b")


class Launch(NamedTuple):
    number: int
    # The graph's inputs that it names, by index, and the buffers.
    inputs: frozenset[int]
    buffers: frozenset[str]
    # It is empty for a line that only finishes the launch before it.
    names: list[str]
    is_fused: bool


def _launch(number: int, text: str, names: list[str], is_fused: bool) -> Launch:
    inputs = frozenset(int(arg or int(primal) - 1) for primal, arg in _INPUT.findall(text))
    return Launch(number, inputs, frozenset(_BUFFER.findall(text)), names, is_fused)


def _launches(code: str) -> Iterator[Launch]:
    listed = None
    for number, text in enumerate(code.split("\n"), start=1):
        if comment := _COMMENT.match(text):
            listed = comment[1]
        elif listed is not None and (launch := _LAUNCH.match(text)):
            yield _launch(number, text, listed.split(", "), is_fused=bool(launch[1]))
            listed = None
        elif _FINISH.match(text):
            yield _launch(number, text, [], is_fused=False)


class Resolver:
    """Takes a graph's launches in their order."""

    def __init__(self, operations: list[Operation], backward: dict[str, Gradient]) -> None:
        self._operations, self._backward = operations, backward
        self._by_name, self._users = defaultdict(list), users_of_inputs(operations)
        for index, operation in enumerate(operations):
            self._by_name[operation.name].append(index)
        # The buffers that are only a cast of an input, with its index.
        self._casts: dict[str, int] = {}
        self._seen: set[object] = set()
        # The last launch's operation, and for each buffer that of the line that first named it.
        self._position = len(operations) if backward else 0
        self._writers: dict[str, tuple[int, int]] = {}

    def _forward(self, launch: Launch) -> list[int]:
        """Each checkpoint names its operations anew. Of namesakes it takes the one whose weights
        the launch reads, or else the nearest."""
        inputs = launch.inputs
        choices = [
            self._by_name[it]
            for it in launch.names
            if it in self._by_name and it not in self._backward
        ]
        anchored = [it for each in choices for it in each if self._operations[it].inputs & inputs]
        written = [self._writers[it] for it in launch.buffers if it in self._writers]
        near = max(anchored) if anchored else max(written)[1] if written else self._position
        return [min(each, key=lambda it: abs(it - near)) for each in choices]

    def _by_weights(self, launch: Launch, named: list[int]) -> list[int]:
        """For a forward graph. It keeps `named` unless one module's operations fit better."""
        inputs, buffers = launch.inputs, launch.buffers
        if launch.is_fused:
            if not len(inputs) == len(buffers) == 1 or buffers & self._writers.keys():
                return named
            self._casts[min(buffers)] = min(inputs)
        inputs |= {self._casts[it] for it in buffers if it in self._casts}
        counts = Counter(it for used in inputs for it in self._users[used])
        most = max(counts.values(), default=0)
        best = [it for it, count in counts.items() if count == most]
        is_clear = len({self._operations[it].modules for it in best}) == 1
        return [max(best)] if is_clear and not any(it in best for it in named) else named

    def _own(self, listed: list[Any], launch: Launch) -> list[Any]:
        new = [it for it in listed if it not in self._seen] if launch.is_fused else []
        self._seen.update(listed)
        return new or listed[-1:]

    def resolve(self, launch: Launch) -> list[int]:
        """Indices of operations."""
        backward = self._backward
        computed = [it for it in launch.names if it in backward and not backward[it].is_view]
        if computed and (launch.is_fused or launch.names[-1] in backward):
            found = [it for name in self._own(computed, launch) for it in backward[name].operations]
        else:
            found = self._own(self._forward(launch), launch)
            found = found if backward else self._by_weights(launch, found)
        if found:
            self._position = found[-1]
            for buffer in launch.buffers:
                self._writers.setdefault(buffer, (launch.number, self._position))
        return found


# A line's number, and the operations that it launches a kernel for.
Resolved = tuple[int, list[Operation]]


def resolve(graph: Any, operations: list[Operation]) -> list[Resolved]:
    is_backward = graph.fx_kwargs.get("is_backward") and operations
    backward = (
        gradients.of_graph(graph.inductor_post_grad_graph_str, operations) if is_backward else {}
    )
    resolver = Resolver(operations, backward)
    resolved: list[Resolved] = []
    found, last = list[Operation](), list[Operation]()
    # Those that have no operation yet, each with what it gets besides the next launch's.
    waiting: list[Resolved] = []
    for launch in _launches(graph.source_code or ""):
        if launch.names:
            found = [operations[it] for it in resolver.resolve(launch)]
        # One that names nothing changes the layout of a tensor for the next. One with unknown names
        # lies between its neighbours.
        is_unknown = not found and not backward and any(launch.names)
        waiting.append((launch.number, last if is_unknown else []))
        if found:
            resolved += ((number, [*before, *found]) for number, before in waiting)
            last, waiting = found, []
    return resolved


def describe(
    resolved: list[Resolved], running: str | None, held: Mapping[str, Held]
) -> dict[str, object]:
    """For `injection/src/python/torch/compiled.rs`."""
    path = functools.cache(functools.partial(path_of, running=running, held=held))
    indices: dict[Line, int] = {}
    described = []
    for number, found in resolved:
        parent = os.path.commonprefix([path(it.modules) for it in found])
        lines = [indices.setdefault(line, len(indices)) for line in found[-1].lines]
        described.append([number, list(parent), lines])
    return {"lines": list(indices), "launches": described}
