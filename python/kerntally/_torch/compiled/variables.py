"""Finds the modules that a compiled function's variables hold in one call.

Dynamo names a module by the variable that it was reached from, as in `L['layer'].mlp`, and one
graph then runs for every layer. A graph is given only tensors, so a weight tells which layer it is.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from torch.nn import Module

from .. import modules, names
from .operations import Held, Weight

_MAX_OWNERS = 16 << 10
# Some weights are made anew for each call, as FSDP's are, and a search for each would be slow.
_MAX_FAILED_SEARCHES = 8


class Owner(NamedTuple):
    # It is checked each time, since another weight can get a dead one's id.
    module: weakref.ref[Module]
    # It is `None` for a weight that several layers share.
    held: Held | None


class Variable:
    def __init__(self, name: str, weight: Weight) -> None:
        self.name, self._weight = name, weight
        # By the ids of the running module and of the weight.
        self._owners: dict[tuple[int, int], Owner] = {}
        self._searches_left = _MAX_FAILED_SEARCHES

    def _weight_of(self, owner: Module | None) -> object:
        return owner is not None and vars(owner)[self._weight.table].get(self._weight.name)

    def _search(self, running: Module) -> None:
        """Notes every module that it could hold, so that all the layers take one search."""
        found: dict[tuple[int, int], Owner] = {}
        for module, name in names.descendants(running):
            owner = names.follow(module, self._weight.attributes)
            if owner is not None:
                key = id(running), id(self._weight_of(owner))
                held = Held(name, names.of_class(module) if name else "")
                is_shared = key in found and found[key].held != held
                found[key] = Owner(weakref.ref(owner), None if is_shared else held)
        if len(self._owners) >= _MAX_OWNERS:
            self._owners.clear()
        self._owners.update(found)

    def _owner(self, caller: int, weight: object) -> Owner | None:
        owner = self._owners.get((caller, id(weight)))
        return owner if owner and self._weight_of(owner.module()) is weight else None

    def held(self, inputs: Sequence[object], caller: int) -> Held | None:
        """`caller` is the id of the running module. Only it and those inside it are found."""
        weight = inputs[self._weight.position] if self._weight.position < len(inputs) else self
        owner = self._owner(caller, weight)
        if (
            owner is None
            and self._searches_left
            and (running := modules.with_id(caller)) is not None
        ):
            self._search(running)
            owner = self._owner(caller, weight)
            self._searches_left -= owner is None
        return None if owner is None else owner.held
