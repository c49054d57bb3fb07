"""What modules are called. It runs none of a model's own code."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator

from torch.nn import Module

# The names under which `torch.compile`, FSDP and checkpointing put a module inside a wrapper.
WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_MAX_NAMESAKES, _MAX_CLASSES = 64, 4096

_instances: dict[str, list[weakref.ref[Module]]] = {}


def _children(module: Module) -> dict[str, Module]:
    members = vars(module).get("_modules", {}).items()
    return {name: child for name, child in members if isinstance(child, Module)}


def _unwrapped(module: Module) -> Module:
    children = _children(module)
    return next((_unwrapped(children[name]) for name in WRAPPED if name in children), module)


def is_compilers(module: Module) -> bool:
    """Whether `torch.compile` has made it, to hold the graphs of DDP's buckets."""
    inner = _unwrapped(module)
    kinds = map(type, [inner, *_children(inner).values()])
    return any(kind.__module__ == "torch._dynamo.backends.distributed" for kind in kinds)


def of_class(module: Module) -> str:
    return type(_unwrapped(module)).__name__


def of_model(module: Module) -> str:
    """Living models of one class are told apart by a number, from the second on."""
    model, name = _unwrapped(module), of_class(module)
    # `DataParallel` makes its copies anew for each call.
    if vars(model).get("_is_replica"):
        return name
    if len(_instances) >= _MAX_CLASSES and name not in _instances:
        return name
    namesakes = _instances.setdefault(name, [])
    living = [id(namesake()) for namesake in namesakes]
    places = [living.index(it) for it in (id(model), id(None)) if it in living]
    index = [*places, min(len(living), _MAX_NAMESAKES)][0]
    namesakes[index : index + 1] = [weakref.ref(model)]
    return f"{name} ({index + 1})" if index else name


class Names:
    """It keeps no module alive, and takes none for another that had its id."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[weakref.ref[Module], str]] = {}

    def add(self, module: Module, name: str) -> None:
        self._by_id[id(module)] = weakref.ref(module), name

    def get(self, module: Module) -> str | None:
        found = self._by_id.get(id(module))
        return found[1] if found and found[0]() is module else None


def descendants(parent: Module) -> Iterator[tuple[Module, str]]:
    """It and each of those, with the attributes of the shortest way there, as in `layer.3`."""
    waiting, seen = [(parent, "")], {id(parent)}
    for module, prefix in waiting:
        yield module, prefix
        for own, child in _children(module).items():
            if id(child) not in seen:
                seen.add(id(child))
                waiting.append((child, prefix if own in WRAPPED else f"{prefix}.{own}".lstrip(".")))


def follow(module: Module, attributes: Iterable[str]) -> Module | None:
    """Where those lead, through any wrappers."""
    for name in attributes:
        child = _children(_unwrapped(module)).get(name)
        if child is None:
            return None
        module = child
    return _unwrapped(module)


def inside(parent: Module) -> Names:
    """For all its descendants. A container that is never called is part of the name."""
    names = Names()
    for module, name in descendants(parent):
        names.add(module, f"{name} ({of_class(module)})" if name.isdigit() else name)
    return names
