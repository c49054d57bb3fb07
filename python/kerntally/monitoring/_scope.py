"""`monitoring.annotate`: a push/pop range whose name carries its module and backend."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, overload

from .. import _colors, _nvtx
from .._annotate import Annotation
from .._decorate import F, decorate, is_being_compiled, name_of, takes_turns

_TAGS = re.compile(
    r" \[(?=module=|backend=)(?:module=(.*?))?(?:(?:, )?backend=(.*?))?\](?= > |\Z)", re.S
)


class Tags(NamedTuple):
    module: str = ""
    backend: str = ""


def tags_of(path: str) -> Tags:
    """The innermost of each."""
    tags = Tags()
    for module, backend in _TAGS.findall(path):
        tags = Tags(module or tags.module, backend or tags.backend)
    return tags


def without_tags(path: str) -> str:
    return _TAGS.sub("", path)


class _Open(threading.local):
    def __init__(self) -> None:
        # For each scope, the tool that saw it open.
        self.tools: list[_nvtx.Tool | None] = []


_open = _Open()


class Scope:
    def __init__(self, name: str | None, argb: int | None, tags: Tags) -> None:
        self._name, self._argb, self._tags = name, argb, tags
        self._attributes: object = None

    def __reduce__(self) -> tuple[object, ...]:
        return Scope, (self._name, self._argb, self._tags)

    def _label(self) -> str:
        tags = ", ".join(
            f"{key}={value}" for key, value in zip(Tags._fields, self._tags, strict=True) if value
        )
        name = self._name or self._tags.module or "(unnamed)"
        return f"{name} [{tags}]" if tags else name

    def __call__(self, function: F) -> F:
        scope = Scope(self._name or name_of(function), self._argb, self._tags)
        # Calls that take turns on a thread do not nest, so they get start/end ranges.
        if takes_turns(function):
            return decorate(function, Annotation(scope._label(), self._argb, None))
        return decorate(function, scope)

    def __enter__(self) -> None:
        tool = _nvtx.tool
        if tool is not None:
            self._attributes = self._attributes or _nvtx.attributes(self._label(), self._argb)
            tool.domain_push(None, self._attributes)
        _open.tools.append(tool)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if _open.tools and (tool := _open.tools.pop()):
            tool.domain_pop(None)


@overload
def annotate(
    name: str | None = None,
    color: str | int | None = None,
    module: str | None = None,
    backend: str | None = None,
) -> Scope: ...
@overload
def annotate(name: F) -> F: ...
def annotate(
    name: Any = None,
    color: str | int | None = None,
    module: str | None = None,
    backend: str | None = None,
) -> Any:
    """A push/pop range around a `with` block or each call of a function. Hardware metrics are
    summed up by `module` and `backend`, which inner scopes inherit."""
    function: Callable[..., Any] | None = name if callable(name) else None
    if is_being_compiled():
        return function or nullcontext()
    for text in (None if function else name, module, backend):
        if text is not None and not isinstance(text, str):
            raise TypeError(f"name, module and backend must be text, not {text!r}")
    scope = Scope(
        None if function else name, _colors.argb(color), Tags(module or "", backend or "")
    )
    return scope(function) if function else scope
