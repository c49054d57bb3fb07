"""Has the library empty the L2 cache."""

from __future__ import annotations

from ... import _library
from ...exceptions import ProfilerException
from . import driver


class Flusher:
    """The library has a buffer in each context that this has met, until it is closed."""

    def __init__(self) -> None:
        self._contexts: set[int] = set()

    def flush(self, context: int) -> None:
        """`context` must be current and idle. It is idle again afterwards."""
        self._contexts.add(context)
        if error := _library.helper(empty_cache=context):
            remedy = 'cache_control="none" does without'
            raise ProfilerException(f"cannot empty the L2 cache: {error}; {remedy}")

    def close(self) -> None:
        while self._contexts:
            context = self._contexts.pop()
            try:
                with driver.context(context):
                    _library.helper(free_cache_buffer=context)
            except ProfilerException:
                # The buffer's address may be the program's by now.
                _library.helper(forget_cache_buffer=context)
