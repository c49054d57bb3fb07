"""Nsight Compute's `launch__*` metrics, from a kernel's record and its GPU's attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ...exceptions import InvalidArgumentError
from . import driver

PREFIX = "launch__"
# These add up over kernels.
TOTALS = [f"{PREFIX}grid_size", f"{PREFIX}thread_count"]
_THREADS_IN_WARP = 32
# A thread gets its registers in multiples of this.
_REGISTER_GRANULARITY = 8


def _round_up(value: int, granularity: int) -> int:
    return -(-value // granularity) * granularity


class Launch(NamedTuple):
    """How a kernel was launched. An occupancy limit is the most blocks that one SM can hold."""

    device: int
    grid: list[int]
    block: list[int]
    # Zeros without clusters.
    cluster: list[int]
    registers: int
    # Static and dynamic together.
    shared_bytes: int
    dynamic_shared_bytes: int
    configured_shared_bytes: int

    def attribute(self, which: int) -> int:
        return driver.attribute(self.device, which)

    def warps(self) -> int:
        return math.ceil(math.prod(self.block) / _THREADS_IN_WARP)

    def allocated_registers(self) -> int:
        return _round_up(self.registers, _REGISTER_GRANULARITY)

    def allocated_registers_per_thread(self) -> float:
        """A last warp that is not full gets as many as the others."""
        return self.allocated_registers() * self.warps() * _THREADS_IN_WARP / math.prod(self.block)

    def needed_shared_bytes(self) -> int:
        return self.shared_bytes + self.attribute(driver.RESERVED_SHARED_BYTES)

    def allocated_shared_bytes(self) -> int:
        granularity = 128 if self.attribute(driver.MAJOR_VERSION) >= 8 else 256
        return _round_up(self.needed_shared_bytes(), granularity)

    def limit_by_blocks(self) -> int:
        return self.attribute(driver.BLOCKS_IN_SM)

    def limit_by_warps(self) -> int:
        return self.attribute(driver.THREADS_IN_SM) // _THREADS_IN_WARP // self.warps()

    def limit_by_registers(self) -> int:
        """An SM's registers are divided among its partitions, and a warp runs in one of those."""
        if not self.registers:
            return self.limit_by_blocks()
        version = self.attribute(driver.MAJOR_VERSION), self.attribute(driver.MINOR_VERSION)
        partitions = 2 if version == (6, 0) else 4
        available = self.attribute(driver.REGISTERS_IN_SM) // partitions
        warps_in_partition = available // (self.allocated_registers() * _THREADS_IN_WARP)
        return warps_in_partition * partitions // self.warps()

    def limit_by_shared_memory(self) -> int:
        allocated = self.allocated_shared_bytes()
        return self.configured_shared_bytes // allocated if allocated else self.limit_by_blocks()


# By the name after the prefix: the unit as Nsight Compute spells it, and what gives the value.
_METRICS: dict[str, tuple[str, Callable[[Launch], float]]] = {
    "grid_size": ("", lambda it: math.prod(it.grid)),
    "grid_dim_x": ("", lambda it: it.grid[0]),
    "grid_dim_y": ("", lambda it: it.grid[1]),
    "grid_dim_z": ("", lambda it: it.grid[2]),
    "block_size": ("", lambda it: math.prod(it.block)),
    "block_dim_x": ("block", lambda it: it.block[0]),
    "block_dim_y": ("block", lambda it: it.block[1]),
    "block_dim_z": ("block", lambda it: it.block[2]),
    "cluster_size": ("", lambda it: math.prod(it.cluster)),
    "cluster_dim_x": ("", lambda it: it.cluster[0]),
    "cluster_dim_y": ("", lambda it: it.cluster[1]),
    "cluster_dim_z": ("", lambda it: it.cluster[2]),
    "thread_count": ("thread", lambda it: math.prod(it.grid) * math.prod(it.block)),
    "device_id": ("", lambda it: it.device),
    "sm_count": ("SM", lambda it: it.attribute(driver.MULTIPROCESSORS)),
    "registers_per_thread": ("register/thread", lambda it: it.registers),
    "registers_per_thread_allocated": ("register/thread", Launch.allocated_registers_per_thread),
    "shared_mem_per_block": ("byte/block", Launch.needed_shared_bytes),
    "shared_mem_per_block_allocated": ("byte/block", Launch.allocated_shared_bytes),
    "shared_mem_per_block_static": (
        "byte/block",
        lambda it: it.shared_bytes - it.dynamic_shared_bytes,
    ),
    "shared_mem_per_block_dynamic": ("byte/block", lambda it: it.dynamic_shared_bytes),
    "shared_mem_per_block_driver": (
        "byte/block",
        lambda it: it.attribute(driver.RESERVED_SHARED_BYTES),
    ),
    "shared_mem_config_size": ("byte", lambda it: it.configured_shared_bytes),
    "occupancy_limit_blocks": ("block", Launch.limit_by_blocks),
    "occupancy_limit_warps": ("block", Launch.limit_by_warps),
    "occupancy_limit_registers": ("block", Launch.limit_by_registers),
    "occupancy_limit_shared_mem": ("block", Launch.limit_by_shared_memory),
}
NAMES = [PREFIX + name for name in _METRICS]


def unit(metric: str) -> str:
    """It refuses a metric that is not among ours."""
    if metric not in NAMES:
        import difflib

        near = difflib.get_close_matches(metric.removeprefix(PREFIX), _METRICS)
        raise InvalidArgumentError(
            f"metrics: {metric!r} is not among the launch metrics that a kernel's record gives"
            + f" (nearest: {', '.join(PREFIX + name for name in near)})" * bool(near)
            + ". Tool.NCU has all of Nsight Compute's"
        )
    return _METRICS[metric.removeprefix(PREFIX)][0]


def value(metric: str, launch: Launch) -> float:
    return float(_METRICS[metric.removeprefix(PREFIX)][1](launch))
