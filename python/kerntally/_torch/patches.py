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
from torch.nn.utils import clip_grad
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import backward, ranges
from .backward import thread
from .ledger import next_number
from .places import TOP

Function = Callable[..., Any]

_FORWARD, _OPTIMIZER = ranges.name("forward"), ranges.name("optimizer")
_CLIPPING = {
    "_get_total_norm": ("get_total_norm", "gradient norm"),
    "_clip_grads_with_norm_": ("clip_grads_with_norm_", "clip gradients"),
}

_undoing = contextlib.ExitStack()


class _Steps(threading.local):
    """How many steps of optimizers this thread is in, and the function that runs their hooks."""

    depth = 0
    code: CodeType | None = None


_steps = _Steps()


def _for_modules(original: Function) -> Function:
    def annotated_call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (stack := ranges.stack) is None:
            return original(self, *args, **kwargs)
        cursor, ledger = thread.cursor, thread.ledger
        outer = cursor.place
        place = outer.recomputing(self) if cursor.is_in_backward else outer.child(self)
        if place is None:
            return original(self, *args, **kwargs)
        if outer is TOP and not cursor.is_in_backward and not cursor.is_in_forward:
            return _in_forward(stack, functools.partial(annotated_call, self, *args, **kwargs))
        # One step down is the usual way, and is worth a path of its own.
        is_child = place.parent is outer and place.path is not outer.path
        try:
            if is_child:
                cursor.place = place
                stack.push(place.path[-1])
            else:
                cursor.move(place, stack)
            ledger.note(place)
            return original(self, *args, **kwargs)
        finally:
            if is_child and cursor.place is place:
                cursor.place = outer
                stack.pop()
            else:
                cursor.move(outer, stack)
            ledger.note(outer)

    return annotated_call


def _in_forward(stack: ranges.Stack, call: Callable[[], object]) -> object:
    """It also ends whatever Ctrl-C left open further in."""
    _end_failed_step(stack)
    cursor, first_number, depth = thread.cursor, next_number(), sys.maxsize
    try:
        depth = stack.push(_FORWARD)
        cursor.is_in_forward = True
        result = call()
    finally:
        cursor.place, cursor.is_in_forward = TOP, False
        while stack.pop() > depth:
            pass
    with contextlib.suppress(Exception):
        thread.ledger.tag(result, first_number)
    return result


def _for_backward(original: Function) -> Function:
    def annotated_backward(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (stack := ranges.stack) is None:
            return original(*args, **kwargs)
        return backward.run(original, stack, args, kwargs)

    return annotated_backward


def _in_range(text: str, original: Function) -> Function:
    name = ranges.name(text)

    @functools.wraps(original)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or (stack := ranges.stack) is None:
            return original(*args, **kwargs)
        _end_failed_step(stack)
        try:
            stack.push(name)
            return original(*args, **kwargs)
        finally:
            stack.pop()

    return annotated


def _before_step(optimizer: object, args: object, kwargs: object) -> None:
    if not is_dynamo_compiling() and (stack := ranges.stack) is not None:
        _end_failed_step(stack, new_steps=1)
        _steps.code = sys._getframe(1).f_code
        _steps.depth += 1
        # One optimizer may be wrapped in another.
        if _steps.depth == 1:
            stack.push(_OPTIMIZER)


def _after_step(optimizer: object, args: object, kwargs: object) -> None:
    if not is_dynamo_compiling() and (stack := ranges.stack) is not None and _steps.depth:
        _steps.depth -= 1
        if not _steps.depth:
            stack.pop()


def _end_failed_step(stack: ranges.Stack, new_steps: int = 0) -> None:
    """A step that raises never gets to its last hook."""
    if _steps.depth:
        frame: FrameType | None = sys._getframe()
        running = -new_steps
        while frame is not None:
            running += frame.f_code is _steps.code
            frame = frame.f_back
        if running <= 0:
            _steps.depth = 0
            stack.pop()


def _replace(owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
    original = getattr(owner, name)
    ours = wrap(original)
    setattr(owner, name, ours)

    @_undoing.callback
    def restore() -> None:
        # Another library may have wrapped ours since.
        if getattr(owner, name) is ours:
            setattr(owner, name, original)


def _same_as(name: str, original: Function) -> Function:
    """Pickle wants one function under both names."""
    function: Function = getattr(clip_grad, name)
    return function


def apply() -> None:
    try:
        _replace(Module, "__call__", _for_modules)
        _replace(torch.autograd, "_engine_run_backward", _for_backward)
        _replace(_BaseDataLoaderIter, "__next__", functools.partial(_in_range, "data loading"))
        # The halves of `clip_grad_norm_` from PyTorch 2.6 on, whatever name a script has for it.
        for name, (public, text) in _CLIPPING.items():
            if hasattr(clip_grad, name):
                _replace(clip_grad, name, functools.partial(_in_range, text))
                _replace(torch.nn.utils, public, functools.partial(_same_as, name))
        _undoing.enter_context(register_optimizer_step_pre_hook(_before_step))
        _undoing.enter_context(register_optimizer_step_post_hook(_after_step))
    except BaseException:
        undo()
        raise


def undo() -> None:
    _undoing.close()
