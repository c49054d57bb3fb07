"""Finds the operation whose gradient each node of a backward graph computes.

Inductor's text of that graph gives only a line of code for a node, and every layer runs the same
lines. But a node that uses a weight, or makes its gradient, belongs to the operation that uses that
weight. The other nodes belong to operations between those of the nearest such nodes.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from .operations import Operation, Site, users_of_inputs

_COMMENT = re.compile(r"\s*#(?:.* File: .*:\d+ in (\S+), code: (.*))?")
_NODE = re.compile(r'\s+(\w+)(?:: "[^"]*")? = (?:torch\.ops\.\w+\.(\w+)[.\w]*)?([^;]*)')
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
_INPUT = re.compile(r"\bprimals_(\d+)\b")
_GRADIENT = re.compile(r"\btangents_\d+\b")
# These launch nothing, and Inductor lists them with the kernel that reads their result.
_VIEWS = {
    "alias",
    "expand",
    "permute",
    "reshape",
    "select",
    "slice",
    "squeeze",
    "unsqueeze",
    "view",
}


class Node(NamedTuple):
    operator: str
    arguments: list[str]
    site: Site | None


class Gradient(NamedTuple):
    """A node that depends on the gradients that the graph is given. The others run a part of the
    forward pass again."""

    # The indices of the operations that it may belong to.
    operations: list[int]
    is_view: bool


def _parse(text: str) -> tuple[dict[str, Node], list[str]]:
    """With its results, which are the gradients of the inputs in their order."""
    nodes: dict[str, Node] = {}
    known, site = {*_GRADIENT.findall(text), *(it[0] for it in _INPUT.finditer(text))}, None
    for line in text.splitlines():
        if comment := _COMMENT.match(line):
            site = (comment[1], comment[2].strip()) if comment[1] else None
        elif line.lstrip().startswith("return "):
            return nodes, _NAME.findall(line)[1:]
        elif node := _NODE.match(line):
            arguments = [it for it in _NAME.findall(node[3]) if it in known]
            nodes[node[1]] = Node(node[2] or "view", list(dict.fromkeys(arguments)), site)
            known.add(node[1])
        else:
            known.update(re.findall(r'(\w+): "', line))
    return nodes, []


def of_graph(text: str, operations: list[Operation]) -> dict[str, Gradient]:
    """By the node's name."""
    nodes, results = _parse(text)
    at_site: dict[Site | None, list[int]] = defaultdict(list)
    users = users_of_inputs(operations)
    for index, operation in enumerate(operations):
        for site in operation.sites:
            at_site[site].append(index)

    anchors: dict[str, int] = {}

    def anchor(name: str, used: int) -> bool:
        site = nodes[name].site
        fitting = [it for it in users[used] if site in operations[it].sites or site not in at_site]
        # A weight that is used in several places says nothing.
        if fitting and len({operations[it].modules for it in fitting}) == 1:
            anchors.setdefault(name, fitting[-1])
        return bool(fitting)

    holds = {it[0]: int(it[1]) - 1 for it in _INPUT.finditer(text)}
    gradients = dict.fromkeys(_GRADIENT.findall(text))
    for name, node in nodes.items():
        weights = [holds[it] for it in node.arguments if it in holds]
        if any(it in gradients for it in node.arguments):
            gradients[name] = None
            for used in weights:
                anchor(name, used)
        elif weights and len(node.arguments) == 1:
            holds[name] = weights[0]
    for used, name in enumerate(results):
        while name in nodes and anchor(name, used):
            if len(nodes[name].arguments) != 1 or nodes[name].operator == "sum":
                break
            (name,) = nodes[name].arguments

    order = [name for name in gradients if name in nodes]
    following, later = {}, 0
    for name in reversed(order):
        later = following[name] = anchors.get(name, later)
    found, earlier = {}, len(operations)
    for name in order:
        earlier, node = anchors.get(name, earlier), nodes[name]
        low, high = sorted([earlier, following[name]])
        fitting = at_site[node.site] if node.site in at_site else range(len(operations))
        between = fitting[bisect_left(fitting, low) : bisect_right(fitting, high)]
        nearest = fitting[max(bisect_right(fitting, high) - 1, 0) :][:1]
        # The first and the last have the same common parent as all of them.
        ends = [*between[:1], *between[1:][-1:]] or [*nearest]
        found[name] = Gradient(ends, node.operator in _VIEWS)
    return found
