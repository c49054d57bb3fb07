"""A panel for each type and each axis of a reduction."""

import itertools

import kerntally
import torch

configs = itertools.product([1024, 2048, 4096, 8192], [torch.float16, torch.float32], [0, 1])


@kerntally.analyze.plot(
    "panels.png", row_panels=["dtype"], col_panels=["dim"], plot_width=4.5, plot_height=3.2
)
@kerntally.analyze.kernel(configs=configs, runs=10, combine_kernel_metrics="sum")
def reductions(n: int, dtype: torch.dtype, dim: int) -> None:
    x = torch.randn(n, n, device="cuda", dtype=dtype)
    with kerntally.annotate("sum"):
        x.sum(dim)
    with kerntally.annotate("softmax"):
        x.softmax(dim)


reductions()
