"""Queues seconds of large matrix products in a range that closes at once, then idles in another.
Writes what NVML's energy counter says of both to `counter.json`.
"""

import json
import time

import pynvml
import torch
from torch.cuda import nvtx
from turn import share_gpu, wait_for_turn


def next_count():
    """The counter moves every 100 ms, so only a moment at which it does is exact."""
    old = pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)
    while (new := pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu)) == old:
        pass
    return new / 1000, time.time()


share_gpu()
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
with nvtx.range("warm-up"):
    matrix = torch.randn(16384, 16384, device="cuda", dtype=torch.bfloat16)
    matrix @ matrix
    torch.cuda.synchronize()
wait_for_turn()
time.sleep(0.5)

before = next_count()
with nvtx.range("products"):
    for _ in range(160):
        matrix @ matrix
queued_s = time.time() - before[1]
torch.cuda.synchronize()
worked_s = time.time() - before[1]
with nvtx.range("idle"):
    after = next_count()
    time.sleep(1.3)
    idle = next_count()
share_gpu()

idle_w = (idle[0] - after[0]) / (idle[1] - after[1])
joules = after[0] - before[0] - idle_w * (after[1] - before[1] - worked_s)
found = {"queued_s": queued_s, "worked_s": worked_s, "joules": joules, "idle_w": idle_w}
with open("counter.json", "w") as file:
    json.dump(found, file)
