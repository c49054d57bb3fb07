"""Chooses the description that the library gets for a call of one of Inductor's graphs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ... import _library
from .. import modules, names
from ..scopes import Watch
from . import launches
from .operations import Held, Trace
from .variables import Variable

# A backward graph may run so many calls of forward graphs after its own.
_MAX_CALLS = 8 << 10
_MAX_BINDINGS = 1024


@dataclass(eq=False)
class Binding:
    """What the paths in a call of a forward graph depend on. Its backward graph has the same."""

    trace: Trace
    # The class of the module that was running.
    running: str | None = None
    held: dict[str, Held] = field(default_factory=dict)
    # The same with nothing held, which fits any call of that graph.
    general: Binding | None = None


class Variant:
    """What is entered for the calls of a graph that have one binding."""

    __slots__ = ("__weakref__",)


_UNKNOWN = Binding(Trace([], {}))
_graphs: dict[int, Graph] = {}
_variants: dict[int, Watch] = {}
# By Dynamo's id of the compilation, and the number of autograd's node. The id alone will not do,
# since DDP cuts one compilation into several graphs.
_calls: OrderedDict[tuple[str, int], Binding] = OrderedDict()


class Graph(Watch):
    def __new__(cls, graph: object, *_: object) -> Any:
        return super().__new__(cls, graph, _graphs)

    def __init__(self, graph: object, compilation: str = "", trace: Trace | None = None) -> None:
        kind = getattr(graph, "fx_kwargs", {})
        self._is_backward, self._has_node = kind.get("is_backward"), not kind.get("is_inference")
        self._compilation = compilation
        self._trace = trace or _UNKNOWN.trace
        self._variables = [Variable(*it) for it in self._trace.weights.items()]
        self._general: Binding | None = None
        self._bindings: dict[tuple[Held | None, ...], Binding] = {}
        self._launches: dict[Trace, list[launches.Resolved]] = {}
        self._variants: dict[Binding, Variant] = {}
        super().__init__(graph, _graphs)

    def _bind(self, found: tuple[Held | None, ...], caller: int) -> Binding:
        if self._general is None:
            module = modules.with_id(caller)
            self._general = Binding(self._trace, None if module is None else names.of_class(module))
        if len(self._bindings) >= _MAX_BINDINGS:
            return self._general
        held = {each.name: it for each, it in zip(self._variables, found, strict=True) if it}
        binding = Binding(self._trace, self._general.running, held, self._general)
        return self._bindings.setdefault(found, binding)

    def _forward_binding(self, inputs: Sequence[object], caller: int) -> Binding:
        found = tuple([it.held(inputs, caller) for it in self._variables])
        binding = self._bindings.get(found) or self._bind(found, caller)
        if self._has_node:
            # The node is made just before the graph runs. Another thread's can have its number.
            key = self._compilation, torch._C._autograd._get_sequence_nr() - 1
            if _calls.setdefault(key, binding) is not binding:
                _calls[key] = _UNKNOWN
            if len(_calls) > _MAX_CALLS:
                _calls.popitem(last=False)
        return binding

    def _only_forward_binding(self) -> Binding | None:
        siblings = (it for it in list(_graphs.values()) if it._compilation == self._compilation)
        found = [it._general for it in siblings if not it._is_backward]
        return found[0] if len(found) == 1 else None

    def _backward_binding(self) -> Binding:
        node = torch._C._current_autograd_node()
        binding = _calls.get((self._compilation, node._sequence_nr() if node else -1), _UNKNOWN)
        if binding is _UNKNOWN:
            self._general = self._general or self._only_forward_binding()
            return self._general or _UNKNOWN
        self._general = binding.general or binding
        return binding

    def _describe(self, graph: object, binding: Binding) -> Variant:
        if binding.trace not in self._launches:
            self._launches[binding.trace] = launches.resolve(graph, binding.trace.operations)
        resolved, variant = self._launches[binding.trace], Variant()
        Watch(variant, _variants)
        describe(variant, launches.describe(resolved, binding.running, binding.held))
        return self._variants.setdefault(binding, variant)

    def variant(self, graph: object, inputs: Sequence[object], caller: int) -> Variant:
        """For the call that is beginning. `caller` is the id of the running module, or 0."""
        if self._is_backward:
            binding = self._backward_binding()
        else:
            binding = self._forward_binding(inputs, caller)
        return self._variants.get(binding) or self._describe(graph, binding)


def known(graph: object) -> Graph:
    return _graphs.get(id(graph)) or Graph(graph)


def describe(entered: object, description: dict[str, object]) -> None:
    _library.annotate(add=[id(entered), {"graph": description}])
