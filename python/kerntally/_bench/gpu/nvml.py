"""NVML's readings of a CUDA device, which it finds by UUID. Each is `None` if unknown."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

from . import driver

# A power cap, a slowdown of any kind, and sync boost. The others are not throttling.
_THROTTLING = 0x04 | 0x08 | 0x10 | 0x20 | 0x40 | 0x80


class State(NamedTuple):
    clock_khz: int | None = None
    is_throttled: bool | None = None


@functools.cache
def library() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return None
    return pynvml


@functools.cache
def board(device: int) -> Any:
    if nvml := library():
        with contextlib.suppress(nvml.NVMLError):
            return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{driver.uuid(device)}")
        with contextlib.suppress(nvml.NVMLError):
            instance = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{driver.uuid(device)}")
            return nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
    return None


def _read(device: int | None, function: str, *arguments: int) -> Any:
    handle = None if device is None else board(device)
    try:
        return None if handle is None else getattr(library(), function)(handle, *arguments)
    except (AttributeError, library().NVMLError):
        return None


def state(device: int | None) -> State:
    sm_clock = 1
    megahertz = _read(device, "nvmlDeviceGetClockInfo", sm_clock)
    reasons = _read(device, "nvmlDeviceGetCurrentClocksThrottleReasons")
    return State(
        megahertz and 1000 * megahertz, None if reasons is None else bool(reasons & _THROTTLING)
    )


def thermal_margin(device: int) -> int | None:
    """Degrees Celsius below the temperature at which it throttles."""
    margin: int | None = _read(device, "nvmlDeviceGetMarginTemperature")
    return margin
