"""Tells the library what a thread enters and leaves. It makes the ranges.

They have an NVTX domain of their own, which kerntally shows them without.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling

from .. import _library, _nvtx
from .._stacks.layout import address_of
from .replacing import Function

DOMAIN = "kerntally.torch"

library = _library.load_holding_gil()
library.kerntally_python_forget.argtypes = [ctypes.c_size_t]
library.kerntally_python_name_module.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_char_p]


def _built_in(definition: int) -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return signature(address_of(ctypes.pythonapi.PyCFunction_NewEx))(definition, None, None)


# It gives 0, unless the library must first be told what the object is. Then it enters nothing, and
# gives 1 more than the id of the module that is running, which is 0 if there is none.
enter: Callable[[object], int]
# It does nothing for an object that has not been entered.
leave: Callable[[object], int]
_methods = _library.annotate(methods=address_of(ctypes.pythonapi.PyLong_FromSize_t))
enter, leave = map(_built_in, _methods)


class Scope:
    """Something to enter that is not a module. It must last for good."""

    def __init__(self, role: object) -> None:
        _library.annotate(add=[id(self), role])


def in_scope(scope: Scope, original: Function) -> Function:
    @functools.wraps(original)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        try:
            enter(scope)
            return original(*args, **kwargs)
        finally:
            leave(scope)

    return annotated


def _forget(
    table: dict[int, Any],
    address: int,
    _: object,
    forget: Callable[[int], None] = library.kerntally_python_forget,
) -> None:
    forget(address)
    table.pop(address, None)


class Watch(weakref.ref[Any]):
    """Has the library forget an object before its id can be another's."""

    __slots__ = ()

    def __new__(cls, target: object, table: dict[int, Any]) -> Any:
        return super().__new__(cls, target, functools.partial(_forget, table, id(target)))

    def __init__(self, target: object, table: dict[int, Any]) -> None:
        """It is in `table` by that id until then. Call this last, or Ctrl-C could leave a half-made
        one there."""
        table[id(target)] = self


@_nvtx.once_connected
def _connect() -> None:
    if tool := _nvtx.tool:
        push, pop = map(address_of, [tool.domain_push, tool.domain_pop])
        addresses = {"push": push, "pop": pop, "domain": tool.domain(DOMAIN) or 0}
        _library.annotate(connect=[addresses, tool.is_ours])
