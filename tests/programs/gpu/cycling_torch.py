"""Trains with DDP and NCCL and replays a graph, while a thread has timing switched off and on.
Every step must give the first one's results. Usage: cycling_torch.py CYCLES
"""

import ctypes
import random
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch import nn
from turn import share_gpu

IS_TIMING = 8
kerntally = ctypes.CDLL(None)


def cycle(count):
    while count:
        time.sleep(0.005 * random.random())
        assert kerntally.kerntally_pause() == 0
        count -= not kerntally.kerntally_python_state() & IS_TIMING
        time.sleep(0.005 * random.random())
        while kerntally.kerntally_resume():
            pass


def step():
    with torch.cuda.nvtx.range("step"):
        model.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        dist.all_reduce(loss.detach(), dist.ReduceOp.AVG)
    with torch.cuda.nvtx.range("replay"):
        graph.replay()
    return loss.item(), layers[0].weight.grad.sum().item(), replayed.sum().item()


share_gpu()
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
layers = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256)).cuda()
batch, graph = torch.randn(64, 256, device="cuda"), torch.cuda.CUDAGraph()
with torch.no_grad():
    layers(batch)
    with torch.cuda.graph(graph), torch.cuda.nvtx.range("layers"):
        replayed = layers(batch)
model = nn.parallel.DistributedDataParallel(layers)

first = step()
cycling = threading.Thread(target=cycle, args=[int(sys.argv[1])], daemon=True)
cycling.start()
while cycling.is_alive():
    assert step() == first
dist.destroy_process_group()
