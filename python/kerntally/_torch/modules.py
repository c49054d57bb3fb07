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

    def __init__(self, module: Module, table: dict[int, Known]) -> None:
        super().__init__(module, table)
        self._names: dict[int, str] = {}
        # Classes of modules that it calls and does not own, which need no new search.
        self._outsiders: set[type] = set()

    def name_of(self, module: Module) -> str:
        own = self()
        is_unknown = id(module) not in self._names and type(module) not in self._outsiders
        if is_unknown and own is not None:
            self._names = names.inside(own)
            if id(module) not in self._names and len(self._outsiders) < _MAX_OUTSIDERS:
                self._outsiders.add(type(module))
        # Each name is used once, since its id may later be another module's.
        name = self._names.pop(id(module), None)
        return names.of_class(module) if name is None or own is module else name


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
            name = names.inside(model).get(id(module)) if model is not None else None
            if name is not None:
                return name or names.of_model(module)
        return None


CHOICE = Choice()
_known: dict[int, Known] = {}
# The child may be a loader's worker, which gets no ranges.
os.register_at_fork(after_in_child=lambda: _library.annotate(forget_outermost=None))


def with_id(address: int) -> Module | None:
    return _known[address]() if address in _known else None


def introduce(module: Module, caller: int) -> None:
    """For a module that `enter` has asked about."""
    try:
        name = _known.get(caller, CHOICE).name_of(module)
    except Exception:
        name = type(module).__name__
    if id(module) not in _known:
        Known(module, _known)
    library.kerntally_python_name_module(
        id(module), caller, None if name is None else _nvtx.encode(name)
    )
