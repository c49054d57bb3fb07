"""Finds the modules that a compiled function's variables hold in one call.

Dynamo names a module by the variable that it was reached from, as in `L['layer'].mlp`, and one
graph then runs for every layer. A graph is given only tensors, so a weight tells which layer it is.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import Module

from .. import modules, names
from .operations import Held, Weight

_MAX_CALLERS = 1024
# Some weights are made anew for each call, as FSDP's are, and a search for each would be slow.
_MAX_FAILED_SEARCHES = 8


class Owner(NamedTuple):
    # It is checked each time, since another weight can get a dead one's id.
    module: weakref.ref[Module]
    # It is `None` for a weight that several layers share.
    held: Held | None


class Candidates:
    """All that a variable could hold while one module is running: it, and those inside it."""

    def __init__(self, running: Module, weight: Weight) -> None:
        self.running, self._weight = weakref.ref(running), weight
        # By the weight's id.
        self._owners: dict[int, Owner] = {}
        self._searches_left = _MAX_FAILED_SEARCHES

    def _weight_of(self, owner: Module | None) -> object:
        table = {} if owner is None else vars(owner)[self._weight.table]
        # TorchScript's tables have no `get`.
        return table[self._weight.name] if self._weight.name in table else None  # noqa: SIM401

    def owner(self, weight: object) -> Owner | None:
        owner = self._owners.get(id(weight))
        return owner if owner and self._weight_of(owner.module()) is weight else None

    def search(self, running: Module, weight: object) -> Owner | None:
        if not self._searches_left:
            return None
        found: dict[int, Owner] = {}
        for module, name in names.descendants(running):
            owner = names.follow(module, self._weight.attributes)
            if owner is not None and (its := self._weight_of(owner)) is not None:
                held = Held(name, names.of_class(module) if name else "")
                is_shared = id(its) in found and found[id(its)].held != held
                found[id(its)] = Owner(weakref.ref(owner), None if is_shared else held)
        self._owners = found
        self._searches_left -= id(weight) not in found
        return found.get(id(weight))


@functools.lru_cache(1024)
def _by_caller(weight: Weight) -> dict[int, Candidates]:
    """Graphs share these. A reentrant checkpoint runs another graph the second time."""
    return {}


class Variable:
    def __init__(self, name: str, weight: Weight) -> None:
        self.name, self._weight = name, weight
        self._by_caller = _by_caller(weight._replace(position=0))

    def _in_checkpoint(self, weight: object) -> Held | None:
        """No module is running when a backward pass calls a function again."""
        owners = (it.owner(weight) for it in list(self._by_caller.values()))
        found = {owner.held for owner in owners if owner}
        return found.pop() if len(found) == 1 else None

    def _search(self, weight: object, caller: int) -> Held | None:
        running = modules.with_id(caller)
        if running is None:
            return self._in_checkpoint(weight) if torch._C._current_autograd_node() else None
        candidates = self._by_caller.get(caller)
        if candidates is None or candidates.running() is not running:
            if len(self._by_caller) >= _MAX_CALLERS:
                self._by_caller.clear()
            candidates = self._by_caller[caller] = Candidates(running, self._weight)
        owner = candidates.search(running, weight)
        return None if owner is None else owner.held

    def held(self, inputs: Sequence[object], caller: int) -> Held | None:
        """`caller` is the id of the running module, or 0."""
        if self._weight.position >= len(inputs):
            return None
        weight, known = inputs[self._weight.position], self._by_caller.get(caller)
        if known and known.running() is not None and (owner := known.owner(weight)):
            return owner.held
        return self._search(weight, caller)
