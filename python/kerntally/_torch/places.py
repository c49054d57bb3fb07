"""Keeps each thread's open ranges in step with where it is in the model."""

from __future__ import annotations

import weakref

import torch
from torch.nn import Module

from . import names, ranges

# The names of a module and of those that called it, outermost first.
Path = tuple[ranges.Name, ...]

# Beyond this many, a place forgets its children. Some models make modules in each call.
_MAX_CHILDREN = 4096


class Place:
    """A module as it is called from one place. It keeps no module alive."""

    __slots__ = ("_children", "_names", "_outsiders", "module", "parent", "path")

    def __init__(self, parent: Place | None, module: Module | None, name: str) -> None:
        self.parent = parent
        self.module = weakref.ref(module) if module is not None else lambda: None
        above: Path = parent.path if parent else ()
        self.path: Path = (*above, ranges.name(name)) if name else above
        self._children: dict[int, Place] = {}
        self._names: dict[int, str] = {}
        # Classes of modules that it calls and does not own, which need no new search.
        self._outsiders: set[type] = set()

    def child(self, module: Module) -> Place | None:
        place = self._children.get(id(module))
        if place is None or place.module() is not module:
            try:
                name = self._name_of(module)
            except Exception:
                name = type(module).__name__
            if name is None:
                return None
            if len(self._children) >= _MAX_CHILDREN:
                self._children.clear()
            place = self._children[id(module)] = Place(self, module, name)
        return place

    def _name_of(self, module: Module) -> str | None:
        own = self.module()
        is_unknown = id(module) not in self._names and type(module) not in self._outsiders
        if is_unknown and own is not None:
            self._names = names.inside(own)
            if id(module) not in self._names:
                self._outsiders.add(type(module))
        # Each name is used once, since its id may later be another module's.
        name = self._names.pop(id(module), None)
        return names.of_class(module) if name is None or own is module else name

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
            return names.of_model(module)
        stranger = self._strangers.get(id(module))
        if stranger is None or stranger() is not module:
            for model in (choice() for choice in self.models):
                name = names.inside(model).get(id(module)) if model is not None else None
                if name is not None:
                    return name or names.of_model(module)
            if len(self._strangers) >= _MAX_CHILDREN:
                self._strangers.clear()
            self._strangers[id(module)] = weakref.ref(module)
        return None


TOP = Top()


class Cursor:
    """Where one thread is. In a backward pass that is the place whose gradients it is computing."""

    __slots__ = ("is_in_backward", "is_in_forward", "place")

    def __init__(self) -> None:
        self.place: Place = TOP
        self.is_in_backward = self.is_in_forward = False

    def move(self, place: Place, stack: ranges.Stack) -> None:
        old, new = self.place.path, place.path
        self.place = place
        common = min(len(old), len(new))
        while old[:common] != new[:common]:
            common -= 1
        for _ in range(len(old) - common):
            stack.pop()
        for name in new[common:]:
            stack.push(name)
