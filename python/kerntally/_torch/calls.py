"""What is put in place of `Module.__call__`. No module gets a hook, since some leave their fast
paths if they have one."""

from __future__ import annotations

import ctypes
from types import FunctionType
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .. import _library
from .._stacks.layout import HEADER, WORD, address_of, word_at
from .modules import introduce, stand_in
from .replacing import Function
from .scopes import enter, leave

# PyTorch's own function only chooses between these two.
_CHOICES = ("_compiled_call_impl", "_call_impl")
# A type's `tp_vectorcall_offset`, which says where its objects keep the pointer that calls them.
_VECTORCALL_OFFSET = HEADER + 5 * WORD


def _run_natively(function: Function) -> None:
    """From now on the library does the function's work for most calls, with no frame."""
    api = ctypes.pythonapi
    pointer = ctypes.c_size_t.from_address(
        id(function) + word_at(id(FunctionType) + _VECTORCALL_OFFSET)
    )
    interpreter = {
        "run_bytecode": pointer.value,
        "call_method": address_of(api.PyObject_VectorcallMethod),
        "get_attribute": address_of(api.PyObject_GetAttr),
        "release": address_of(api.Py_DecRef),
        "none": id(None),
        "compiled_call": id(_CHOICES[0]),
        "plain_call": id(_CHOICES[1]),
    }
    native = _library.annotate(module_call=interpreter)
    if hasattr(api, "PyFunction_SetVectorcall"):
        signature = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p)
        signature(("PyFunction_SetVectorcall", api))(function, native)
    else:
        pointer.value = native


def around(original: Function) -> Function:
    only_chooses = getattr(getattr(original, "__code__", None), "co_names", None) == _CHOICES

    def annotated_call(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        entered: Module | type[Module] = self
        try:
            if caller := enter(self):
                entered = stand_in(self, caller - 1)
                if enter(entered):
                    introduce(self, entered, caller - 1)
                    enter(entered)
            if only_chooses and self._compiled_call_impl is None:
                return self._call_impl(*args, **kwargs)
            return original(self, *args, **kwargs)
        finally:
            leave(entered)

    # Pickle finds a method by its name.
    annotated_call.__name__ = "__call__"
    if only_chooses:
        _run_natively(annotated_call)
    return annotated_call
