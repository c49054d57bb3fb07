"""Times kerntally's own part of each of a step's calls to CUDA and NVTX.

A busy host hardly disturbs this, since it compares no steps. But it misses what kerntally's code
does to the caches of the program's.
"""

import ctypes
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import models
import torch
from bypass import Bypass

ROUTES = 500
STEPS_IN_TURN = 3


def build() -> ctypes.CDLL:
    source, target = Path(__file__).with_suffix(".c"), Path("stopwatch.so").resolve()
    flags = ["-O2", "-shared", "-fPIC", "-fno-semantic-interposition", "-fno-toplevel-reorder"]
    subprocess.run(["cc", *flags, source, "-o", target], check=True)
    return ctypes.CDLL(str(target))


class Stopwatch:
    """Make it while kerntally is not bypassed."""

    def __init__(self, bypass: Bypass) -> None:
        self.bypass, self.library = bypass, build()
        self.library.now.restype = ctypes.c_uint64
        self.functions = sorted({(ours, theirs) for _, ours, theirs in bypass.places})
        self.routes = (ctypes.c_size_t * 2 * ROUTES).in_dll(self.library, "routes")
        self.ticks = (ctypes.c_uint64 * 2).in_dll(self.library, "ticks")

    def address(self, name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, name))

    def choose(self, state: str) -> None:
        inner, gate, hook = map(self.address, ["inner", "bare_gate", "empty_hook"])
        for index, (ours, theirs) in enumerate(self.functions):
            others = {"none": inner, "floor": gate} if theirs else {"none": 0, "floor": hook}
            self.routes[index][:] = [others.get(state, ours), theirs]

    @contextmanager
    def installed(self) -> Iterator[None]:
        """The program then calls the stopwatch, and kerntally calls it in place of the driver."""
        entries = (ctypes.c_size_t * ROUTES).in_dll(self.library, "entries")
        changes = [(it, self.address("inner")) for it in self.bypass.ways_to_driver]
        for place, ours, theirs in self.bypass.places:
            changes.append((place, entries[self.functions.index((ours, theirs))]))
        before = [(place, place.value) for place, _ in changes]
        self.choose("kerntally")
        for place, value in changes:
            place.value = value
        yield
        for place, value in before:
            place.value = value

    def shares(self, burst: models.Burst, count: int, seconds: float) -> dict[str, list[float]]:
        """The shares of a step that CUDA's calls and NVTX's take beyond those with no tool, for
        `kerntally` and for the `floor`."""
        totals = {state: [0, 0, 0] for state in ["none", "kerntally", "floor"]}
        end = time.monotonic() + seconds
        with self.installed():
            while time.monotonic() < end:
                for state, total in totals.items():
                    self.choose(state)
                    burst(count)
                    torch.cuda.synchronize()
                    self.ticks[:], began = [0, 0], self.library.now()
                    burst(count * STEPS_IN_TURN)
                    torch.cuda.synchronize()
                    for index, ticks in enumerate([*self.ticks, self.library.now() - began]):
                        total[index] += ticks
        *own, whole = totals.pop("none")
        return {
            state: [part / total - base / whole for part, base in zip(parts, own, strict=True)]
            for state, (*parts, total) in totals.items()
        }
