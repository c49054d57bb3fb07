"""Pauses a benchmark while the GPU is close to throttling."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable

from ..._library import KerntallyWarning
from ...exceptions import CoolingTimeoutError, InvalidArgumentError
from ..gpu import driver, nvml
from ..options.kernel import Options

_POLL_S = 0.5
# A reading takes a millisecond, longer than most runs. So one that is this far from a pause
# stands for this long.
_COMFORTABLE_C, _STANDS_FOR_S = 5, 0.1
# Under "auto", a longer cooling follows too few runs between pauses, and a shorter one too many.
_LOWEST_C, _HIGHEST_C, _STEP_C = 12, 50, 4
_FEW_RUNS, _MANY_RUNS = 10, 100

_has_warned = False


class ThermalGuard:
    def __init__(self, options: Options, say: Callable[[str], None]) -> None:
        self._options, self._say = options, say
        self._resume_at = options.thermal_cont
        # Since the last pause, if there was one.
        self._runs: int | None = None
        self._next_reading: dict[int, float] = {}
        self.paused_s = 0.0

    def before_run(self) -> None:
        if self._options.thermal_mode == "off" or (device := self._device()) is None:
            return
        if time.monotonic() >= self._next_reading.get(device, 0):
            margin = nvml.thermal_margin(device)
            if margin is None:
                self._next_reading[device] = float("inf")
                _warn_unsupported()
            elif margin <= self._options.thermal_wait:
                self._adapt()
                self._cool(device, margin)
                self._runs = 0
            elif margin > self._options.thermal_wait + _COMFORTABLE_C:
                self._next_reading[device] = time.monotonic() + _STANDS_FOR_S
        if self._runs is not None:
            self._runs += 1

    def _device(self) -> int | None:
        pinned, count = self._options.thermal_device, driver.device_count()
        if pinned is not None and 0 < count <= pinned:
            raise InvalidArgumentError(f"thermal_device is {pinned}, but must be below {count}")
        return driver.current_device() if pinned is None else pinned if count else None

    def _adapt(self) -> None:
        if self._options.thermal_mode == "auto" and self._runs is not None:
            # A threshold that was given outside the bounds only moves towards them.
            lowest = min(self._resume_at, max(_LOWEST_C, self._options.thermal_wait + 1))
            highest = max(self._resume_at, _HIGHEST_C)
            step = _STEP_C * ((self._runs < _FEW_RUNS) - (self._runs > _MANY_RUNS))
            self._resume_at = min(highest, max(lowest, self._resume_at + step))

    def _cool(self, device: int, margin: float) -> None:
        self._say(f"GPU {device} is {margin} °C from throttling; waiting for {self._resume_at} °C")
        began, timeout = time.monotonic(), self._options.thermal_timeout
        while margin < self._resume_at:
            left = began + timeout - time.monotonic()
            # A threshold that the guard raised itself may be more than this GPU can reach.
            if left <= 0 and margin >= self._options.thermal_cont:
                self._resume_at = margin
            elif left <= 0:
                raise CoolingTimeoutError(
                    f"GPU {device} is still {margin} °C from throttling after {timeout} s, and "
                    f"needs {self._resume_at} °C; lower thermal_cont, or raise thermal_timeout"
                )
            else:
                time.sleep(min(_POLL_S, left))
                reading = nvml.thermal_margin(device)
                margin = margin if reading is None else reading
        self.paused_s += time.monotonic() - began


def _warn_unsupported() -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        message = "NVML gives no thermal margin for this GPU, so benchmarks do not pause for heat"
        warnings.warn(message, KerntallyWarning, stacklevel=2)
