"""Where matrix products stop being bound by memory, from hardware counters."""

import kerntally
import torch


@kerntally.analyze.plot("roofline.png", "operations_per_byte.ratio", annotate_points=True)
@kerntally.analyze.kernel(
    configs=[16, 128, 1024, 8192],
    metrics=["gpu__time_duration.sum", "roofline"],
    combine_kernel_metrics="sum",
)
def product(rows: int) -> None:
    x = torch.randn(rows, 4096, device="cuda", dtype=torch.bfloat16)
    weights = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    with kerntally.annotate("linear"):
        x @ weights


print(product().to_dataframe().pivot(index=["Metric", "Unit"], columns="rows", values="AvgValue"))
