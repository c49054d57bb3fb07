"""Empties the L2 cache by reading a buffer that is several times its size.

Writing one would leave the cache full of changed lines, and the next kernel would pay for writing
those back.
"""

from __future__ import annotations

import contextlib
from ctypes import addressof, byref, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from ..exceptions import ProfilerException
from . import driver

_TIMES_THE_CACHE = 4
_THREADS, _BLOCKS_IN_MULTIPROCESSOR, _BYTES_IN_LOAD = 256, 8, 16

# The store never happens, since the buffer holds zeros. It keeps the loads from being left out.
_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry kerntally_empty_cache(.param .u64 loads, .param .u64 buffer) {
  .reg .u32 %block, %width, %thread, %blocks, %a, %b, %c, %d, %seen;
  .reg .u64 %index, %step, %count, %base, %at;
  .reg .pred %is_over, %is_set;
  ld.param.u64 %count, [loads];
  ld.param.u64 %base, [buffer];
  mov.u32 %block, %ctaid.x; mov.u32 %width, %ntid.x; mov.u32 %thread, %tid.x;
  mov.u32 %blocks, %nctaid.x;
  mad.lo.u32 %thread, %block, %width, %thread;
  cvt.u64.u32 %index, %thread;
  mul.wide.u32 %step, %blocks, %width;
  mov.u32 %seen, 0;
NEXT:
  setp.ge.u64 %is_over, %index, %count;
  @%is_over bra DONE;
  mad.lo.u64 %at, %index, 16, %base;
  ld.global.cg.v4.u32 {%a, %b, %c, %d}, [%at];
  or.b32 %a, %a, %b; or.b32 %c, %c, %d; or.b32 %a, %a, %c; or.b32 %seen, %seen, %a;
  add.u64 %index, %index, %step;
  bra NEXT;
DONE:
  setp.ne.u32 %is_set, %seen, 0;
  @%is_set st.global.u32 [%base], %seen;
  ret;
}
"""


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
        driver.call("cuModuleLoadData", byref(module), _PTX)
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
