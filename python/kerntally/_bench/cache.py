"""Empties the L2 cache by reading a buffer that is several times its size.

Writing one would leave the cache full of changed lines, and the next kernel would pay for writing
those back.
"""

from __future__ import annotations

import contextlib
from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

from ..exceptions import ProfilerException
from . import driver

_TIMES_THE_CACHE = 4
_THREADS, _BLOCKS_IN_MULTIPROCESSOR, _BYTES_IN_LOAD = 256, 8, 16

_PTX = Path(__file__).with_name("empty_cache.ptx")


class _Reader(NamedTuple):
    function: c_void_p
    blocks: int
    loads: c_uint64
    buffer: c_uint64


class Flusher:
    """It has a buffer in each context that it has met, until it is closed."""

    def __init__(self) -> None:
        self._readers: dict[int, _Reader] = {}
        self._cleanup = contextlib.ExitStack()

    def flush(self, context: int) -> None:
        """`context` must be current. The caller waits for it before and after."""
        try:
            reader = self._readers.get(context) or self._prepare(context)
            # Older GPUs have no such lines.
            driver.status("cuCtxResetPersistingL2Cache")
            arguments = (c_void_p * 2)(addressof(reader.loads), addressof(reader.buffer))
            shape = reader.blocks, 1, 1, _THREADS, 1, 1
            driver.call("cuLaunchKernel", reader.function, *shape, 0, None, arguments, None)
        except ProfilerException as error:
            remedy = 'cache_control="none" does without'
            raise ProfilerException(f"cannot empty the L2 cache: {error}; {remedy}") from None

    def _prepare(self, context: int) -> _Reader:
        device = driver.current_device() or 0
        size = _TIMES_THE_CACHE * driver.attribute(device, driver.L2_BYTES)
        blocks = _BLOCKS_IN_MULTIPROCESSOR * driver.attribute(device, driver.MULTIPROCESSORS)
        module, reader = (
            c_void_p(),
            _Reader(c_void_p(), blocks, c_uint64(size // _BYTES_IN_LOAD), c_uint64()),
        )
        driver.call("cuModuleLoadData", byref(module), _PTX.read_bytes())
        self._cleanup.callback(_release, context, "cuModuleUnload", module)
        driver.call("cuModuleGetFunction", byref(reader.function), module, b"kerntally_empty_cache")
        driver.call("cuMemAlloc_v2", byref(reader.buffer), c_size_t(size))
        self._cleanup.callback(_release, context, "cuMemFree_v2", reader.buffer)
        driver.call("cuMemsetD8Async", reader.buffer, 0, c_size_t(size), None)
        self._readers[context] = reader
        return reader

    def close(self) -> None:
        self._readers.clear()
        self._cleanup.close()


def _release(context: int, function: str, handle: object) -> None:
    """It fails only if the context has."""
    with contextlib.suppress(ProfilerException), driver.context(context):
        driver.call(function, handle)
