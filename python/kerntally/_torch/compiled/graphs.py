"""Chooses the description that the library gets for a call of one of Inductor's graphs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import _library
from .. import modules, names
from ..scopes import Watch
from . import launches
from .operations import Held, Trace
from .variables import Variable

# A backward graph may run so many calls of forward graphs after its own.
_MAX_CALLS = 8 << 10
_MAX_VARIANTS = 1024


class Call(NamedTuple):
    """What the paths in a call of a forward graph depend on. Its backward graph has the same."""

    trace: Trace
    # The class of the module that was running.
    running: str | None
    held: tuple[tuple[str, Held], ...] = ()


class Variant:
    """What is entered for all those calls of a graph that have the same paths."""

    __slots__ = ("__weakref__",)


_NO_CALL = Call(Trace([], {}), None)
_graphs: dict[int, Graph] = {}
_variants: dict[int, Watch] = {}
# By Dynamo's id of the compilation, and the number of autograd's node. The id alone will not do,
# since DDP cuts one compilation into several graphs.
_calls: OrderedDict[tuple[str, int], Call] = OrderedDict()


class Graph(Watch):
    __slots__ = ("_compilation", "_fixed", "_launches", "_trace", "_variables", "_variants")

    def __new__(cls, graph: object, *_: object) -> Any:
        return super().__new__(cls, graph, _graphs)

    def __init__(self, graph: object, compilation: str = "", trace: Trace | None = None) -> None:
        self._compilation, self._trace = compilation, trace or _NO_CALL.trace
        self._variables = [Variable(*it) for it in self._trace.weights.items()]
        # What all of its calls share, once one has been made.
        self._fixed: Call | None = None
        self._launches: dict[Trace, list[launches.Resolved]] = {}
        self._variants: dict[Call, Variant] = {}
        super().__init__(graph, _graphs)

    def _forward_call(self, inputs: Sequence[object], caller: int) -> Call:
        if self._fixed is None:
            running = modules.with_id(caller)
            self._fixed = Call(self._trace, None if running is None else names.of_class(running))
        found = ((it.name, it.held(inputs, caller)) for it in self._variables)
        return Call(self._trace, self._fixed.running, tuple((name, it) for name, it in found if it))

    def _note(self, call: Call) -> None:
        """The node is made just before the graph runs. Another thread's can have its number."""
        key = self._compilation, torch._C._autograd._get_sequence_nr() - 1
        _calls[key] = call if _calls.get(key, call) == call else _NO_CALL
        if len(_calls) > _MAX_CALLS:
            _calls.popitem(last=False)

    def _only_forward_call(self) -> Call | None:
        siblings = (it for it in list(_graphs.values()) if it._compilation == self._compilation)
        calls = [it._fixed for it in siblings if it._trace is not _NO_CALL.trace]
        return calls[0] if len(calls) == 1 else None

    def _backward_call(self) -> Call:
        node = torch._C._current_autograd_node()
        call = _calls.get((self._compilation, node._sequence_nr() if node else -1), _NO_CALL)
        if self._fixed is None:
            self._fixed = self._only_forward_call() if call is _NO_CALL else call._replace(held=())
        return (self._fixed or call) if call is _NO_CALL else call

    def variant(self, graph: Any, inputs: Sequence[object], caller: int) -> Variant:
        """For the call that is beginning. `caller` is the id of the running module, or 0."""
        if graph.fx_kwargs.get("is_backward"):
            call = self._backward_call()
        else:
            call = self._forward_call(inputs, caller)
            if not graph.fx_kwargs.get("is_inference"):
                self._note(call)
        if call not in self._variants and len(self._variants) >= _MAX_VARIANTS:
            call = call._replace(held=())
        if call not in self._variants:
            self._variants[call] = self._describe(graph, call)
        return self._variants[call]

    def _describe(self, graph: Any, call: Call) -> Variant:
        if call.trace not in self._launches:
            self._launches[call.trace] = launches.resolve(graph, call.trace.operations)
        variant = Variant()
        Watch(variant, _variants)
        resolved = self._launches[call.trace]
        describe(variant, launches.describe(resolved, call.running, dict(call.held)))
        return variant


def known(graph: object) -> Graph:
    return _graphs.get(id(graph)) or Graph(graph)


def describe(entered: object, description: dict[str, object]) -> None:
    _library.annotate(add=[id(entered), {"graph": description}])
