"""What is put in place of PyTorch's own functions."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from _thread import get_ident
from typing import Any

import torch
from torch.autograd.profiler import record_function
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.utils import clip_grad
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .. import _nvtx
from . import backward, calls
from .replacing import Function, replace
from .scopes import Scope, enter, in_scope, leave

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LOADING, _OPTIMIZER = Scope({"range": "data loading"}), Scope({"range": "optimizer"})
_CLIPPING = {
    "_get_total_norm": ("get_total_norm", Scope({"range": "gradient norm"})),
    "_clip_grads_with_norm_": ("clip_grads_with_norm_", Scope({"range": "clip gradients"})),
}
# On a `record_function`: the threads that have pushed a range for it, and what ends a step.
_PUSHED_BY, _STEP = "_kerntally_pushed_by", "_kerntally_step"


def _is_step(record: record_function) -> bool:
    """Each optimizer's `step` runs in one of these, which unlike its hooks also sees it fail."""
    return str(record.name).startswith("Optimizer.step#")


def _begin_step(record: record_function) -> None:
    """Ctrl-C can keep `__exit__` from running, so the record's death ends the step too. No Python
    runs for that, which could be interrupted in turn."""
    ending = map(leave, [_OPTIMIZER])
    vars(record)[_STEP] = ending, weakref.ref(record, functools.partial(next, ending))
    enter(_OPTIMIZER)


def _emits_nvtx() -> bool:
    kind: Any = torch._C._autograd._profiler_type()
    return bool(kind.name == "NVTX")


def _for_record_start(original: Function) -> Function:
    @functools.wraps(original)
    def annotated_enter(self: record_function) -> Any:
        result = original(self)
        if is_dynamo_compiling() or (tool := _nvtx.tool) is None:
            return result
        if _is_step(self):
            _begin_step(self)
        # PyTorch's other uses would lengthen every path.
        elif (
            not sys._getframe(1).f_code.co_filename.startswith(_TORCH_FOLDER) and not _emits_nvtx()
        ):
            vars(self).setdefault(_PUSHED_BY, []).append(get_ident())
            tool.push(_nvtx.encode(self.name))
        return result

    return annotated_enter


def _for_record_end(original: Function) -> Function:
    @functools.wraps(original)
    def annotated_exit(self: record_function, *args: Any) -> Any:
        if not is_dynamo_compiling() and (tool := _nvtx.tool) is not None:
            if _is_step(self):
                next(vars(self).get(_STEP, [iter(())])[0], None)
            elif get_ident() in (threads := vars(self).get(_PUSHED_BY, [])):
                threads.remove(get_ident())
                tool.pop()
        return original(self, *args)

    return annotated_exit


def _same_as(name: str, original: Function) -> Function:
    """Pickle wants one function under both names."""
    function: Function = getattr(clip_grad, name)
    return function


def apply() -> None:
    replace(Module, "__call__", calls.around)
    replace(torch.autograd, "_engine_run_backward", backward.around)
    replace(_BaseDataLoaderIter, "__next__", functools.partial(in_scope, _LOADING))
    replace(record_function, "__enter__", _for_record_start)
    replace(record_function, "__exit__", _for_record_end)
    # The halves of `clip_grad_norm_` from PyTorch 2.6 on, whatever name a script has for it.
    for name, (public, scope) in _CLIPPING.items():
        if hasattr(clip_grad, name):
            replace(clip_grad, name, functools.partial(in_scope, scope))
            replace(torch.nn.utils, public, functools.partial(_same_as, name))
