"""Prints the nanoseconds that CUDA events measure around the five kernels."""

import time

import torch
from torch.cuda import nvtx
from turn import share_gpu, wait_for_turn

share_gpu()
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
torch.cuda._sleep(1)
# The first use of an event or a range is slow.
with nvtx.range("warm-up"):
    start.record()
    end.record()
wait_for_turn()
# Keeps the GPU busy while the rest is queued, so that the events measure no gap.
torch.cuda._sleep(200_000_000)
start.record()
with nvtx.range("work"):
    for _ in range(5):
        with nvtx.range("spin"):
            torch.cuda._sleep(4_000_000)
    end.record()
    with nvtx.range("idle"):
        time.sleep(0.02)
end.synchronize()
share_gpu()
print(start.elapsed_time(end) * 1e6)
