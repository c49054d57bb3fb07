"""The calls of the CUDA driver that a benchmark makes. Only `start` starts CUDA."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p

from ...exceptions import ProfilerException

# Values of `CUdevice_attribute`.
CLOCK_KHZ, MULTIPROCESSORS, MEMORY_CLOCK_KHZ, L2_BYTES = 13, 16, 36, 38
THREADS_IN_SM, REGISTERS_IN_SM, BLOCKS_IN_SM, RESERVED_SHARED_BYTES = 39, 82, 106, 111
MAJOR_VERSION, MINOR_VERSION = 75, 76
_NOT_READY = 600

_library: ctypes.CDLL | None = None


def _loaded() -> ctypes.CDLL | None:
    global _library
    if _library is None:
        with contextlib.suppress(OSError):
            _library = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    return _library


def status(function: str, *arguments: object) -> int:
    library = _loaded()
    return int(getattr(library, function)(*arguments)) if library else -1


def call(function: str, *arguments: object) -> None:
    if code := status(function, *arguments):
        name = c_char_p()
        status("cuGetErrorName", code, byref(name))
        reason = name.value.decode() if name.value else f"error {code}"
        raise ProfilerException(f"CUDA's {function} failed with {reason}")


def start() -> None:
    """It makes no context."""
    global _library
    try:
        _library = _library or ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ProfilerException(f"CUDA's driver cannot be loaded: {error}") from None
    call("cuInit", 0)


def raise_fault() -> None:
    """A kernel that faults spoils its context, and then every call there gives its error."""
    with context() as current:
        if current and status("cuStreamQuery", None) not in (0, _NOT_READY):
            try:
                call("cuStreamQuery", None)
            except ProfilerException as error:
                raise ProfilerException(f"a kernel has faulted: {error}") from None


def device_count() -> int:
    """0 until the program has started CUDA."""
    count = c_int()
    return 0 if status("cuDeviceGetCount", byref(count)) else count.value


def _current() -> int | None:
    handle = c_void_p()
    return None if status("cuCtxGetCurrent", byref(handle)) else handle.value


def _is_in_use(device: int) -> bool:
    flags, is_active = c_uint(), c_int()
    failed = status("cuDevicePrimaryCtxGetState", device, byref(flags), byref(is_active))
    return not failed and bool(is_active)


def current_device() -> int | None:
    """That of this thread's context. JAX keeps none current, so else it is the first in use."""
    device = c_int()
    if _current() and not status("cuCtxGetDevice", byref(device)):
        return device.value
    return next(filter(_is_in_use, range(device_count())), None)


@contextlib.contextmanager
def context(handle: int | None = None) -> Iterator[int | None]:
    """Makes that context current, or else the one of `current_device`, if there is one."""
    before, primary = _current(), c_void_p()
    device = None if handle or before else current_device()
    if device is not None:
        call("cuDevicePrimaryCtxRetain", byref(primary), device)
    chosen = handle or before or primary.value
    try:
        if chosen != before:
            call("cuCtxSetCurrent", c_void_p(chosen))
        yield chosen
    finally:
        if chosen != before:
            status("cuCtxSetCurrent", c_void_p(before))
        if device is not None:
            status("cuDevicePrimaryCtxRelease_v2", device)


def is_capturing() -> bool:
    """A wait would spoil the capture. The driver tells only for a stream, so this asks PyTorch."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


@functools.cache
def attribute(device: int, which: int) -> int:
    value = c_int()
    call("cuDeviceGetAttribute", byref(value), which, device)
    return value.value


@functools.cache
def name(device: int) -> str:
    text = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", text, len(text), device)
    return text.value.decode(errors="replace")


@functools.cache
def uuid(device: int) -> str:
    """Without the `GPU-` or `MIG-` that NVML wants in front."""
    from uuid import UUID

    raw = ctypes.create_string_buffer(16)
    call("cuDeviceGetUuid_v2", raw, device)
    return str(UUID(bytes=raw.raw))
