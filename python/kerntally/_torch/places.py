"""Names modules, and keeps each thread's open ranges in step with where it is in the model."""

from __future__ import annotations

import weakref

import torch
from torch.nn import Module

from .. import _nvtx

# The names of a module and of those that called it, outermost first.
Path = tuple[bytes, ...]

# `torch.compile` puts a module inside a wrapper under this name.
_COMPILED = "_orig_mod"
# Beyond this many, a place forgets its children. Some models make modules in each call.
_MOST_CHILDREN = 4096


def _class_name(module: Module) -> str:
    return type(module._modules.get(_COMPILED, module)).__name__


def _names_in(parent: Module) -> dict[int, str]:
    """A container that is never called is part of the name, as in `layer.3`."""
    names = {}
    for name, module in parent.named_modules():
        name = ".".join(part for part in name.split(".") if part != _COMPILED)
        names[id(module)] = f"{name} ({_class_name(module)})" if name.isdigit() else name
    return names


class Place:
    """A module as it is called from one place. It keeps no module alive."""

    __slots__ = ("_children", "_names", "module", "parent", "path")

    def __init__(self, parent: Place | None, module: Module | None, name: str) -> None:
        self.parent = parent
        self.module = weakref.ref(module) if module is not None else lambda: None
        above: Path = parent.path if parent else ()
        self.path: Path = (*above, _nvtx.encode(name)) if name else above
        self._children: dict[int, Place] = {}
        self._names: dict[int, str] = {}

    def child(self, module: Module) -> Place | None:
        place = self._children.get(id(module))
        if place is None or place.module() is not module:
            name = self._name_of(module)
            if name is None:
                return None
            if len(self._children) >= _MOST_CHILDREN:
                self._children.clear()
            place = self._children[id(module)] = Place(self, module, name)
        return place

    def _name_of(self, module: Module) -> str | None:
        own = self.module()
        if own is module:
            return _class_name(module)
        # Each name is used once, since its id may later be another module's.
        if id(module) not in self._names and own is not None:
            self._names = _names_in(own)
        return self._names.pop(id(module), _class_name(module))

    def recomputing(self, module: Module) -> Place | None:
        """Where `module` was first called, if a checkpoint calls it again from here."""
        place: Place | None = self
        while place is not None:
            known = place._children.get(id(module))
            if known is not None and known.module() is module:
                return known
            place = place.parent
        return self.child(module)


class Top(Place):
    """Outside any module."""

    def __init__(self) -> None:
        super().__init__(None, None, "")
        self.takes_all = False
        # Otherwise, those whose modules get ranges.
        self.models: list[weakref.ref[Module]] = []
        self._strangers: dict[int, weakref.ref[Module]] = {}

    def choose(self, model: Module) -> weakref.ref[Module]:
        self.models.append(weakref.ref(model))
        self._strangers.clear()
        return self.models[-1]

    def forget(self, choice: weakref.ref[Module]) -> None:
        del self.models[[id(model) for model in self.models].index(id(choice))]
        self._children.clear()

    def _name_of(self, module: Module) -> str | None:
        if torch.utils.data.get_worker_info() is not None:
            return None
        if self.takes_all:
            return _class_name(module)
        stranger = self._strangers.get(id(module))
        if stranger is None or stranger() is not module:
            for model in (choice() for choice in self.models):
                name = _names_in(model).get(id(module)) if model is not None else None
                if name is not None:
                    return name or _class_name(module)
            if len(self._strangers) >= _MOST_CHILDREN:
                self._strangers.clear()
            self._strangers[id(module)] = weakref.ref(module)
        return None


TOP = Top()


class Cursor:
    """Where one thread is. In a backward pass that is the place whose gradients it is computing."""

    __slots__ = ("is_in_backward", "open", "place")

    def __init__(self) -> None:
        self.place: Place = TOP
        self.open: Path = ()
        self.is_in_backward = False

    def move(self, place: Place, tool: _nvtx.Tool) -> None:
        old, new = self.open, place.path
        self.place, self.open = place, new
        common = min(len(old), len(new))
        while old[:common] != new[:common]:
            common -= 1
        for _ in range(len(old) - common):
            tool.pop()
        for name in new[common:]:
            tool.push(name)
