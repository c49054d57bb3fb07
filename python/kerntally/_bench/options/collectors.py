"""Info collectors: the user's own functions, whose results become columns."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from ..._library import KerntallyWarning
from ...exceptions import InvalidArgumentError
from . import checks, configs

F = TypeVar("F", bound=Callable[..., Any])
_SCOPE = "_kerntally_scope"
_Kind = inspect.Parameter


class CollectionScope(str, enum.Enum):
    ONCE = "once"
    CONFIG = "config"
    RUN = "run"
    ANNOTATION = "annotation"


def _scope(value: CollectionScope | str) -> CollectionScope:
    checks.one_of("a collector's scope", value, [scope.value for scope in CollectionScope])
    return CollectionScope(value)


@dataclasses.dataclass
class InfoCollector:
    """A function whose result becomes a column.

    But for `once`, `callback` gets the config, after the annotation's name in that scope.
    """

    name: str
    callback: Callable[..., Any]
    scope: CollectionScope | str
    has_failed: bool = dataclasses.field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.scope = _scope(self.scope)
        if not isinstance(self.name, str) or not callable(self.callback):
            raise InvalidArgumentError("info_collectors needs (name, function, scope) for each")
        self._most_arguments = 0 if self.scope is CollectionScope.ONCE else _room(self.callback)

    def collect(self, *arguments: object) -> Any:
        """Calls `callback` with as many of them as it takes, from the first."""
        return self.callback(*arguments[: self._most_arguments])


def _room(function: Callable[..., Any]) -> int | None:
    """How many arguments it takes by position, or `None` for any number."""
    try:
        kinds = [it.kind for it in inspect.signature(function).parameters.values()]
    except ValueError:
        # A built-in function may have no signature.
        return None
    if _Kind.VAR_POSITIONAL in kinds:
        return None
    return kinds.count(_Kind.POSITIONAL_ONLY) + kinds.count(_Kind.POSITIONAL_OR_KEYWORD)


@overload
def collect(function: F, /, *, scope: CollectionScope | str) -> F: ...
@overload
def collect(*, scope: CollectionScope | str) -> Callable[[F], F]: ...
def collect(function: Any = None, /, *, scope: CollectionScope | str) -> Any:
    """Makes a function fit for `info_collectors`. Its column has its name."""
    checked = _scope(scope)

    def mark(function: F) -> F:
        setattr(function, _SCOPE, checked)
        return function

    return mark if function is None else mark(function)


def listed(given: Iterable[Any] | None) -> list[InfoCollector]:
    def parse(entry: Any) -> InfoCollector:
        if isinstance(entry, InfoCollector):
            return entry
        if isinstance(entry, tuple | list) and len(entry) == 3:
            return InfoCollector(*entry)
        if hasattr(entry, _SCOPE):
            return InfoCollector(entry.__name__, entry, getattr(entry, _SCOPE))
        raise InvalidArgumentError(
            f"info_collectors has {entry!r}; list (name, function, scope), or functions with "
            "@experimental.collect(scope=...)"
        )

    entries = given if isinstance(given, Iterable) else [given] * (given is not None)
    return list(map(parse, entries))


class Collecting:
    """A collector that fails gives `None`, and one warning."""

    def __init__(self, collectors: list[InfoCollector]) -> None:
        self._collectors = collectors

    def gather(self, scope: CollectionScope, *arguments: object) -> dict[str, Any]:
        return {it.name: self._call(it, arguments) for it in self._collectors if it.scope is scope}

    def _call(self, collector: InfoCollector, arguments: tuple[object, ...]) -> Any:
        try:
            return configs.cell(collector.collect(*arguments))
        except Exception as error:
            if not collector.has_failed:
                collector.has_failed = True
                message = f"the info collector {collector.name} failed, so it gives None: {error!r}"
                warnings.warn(message, KerntallyWarning, stacklevel=2)
            return None
