"""The operations that Dynamo has traced, each with its modules and its lines."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..names import WRAPPED

# A file, a line's number and its function.
Line = tuple[str, int, str]
# A function's name and the text of a line. Unlike its number, that is still right in a cache that
# was made before the file was edited.
Site = tuple[str, str]

_OURS = os.path.dirname(os.path.dirname(__file__))
_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)\n(?: {4}(.*))?', re.MULTILINE)
# The variable that a module was reached from, as in `L['args'][0].model.layers.0`.
_VARIABLE = re.compile(r"^(?:getattr\()*([LG]\[[^\]]*\](?:\[\d+\])*)")
_NOT_A_NAME = re.compile(r"slice\([^)]*\)|\b_modules\b")
# Where a module keeps its weights. Layers often share a buffer, so that is the second choice.
_TABLES = ("_parameters", "_buffers")


class Operation(NamedTuple):
    name: str
    # How each module around it was reached, and its class, outermost first.
    modules: tuple[tuple[str, str], ...]
    lines: tuple[Line, ...]
    sites: frozenset[Site]
    # The graph's inputs that it uses, such as weights, by index.
    inputs: frozenset[int]


class Weight(NamedTuple):
    """An input of the graph that was reached from a variable."""

    position: int
    # The way from that to the module which has it.
    attributes: tuple[str, ...]
    table: str
    name: str


class Held(NamedTuple):
    """The module in a variable. Both are empty for the one that is running."""

    # The way there from that one, as in `layers.3`.
    name: str
    kind: str


@dataclass(eq=False)
class Trace:
    operations: list[Operation]
    # One for each variable that has any.
    weights: dict[str, Weight]


def users_of_inputs(operations: list[Operation]) -> defaultdict[int, list[int]]:
    """For each input, the indices of the operations that use it."""
    users = defaultdict[int, list[int]](list)
    for index, operation in enumerate(operations):
        for used in operation.inputs:
            users[used].append(index)
    return users


def _lines_and_sites(trace: str) -> tuple[tuple[Line, ...], frozenset[Site]]:
    """Inductor notes the innermost frame, which is ours if its cache was made with us."""
    frames = _FRAME.findall(trace)
    theirs = [frame for frame in frames if not frame[0].startswith(_OURS)]
    sites = {(function, text.strip()) for _, _, function, text in frames[-1:] + theirs[-1:]}
    return tuple((file, int(number), name) for file, number, name, _ in theirs), frozenset(sites)


def _operations(traced: Any) -> list[Operation]:
    """In their order, with those of a nested graph, such as a checkpoint's, in its place."""
    names = [node.name for node in traced.graph.nodes if node.op == "placeholder"]
    indices = {name: index for index, name in enumerate(names)}
    parse, found = functools.cache(_lines_and_sites), []

    def add(module: Any) -> None:
        # The nodes that are an input, or only a cast or a view of one.
        holds: dict[Any, int] = {}
        for node in module.graph.nodes:
            if node.op == "placeholder" and node.name in indices:
                holds[node] = indices[node.name]
            elif node.op == "get_attr" and hasattr(getattr(module, node.target, None), "graph"):
                add(getattr(module, node.target))
            elif node.op.startswith("call_"):
                inputs = frozenset(holds[it] for it in node.all_input_nodes if it in holds)
                if inputs and len(node.all_input_nodes) == 1:
                    (holds[node],) = inputs
                around = node.meta.get("nn_module_stack", {}).values()
                modules = tuple(
                    (str(way), getattr(kind, "__name__", str(kind))) for way, kind in around
                )
                lines, sites = parse(node.meta.get("stack_trace") or "")
                found.append(Operation(node.name, modules, lines, sites, inputs))

    add(traced)
    return found


def _variable(way: str) -> str:
    return found[1] if (found := _VARIABLE.match(way)) else ""


def _attributes(way: str) -> list[str]:
    names = re.findall(r"\w+", _NOT_A_NAME.sub("", _VARIABLE.sub("", way)))
    return [name for name in names if name not in WRAPPED]


def _weights(traced: Any) -> dict[str, Weight]:
    found: dict[str, Weight] = {}
    inputs = (node for node in traced.graph.nodes if node.op == "placeholder")
    for position, node in enumerate(inputs):
        # It is a method before PyTorch 2.10.
        way = getattr(getattr(node, "_dynamo_source", None), "name", "")
        way = way() if callable(way) else way
        variable, attributes = _variable(way), _attributes(way)
        if variable and len(attributes) >= 2 and attributes[-2] in _TABLES:
            weight = Weight(position, tuple(attributes[:-2]), *attributes[-2:])
            both = found.get(variable, weight), weight
            found[variable] = min(both, key=lambda it: _TABLES.index(it.table))
    return found


def of_graph(traced: Any) -> Trace:
    found = _operations(traced)
    # A class's own `__call__` is compiled with the call that it makes, which Dynamo does not note.
    if found and found[-1].lines and "__call__" in found[-1].lines[0][2]:
        found = [it._replace(modules=(("L['self']", ""), *it.modules)) for it in found]
    return Trace(found, _weights(traced))


def path_of(
    modules: tuple[tuple[str, str], ...], running: str | None, held: Mapping[str, Held]
) -> tuple[str, ...]:
    """The names that these would have outside compiled code, inside a module of the class
    `running`. A module in a variable that is not in `held` has its class's name."""
    path, outer = [], list[str]()
    for way, kind in modules:
        attributes = _attributes(way)
        if found := held.get(_variable(way)):
            kind = kind if attributes else found.kind
            attributes = [*filter(None, found.name.split(".")), *attributes]
        if not kind:
            continue
        is_inside = attributes[: len(outer)] == outer
        name = ".".join(attributes[len(outer) :]) if is_inside else ""
        # A wrapper has the same way as what it wraps, and the running module has its range already.
        is_shown = attributes != outer or (
            not attributes and kind not in (running, "OptimizedModule")
        )
        if is_shown:
            path.append(f"{name} ({kind})" if name.isdigit() else name or kind)
        outer, running = attributes, None
    return tuple(path)
