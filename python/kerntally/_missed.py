"""Finds libraries whose NVTX looked for a tool before kerntally was there. It never looks again."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

from . import _nvtx
from ._library import KerntallyWarning

# Each module, with its push and its pop.
_KNOWN = [
    ("torch.cuda.nvtx", "range_push", "range_pop"),
    ("cupy.cuda.nvtx", "RangePush", "RangePop"),
    ("nvtx", "push_range", "pop_range"),
]


def _depth(tool: _nvtx.Tool) -> int:
    depth: int = tool.push(b"")
    tool.pop()
    return depth


def _is_missed(tool: _nvtx.Tool, push: Callable[[str], object], pop: Callable[[], object]) -> bool:
    before = _depth(tool)
    push("kerntally")
    is_missed = _depth(tool) == before
    pop()
    return is_missed


def warn() -> None:
    """Call it while paused, so that its own ranges are not recorded."""
    missed = []
    for name, *functions in _KNOWN:
        try:
            push, pop = (getattr(sys.modules[name], function) for function in functions)
            if _nvtx.tool is not None and _is_missed(_nvtx.tool, push, pop):
                missed.append(name)
        except (KeyError, AttributeError, RuntimeError):
            # It is not loaded, or was built without NVTX.
            continue
    if missed:
        warnings.warn(
            f"the ranges of {' and '.join(missed)} will be missed, since NVTX was used before "
            "profiling began; kerntally's own annotations still work. To have them, put "
            "`with kerntally.profile(): pass` before their first use, or start Python with "
            "`kerntally run --start-paused`",
            KerntallyWarning,
            stacklevel=4,
        )
