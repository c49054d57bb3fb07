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

from .. import dynamo
from ..replacing import Function, replace, undoing
from ..scopes import Scope, enter, in_scope, leave
from . import graphs, launches, operations, variables
from .operations import Trace

_COMPILING = Scope({"opaque": "compile"})

# What Inductor is working on, by Dynamo's id of the compilation.
_traces: dict[str, Trace] = {}


@functools.cache
def _warn() -> None:
    error = sys.exc_info()[1]
    sys.stderr.write(f"kerntally: compiled code is not broken down by module: {error!r}\n")


def _compilation() -> str:
    return str(torch._guards.CompileContext.current_compile_id())


def _for_backend(original: Function) -> Function:
    @functools.wraps(original)
    def annotated(self: object, traced: Any, *args: Any, **kwargs: Any) -> Any:
        compilation = _compilation()
        try:
            _traces[compilation] = operations.of_graph(traced)
        except Exception:
            _warn()
        try:
            return original(self, traced, *args, **kwargs)
        finally:
            _traces.pop(compilation, None)

    return annotated


def _for_loading(original: Function) -> Function:
    """It is called for a graph that has been compiled, and for one that comes from a cache."""

    def annotated(self: object, *args: Any, **kwargs: Any) -> Any:
        graphs.Graph(self, _compilation(), _traces.get(_compilation()))
        return original(self, *args, **kwargs)

    return annotated


def _variant(graph: object, caller: int, inputs: Any = (), *_: object) -> object:
    known = graphs.known(graph)
    try:
        return known.variant(graph, inputs, caller)
    except Exception:
        _warn()
        # The library then asks no more.
        graphs.describe(graph, launches.describe([], None, {}))
        return graph


def _for_running(original: Function) -> Function:
    def annotated(self: object, *args: Any, **kwargs: Any) -> Any:
        entered = self
        try:
            if caller := enter(self):
                entered = _variant(self, caller - 1, *args)
                enter(entered)
            return original(self, *args, **kwargs)
        finally:
            leave(entered)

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
    dynamo.leave_alone(graphs, launches, operations, variables)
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
