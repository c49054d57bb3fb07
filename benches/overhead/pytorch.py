"""Serves a PyTorch workload as `loops.cu` serves its own. The profilers that live inside Python get
their own kind of range in place of NVTX. Usage: pytorch.py KIND REQUESTS REPLIES CPU...
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import models
import torch


class NvtxRange:
    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        torch.cuda.nvtx.range_push(self.name)

    def __exit__(self, *_: object) -> None:
        torch.cuda.nvtx.range_pop()


@contextmanager
def outside() -> Iterator[models.Range]:
    yield NvtxRange


@contextmanager
def kerntally() -> Iterator[models.Range]:
    """It also asks for a report before the program ends, as the two below must."""
    yield NvtxRange
    assert ctypes.CDLL(None).kerntally_snapshot(b"snapshot", 0) == 0


@contextmanager
def torch_profiler(with_stack: bool = False) -> Iterator[models.Range]:
    with torch.profiler.profile(with_stack=with_stack) as profile:
        yield torch.profiler.record_function
    Path("table.txt").write_text(profile.key_averages().table(sort_by="device_time_total"))
    profile.export_chrome_trace("trace.json")


@contextmanager
def proton(context: str = "shadow") -> Iterator[models.Range]:
    from triton import profiler

    profiler.start("proton", context=context)
    yield profiler.scope
    profiler.finalize()


def pin(cpu: int | None = None) -> None:
    """The two threads that launch take turns, so they share the processor."""
    cpu = ctypes.CDLL(None).sched_getcpu() if cpu is None else cpu
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) == os.getpid() or (task / "comm").read_text().startswith("pt_autograd"):
            os.sched_setaffinity(int(task.name), {cpu})


def main() -> None:
    kind, requests_path, replies_path, cpu, *_ = sys.argv[1:]
    profilers: dict[str, Callable[[], AbstractContextManager[models.Range]]] = {
        "exact": kerntally,
        "torch": torch_profiler,
        "torch-stacks": lambda: torch_profiler(with_stack=True),
        "proton": proton,
        "proton-python": lambda: proton("python"),
    }
    with open(requests_path) as requests, open(replies_path, "w", buffering=1) as replies:
        flag = torch.zeros(1, device="cuda")
        with profilers.get(os.environ["OVERHEAD_TOOL"], outside)() as in_range:
            burst = models.make(kind, in_range)
            burst(1)
            torch.cuda.synchronize()
            pin(int(cpu))
            print(0, file=replies)
            for request in requests:
                steps = int(request)
                # It takes the GPU over from the last process, outside the timed part.
                flag.zero_()
                torch.cuda.synchronize()
                start = time.perf_counter_ns()
                burst(steps)
                torch.cuda.synchronize()
                print((time.perf_counter_ns() - start) / steps, file=replies)


if __name__ == "__main__":
    main()
