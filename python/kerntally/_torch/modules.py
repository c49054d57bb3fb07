"""Names a module for the library, when a caller first calls it. It keeps no module alive."""

from __future__ import annotations

import os
import weakref

import torch
from torch.nn import Module

from .. import _library, _nvtx
from . import names
from .scopes import Watch, library

_MAX_OUTSIDERS = 256


class Known(Watch):
    """A module that has been called."""

    __slots__ = ("_names", "_outsiders")

    def __init__(self, module: Module | type[Module], table: dict[int, Known]) -> None:
        self._names = names.Names()
        # Classes of modules that it calls and does not own, which need no new search. Each has the
        # first of those modules.
        self._outsiders: dict[type, weakref.ref[Module]] = {}
        super().__init__(module, table)

    def name_of(self, module: Module) -> str:
        own, name = self(), self._names.get(module)
        if name is None and type(module) not in self._outsiders and isinstance(own, Module):
            self._names = names.inside(own)
            name = self._names.get(module)
            if name is None and len(self._outsiders) < _MAX_OUTSIDERS:
                self._outsiders[type(module)] = weakref.ref(module)
        return names.of_class(module) if name is None or own is module else name

    def makes_anew(self, module: Module) -> bool:
        """Whether it seems to make such a module, with no members, for one call, as a loss is."""
        first = self._outsiders.get(type(module))
        is_gone = first is not None and first() is None
        return is_gone and self._names.get(module) is None and not vars(module).get("_modules")


class Choice:
    """Which of the modules that no other module calls get ranges."""

    def __init__(self) -> None:
        self.takes_all = False
        # Otherwise, these and those inside them.
        self.models: list[weakref.ref[Module]] = []

    def add(self, model: Module) -> weakref.ref[Module]:
        self.models.append(weakref.ref(model))
        _library.annotate(forget_outermost=None)
        return self.models[-1]

    def remove(self, added: weakref.ref[Module]) -> None:
        del self.models[[id(model) for model in self.models].index(id(added))]
        _library.annotate(forget_outermost=None)

    def name_of(self, module: Module) -> str | None:
        if torch.utils.data.get_worker_info() is not None:
            return None
        if self.takes_all:
            return names.of_model(module)
        for model in (added() for added in self.models):
            name = names.inside(model).get(module) if model is not None else None
            if name is not None:
                return name or names.of_model(module)
        return None


CHOICE = Choice()
_known: dict[int, Known] = {}
# The child may be a loader's worker, which gets no ranges.
os.register_at_fork(after_in_child=lambda: _library.annotate(forget_outermost=None))


def with_id(address: int) -> Module | None:
    found = _known[address]() if address in _known else None
    return found if isinstance(found, Module) else None


def stand_in(module: Module, caller: int) -> Module | type[Module]:
    """What to enter for a module that `enter` has asked about. Introducing each of those that last
    for one call would cost as much as all the other modules do, so their class stands for them."""
    return type(module) if caller in _known and _known[caller].makes_anew(module) else module


def introduce(module: Module, entered: Module | type[Module], caller: int) -> None:
    try:
        name = None if names.is_compilers(module) else _known.get(caller, CHOICE).name_of(module)
    except Exception:
        name = type(module).__name__
    if id(entered) not in _known:
        Known(entered, _known)
    library.kerntally_python_name_module(
        id(entered), caller, None if name is None else _nvtx.encode(name)
    )
