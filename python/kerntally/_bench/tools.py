"""Which tool measures benchmarks."""

from __future__ import annotations

import enum

from .. import _library, _nvtx, _session
from ..exceptions import NCUNotAvailableError, ProfilerException


class Tool(str, enum.Enum):
    CUPTI = "cupti"
    NCU = "ncu"


_active: Tool | None = None


def get_active_tool() -> Tool | None:
    return _active


def activate(tool: Tool) -> None:
    """The first benchmark activates `Tool.CUPTI` by itself. This only does so sooner."""
    global _active
    if not isinstance(tool, Tool):
        raise ValueError(f"tool must be a kerntally.Tool, such as Tool.CUPTI, not {tool!r}")
    if _active is tool:
        return
    if _active is not None:
        raise RuntimeError(f"Tool.{_active.name} is active; call deactivate() before another")
    if tool is Tool.NCU:
        raise NCUNotAvailableError("kerntally cannot measure with Nsight Compute; use Tool.CUPTI")
    try:
        status = _session.start()
    except _library.KerntallyError as error:
        raise ProfilerException(str(error)) from None
    if status == _library.OFF:
        raise ProfilerException("kerntally is turned off, by KERNTALLY=0 or an internal error")
    if status == _library.FAILED:
        raise ProfilerException(
            "CUPTI cannot be used; standard error and `kerntally doctor` say why"
        )
    if _nvtx.tool is None:
        raise ProfilerException("benchmarks need annotations, which KERNTALLY_NVTX=0 silences")
    _active = tool


def deactivate() -> None:
    """Kernel timing is off between benchmarks already. CUPTI stays attached, so `torch.profiler`
    still gets no CUDA data."""
    global _active
    _active = None
