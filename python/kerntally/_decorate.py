"""Puts a range around each call of a function of any kind."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any, TypeVar, cast

from . import _nvtx

F = TypeVar("F", bound=Callable[..., Any])


def is_being_compiled() -> bool:
    """A range would break the graph of `torch.compile`, which folds this to a constant."""
    compiler = sys.modules.get("torch.compiler")
    try:
        return compiler is not None and compiler.is_dynamo_compiling()
    except AttributeError:
        return False


def decorate(
    function: F, scope: AbstractContextManager[object], is_always_entered: bool = False
) -> F:
    """`scope` covers a coroutine or a generator from its first step to its last."""
    import inspect

    # `around_call` may use no global.
    nvtx, is_compiled = _nvtx, is_being_compiled

    async def around_coroutine(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return await function(*args, **kwargs)

    def around_generator(*args: Any, **kwargs: Any) -> Any:
        with nullcontext() if is_being_compiled() else scope:
            return (yield from function(*args, **kwargs))

    async def around_async_generator(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        with scope:
            step = generator.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as error:
                    step = generator.athrow(error)

    def around_call(*args: Any, **kwargs: Any) -> Any:
        if (nvtx.tool is None and not is_always_entered) or is_compiled():
            return function(*args, **kwargs)
        with scope:
            return function(*args, **kwargs)

    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(decorate(function.__func__, scope, is_always_entered)))
    if inspect.isclass(function) or not callable(function):
        raise TypeError(f"annotate decorates functions and methods, not {function!r}")
    wrapper: Callable[..., Any] = around_call
    if inspect.iscoroutinefunction(function):
        wrapper = around_coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = around_generator
    elif inspect.isasyncgenfunction(function):
        wrapper = around_async_generator
    # torch.compile counts recompilations by code object, so each function gets its own. TorchScript
    # reads the source of the function, but takes the globals of the wrapper.
    names = getattr(function if wrapper is around_call else None, "__globals__", globals())
    wrapper = FunctionType(wrapper.__code__.replace(), names, closure=wrapper.__closure__)
    return cast(F, functools.wraps(function)(wrapper))


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or type(function).__qualname__


def takes_turns(function: object) -> bool:
    """Whether it is a coroutine function or a generator function."""
    import inspect

    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return is_generator or inspect.iscoroutinefunction(function)
