"""The NVTX ranges themselves.

They have a domain of their own, and so a stack that the program's pushes and pops cannot upset.
kerntally shows them without its name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_int, c_void_p, cast

from .. import _nvtx

DOMAIN = "kerntally.torch"

# What `push` takes.
Name = object


def name(text: str) -> Name:
    return _nvtx.attributes(text, None)


class Stack:
    """Both functions return the depth of the range, if the tool keeps track of that."""

    def __init__(self, tool: _nvtx.Tool) -> None:
        domain = c_void_p(tool.domain(DOMAIN))
        # Arguments that are C values already need no checks, which take as long as the call.
        push, pop = (cast(it, PYFUNCTYPE(c_int)) for it in (tool.domain_push, tool.domain_pop))
        self.push: Callable[[Name], int] = functools.partial(push, domain)
        self.pop: Callable[[], int] = functools.partial(pop, domain)


stack: Stack | None = None


@_nvtx.once_connected
def _connect() -> None:
    global stack
    stack = Stack(_nvtx.tool) if _nvtx.tool else None
