"""Runs a backward pass with ranges for the modules whose forward pass made its nodes.

A hook before a node moves the thread that runs it to that node's place. Nodes run in falling
order of their numbers, so only the first of each place needs a hook. Wherever that order is not
certain, every node gets one.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from . import ledger, ranges
from .ledger import Ledger
from .places import TOP, Cursor, Place

# The number of each node that adds up a parameter's gradient. It runs straight after the last node
# that feeds it, and so in that one's ranges.
_ACCUMULATES = (1 << 64) - 1
_BACKWARD = ranges.name("backward")


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.cursor, self.ledger = Cursor(), Ledger()
        # The pass whose nodes it last ran.
        self.last_pass: Pass | None = None


thread = ThreadState()
# Whether a pass has been seen to run on several threads, as with a model on several devices.
_uses_threads = False
_has_failed = False


def _node_of(value: Any) -> Any:
    """Of a tensor or a `GradientEdge`."""
    return getattr(value, "grad_fn", None) or getattr(value, "node", None)


def _nodes(outputs: Sequence[Any], lowest: int) -> list[tuple[int, Any]]:
    """With their numbers, in rising order."""
    seen = set(map(_node_of, outputs)) - {None}
    waiting, found = list(seen), []
    seen.add(None)
    while waiting:
        node: Any = waiting.pop()
        number = node._sequence_nr()
        if lowest <= number < _ACCUMULATES:
            found.append((number, node))
            for following, _ in node.next_functions:
                if following not in seen:
                    seen.add(following)
                    waiting.append(following)
    found.sort(key=lambda entry: entry[0])
    return found


def _lowest_needed(inputs: Sequence[Any]) -> int:
    """A node that is older than all the inputs leads to none of them."""
    numbers = [node._sequence_nr() if node else _ACCUMULATES for node in map(_node_of, inputs)]
    return 0 if _ACCUMULATES in numbers else min(numbers, default=0)


class Pass:
    def __init__(self, stack: ranges.Stack, makes_graph: bool) -> None:
        self.stack, self.makes_graph = stack, makes_graph
        self.hooks: list[Any] = []
        self.threads: set[int] = set()
        self.is_over = False
        # That of a reentrant checkpoint, which runs inside a node of another pass.
        self.is_nested = thread.cursor.is_in_backward

    def prepare(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        is_own = self.is_nested or thread.ledger.is_only_maker()
        nodes = _nodes(outputs, _lowest_needed(inputs) if is_own else 0)
        if is_own:
            places = [thread.ledger.place_of(number) for number, _ in nodes]
        else:
            places = ledger.places_by_tags([node for _, node in nodes])
        # With inputs, the nodes that lead to none of them do not run.
        needs_all = _uses_threads or not is_own or bool(inputs)
        for (_, node), place, earlier in zip(nodes, places, [*places[1:], None], strict=False):
            if place is not earlier or needs_all:
                self.hooks.append(node.register_prehook(partial(self.arrive, place)))

    def arrive(self, place: Place, gradients: object) -> None:
        if self.is_over:
            return
        if thread.last_pass is not self:
            self.join()
        thread.cursor.move(place, self.stack)
        # The node may make others, for a checkpoint or for a graph of gradients.
        thread.ledger.note(place)

    def join(self) -> None:
        last, thread.last_pass = thread.last_pass, self
        if self.is_nested or threading.get_ident() in self.threads:
            return
        if last is not None and last.is_over:
            # Its ranges are still open if it failed, or ended on another thread.
            thread.cursor.move(TOP, self.stack)
        thread.cursor.is_in_backward = True
        if self.makes_graph:
            thread.ledger.makes_nodes()
        if not self.threads:
            torch.autograd.Variable._execution_engine.queue_callback(self.leave)
        self.threads.add(threading.get_ident())

    def leave(self) -> None:
        """On the thread that ran the last node."""
        thread.cursor.move(TOP, self.stack)
        thread.cursor.is_in_backward = False
        thread.ledger.note(TOP)

    def end(self) -> None:
        global _uses_threads
        self.is_over = True
        _uses_threads = _uses_threads or len(self.threads) > 1
        # A node can outlive the pass, even one that keeps no graph.
        for hook in self.hooks:
            hook.remove()
        self.hooks.clear()


def _is_compiled() -> bool:
    """Compiled autograd would trace the hooks."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(module, "compiled_autograd_enabled", False))


def run(engine: Callable[..., Any], stack: ranges.Stack, args: Any, kwargs: Any) -> Any:
    """`args` are the outputs, their gradients, `retain_graph`, `create_graph` and the inputs."""
    global _has_failed
    outer, place = thread.cursor, thread.cursor.place
    current, depth = Pass(stack, makes_graph=any(args[3:4])), sys.maxsize
    try:
        if not current.is_nested:
            depth = stack.push(_BACKWARD)
            # This thread runs the nodes of CPU tensors itself, and may be inside a module already.
            thread.cursor = Cursor()
        try:
            if not _has_failed and not _is_compiled():
                current.prepare(args[0], args[4])
        except Exception as error:
            _has_failed = True
            sys.stderr.write(f"kerntally: backward is not broken down by module: {error!r}\n")
        return engine(*args, **kwargs)
    finally:
        inner, thread.cursor = thread.cursor, outer
        try:
            current.end()
            inner.move(place if inner is outer else TOP, stack)
            thread.ledger.note(place)
        finally:
            while not current.is_nested and stack.pop() > depth:
                pass
