"""One rank of DDP with NCCL, and as many process groups as its argument says.

Each of three steps spins once in its forward pass and ten times in its backward pass. One more spin
comes after the last range.
"""

import sys

import torch
import torch.distributed as dist


class Spin(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        torch.cuda._sleep(1000)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        for _ in range(10):
            torch.cuda._sleep(1000)
        return gradient * 2


class Model(torch.nn.Linear):
    def forward(self, x):
        return Spin.apply(super().forward(x))


dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
groups = [dist.group.WORLD, *(dist.new_group([0]) for _ in range(int(sys.argv[1]) - 1))]
model = torch.nn.parallel.DistributedDataParallel(Model(16, 16).cuda(), process_group=groups[-1])
x = torch.ones(4, 16, device="cuda")
with torch.cuda.nvtx.range("collectives"):
    for group in groups:
        dist.all_reduce(x, group=group)
for _ in range(3):
    model(x).sum().backward()
torch.cuda._sleep(1000)
torch.cuda.synchronize()
dist.destroy_process_group()
