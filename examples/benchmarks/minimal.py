"""The time of one kernel."""

import kerntally
import torch


@kerntally.analyze.kernel(runs=20)
def product(n: int) -> None:
    a = torch.randn(n, n, device="cuda")
    with kerntally.annotate("matmul"):
        a @ a


print(product(1024))
