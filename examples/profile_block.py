"""Profiles a block of a script or a notebook, with no launcher: python examples/profile_block.py"""

import kerntally
import torch

x = torch.randn(4096, 4096, device="cuda")


@kerntally.annotate("attention", color="green")
def attention() -> torch.Tensor:
    with kerntally.annotate("scores"):
        scores = x @ x.T
    return scores.softmax(dim=-1) @ x


with kerntally.profile() as p:
    for _ in range(10):
        attention()

print(p)
print(p.kernels()[["path", "kernel", "count", "mean_ns"]])
