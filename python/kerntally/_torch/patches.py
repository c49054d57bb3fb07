"""What is put in place of PyTorch's own functions. No module gets a hook, since some leave their
fast paths if they have one."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .. import _nvtx
from . import backward
from .backward import thread
from .places import TOP

Function = Callable[..., Any]

_undoing = contextlib.ExitStack()


class _Steps(threading.local):
    """How many steps of optimizers this thread is in, and the function that runs their hooks."""

    depth = 0
    code: CodeType | None = None


_steps = _Steps()


def _for_modules(original: Function) -> Function:
    def annotated_call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (tool := _nvtx.tool) is None:
            return original(self, *args, **kwargs)
        cursor, ledger = thread.cursor, thread.ledger
        outer = cursor.place
        place = outer.recomputing(self) if cursor.is_in_backward else outer.child(self)
        if place is None:
            return original(self, *args, **kwargs)
        is_outermost = outer is TOP and not cursor.is_in_backward
        if is_outermost:
            _end_failed_step(tool)
            tool.push(b"forward")
        try:
            cursor.move(place, tool)
            ledger.note(place)
            return original(self, *args, **kwargs)
        finally:
            ledger.note(outer)
            cursor.move(outer, tool)
            if is_outermost:
                tool.pop()

    return annotated_call


def _for_backward(original: Function) -> Function:
    def annotated_backward(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (tool := _nvtx.tool) is None:
            return original(*args, **kwargs)
        return backward.run(original, tool, args, kwargs)

    return annotated_backward


def _in_range(name: bytes, original: Function) -> Function:
    @functools.wraps(original)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (tool := _nvtx.tool) is None:
            return original(*args, **kwargs)
        _end_failed_step(tool)
        tool.push(name)
        try:
            return original(*args, **kwargs)
        finally:
            tool.pop()

    return annotated


def _before_step(optimizer: object, args: object, kwargs: object) -> None:
    if not is_dynamo_compiling() and (tool := _nvtx.tool) is not None:
        _end_failed_step(tool, new_steps=1)
        _steps.code = sys._getframe(1).f_code
        _steps.depth += 1
        # One optimizer may be wrapped in another.
        if _steps.depth == 1:
            tool.push(b"optimizer")


def _after_step(optimizer: object, args: object, kwargs: object) -> None:
    if not is_dynamo_compiling() and (tool := _nvtx.tool) is not None and _steps.depth:
        _steps.depth -= 1
        if not _steps.depth:
            tool.pop()


def _end_failed_step(tool: _nvtx.Tool, new_steps: int = 0) -> None:
    """A step that raises never gets to its last hook."""
    if _steps.depth:
        frame: FrameType | None = sys._getframe()
        running = -new_steps
        while frame is not None:
            running += frame.f_code is _steps.code
            frame = frame.f_back
        if running <= 0:
            _steps.depth = 0
            tool.pop()


def _replace(owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
    original = getattr(owner, name)
    ours = wrap(original)
    setattr(owner, name, ours)

    @_undoing.callback
    def restore() -> None:
        # Another library may have wrapped ours since.
        if getattr(owner, name) is ours:
            setattr(owner, name, original)


def apply() -> None:
    try:
        _replace(Module, "__call__", _for_modules)
        _replace(torch.autograd, "_engine_run_backward", _for_backward)
        _replace(_BaseDataLoaderIter, "__next__", functools.partial(_in_range, b"data loading"))
        for name in ["clip_grad_norm_", "clip_grad_value_"]:
            _replace(torch.nn.utils, name, functools.partial(_in_range, b"clip gradients"))
        _undoing.enter_context(register_optimizer_step_pre_hook(_before_step))
        _undoing.enter_context(register_optimizer_step_post_hook(_after_step))
    except BaseException:
        undo()
        raise


def undo() -> None:
    _undoing.close()
