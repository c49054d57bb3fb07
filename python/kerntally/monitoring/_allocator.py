"""Reports what PyTorch's allocator holds as gauges, which the library puts in each sample."""

from __future__ import annotations

import json
import sys
import threading

from .. import _library

COLUMNS = {"torch_allocated_bytes": "allocated_bytes", "torch_reserved_bytes": "reserved_bytes"}
_INTERVAL_S = 0.05


def report() -> None:
    """It neither imports torch nor starts CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None:
        return
    gauge, devices = _library.load().kerntally_gauge, []
    try:
        if cuda.is_initialized():
            devices = [cuda.memory_stats_as_nested_dict(it) for it in range(cuda.device_count())]
        for column, key in COLUMNS.items():
            values = [stats[key]["all"]["current"] if stats else 0 for stats in devices]
            gauge(column.encode(), sum(values))
            for device, value in enumerate(values if len(values) > 1 else []):
                gauge(f"{column} cuda:{device}".encode(), value)
    except (AttributeError, KeyError, RuntimeError):
        # It is half imported, or another allocator is plugged in.
        return


def cells(gauges: str, device: str) -> dict[str, str]:
    """For one row of a sample."""
    values = json.loads(gauges or "{}")
    found = {it: values.get(f"{it} cuda:{device}", values.get(it)) for it in COLUMNS}
    return {column: "" if value is None else str(int(value)) for column, value in found.items()}


class Reporter(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="kerntally-torch", daemon=True)
        self.is_over = threading.Event()

    def run(self) -> None:
        while not self.is_over.wait(_INTERVAL_S):
            report()
