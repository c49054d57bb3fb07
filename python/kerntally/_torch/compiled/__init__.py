"""Modules and lines inside `torch.compile`.

Nothing is added to the compiled code or its cache, and all that is used is there with a warm cache
too: the graph that Dynamo traces, and the texts that Inductor keeps beside its code.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ... import _library
from .. import dynamo, modules
from ..replacing import Function, replace, undoing
from ..scopes import Scope, Watch, enter, in_scope, leave
from . import launches, operations
from .operations import Operation

# A backward graph is compiled when it first runs, which may be so many compilations later.
_MAX_TRACED = 256
_COMPILING = Scope({"opaque": "compile"})

# By Dynamo's id of the compilation.
_traced: dict[str, list[Operation]] = {}


class Graph(Watch):
    """One of Inductor's. It has its operations until it first runs."""

    __slots__ = ("operations",)
    operations: list[Operation]


_graphs: dict[int, Graph] = {}


@functools.cache
def _warn() -> None:
    error = sys.exc_info()[1]
    sys.stderr.write(f"kerntally: compiled code is not broken down by module: {error!r}\n")


def _compilation() -> str:
    return str(torch._guards.CompileContext.current_compile_id())


def _for_backend(original: Function) -> Function:
    @functools.wraps(original)
    def annotated(self: object, traced: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            _traced.pop(_compilation(), None)
            if len(_traced) >= _MAX_TRACED:
                del _traced[next(iter(_traced))]
            _traced[_compilation()] = operations.of_graph(traced)
        except Exception:
            _warn()
        return original(self, traced, *args, **kwargs)

    return annotated


def _for_loading(original: Function) -> Function:
    """It is called for a graph that has been compiled, and for one that comes from a cache."""

    def annotated(self: object, *args: Any, **kwargs: Any) -> Any:
        Graph(self, _graphs).operations = _traced.get(_compilation(), [])
        return original(self, *args, **kwargs)

    return annotated


def _introduce(graph: Any, caller: int) -> None:
    known = _graphs.get(id(graph)) or Graph(graph, _graphs)
    traced, known.operations = getattr(known, "operations", []), []
    try:
        description = launches.describe(graph, traced, modules.with_id(caller))
    except Exception:
        _warn()
        description = {"lines": [], "launches": []}
    _library.annotate(add=[id(graph), {"graph": description}])


def _for_running(original: Function) -> Function:
    def annotated(self: object, *args: Any, **kwargs: Any) -> Any:
        try:
            if caller := enter(self):
                _introduce(self, caller - 1)
                enter(self)
            return original(self, *args, **kwargs)
        finally:
            leave(self)

    return annotated


def _for_compiling(original: Function) -> Function:
    @contextlib.contextmanager
    def annotated(self: object, *args: Any, **kwargs: Any) -> Iterator[None]:
        # The kernels that a CUDA graph records are to keep their modules.
        is_compiling = not args or "CUDAGRAPH" not in str(args[0])
        try:
            if is_compiling:
                enter(_COMPILING)
            with original(self, *args, **kwargs):
                yield
        finally:
            if is_compiling:
                leave(_COMPILING)

    return annotated


@functools.cache
def _apply_to_compiler() -> None:
    """A PyTorch that lacks one of these does without that part."""
    undoing.callback(_apply_to_compiler.cache_clear)
    dynamo.leave_alone(launches, operations)
    with contextlib.suppress(AttributeError):
        replace(type(torch._dynamo.callback_handler), "install_callbacks", _for_compiling)
    with contextlib.suppress(AttributeError, ImportError):
        from torch._inductor.output_code import CompiledFxGraph

        replace(CompiledFxGraph, "post_compile", _for_loading)
        replace(CompiledFxGraph, "__call__", _for_running)
    with contextlib.suppress(AttributeError, ImportError):
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        # A kernel's first launch tries its variants.
        for name in ["autotune_to_one_config", "coordinate_descent_tuning"]:
            replace(CachingAutotuner, name, functools.partial(in_scope, _COMPILING))


def _for_choosing_backend(original: Function) -> Function:
    """`torch.compile` has imported the compiler by then, which takes a second."""

    @functools.wraps(original)
    def annotated(*args: Any, **kwargs: Any) -> None:
        _apply_to_compiler()
        original(*args, **kwargs)

    return annotated


def apply() -> None:
    replace(torch._TorchCompileInductorWrapper, "__call__", _for_backend)
    for backend in [torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper]:
        replace(backend, "__init__", _for_choosing_backend)
    if "torch._inductor.output_code" in sys.modules:
        _apply_to_compiler()
