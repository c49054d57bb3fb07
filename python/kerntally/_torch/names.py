"""What modules are called. It runs none of a model's own code."""

from __future__ import annotations

import weakref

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


def inside(parent: Module) -> Names:
    """For all its descendants, by the shortest way there. A container that is never called is part
    of the name, as in `layer.3`."""
    names, waiting = Names(), [(parent, "")]
    names.add(parent, "")
    for module, prefix in waiting:
        for own, child in _children(module).items():
            if names.get(child) is None:
                name = prefix if own in WRAPPED else f"{prefix}.{own}".lstrip(".")
                names.add(child, f"{name} ({of_class(child)})" if name.isdigit() else name)
                waiting.append((child, name))
    return names
