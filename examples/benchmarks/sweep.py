"""A sweep over sizes, in TFLOP/s, with as many runs as each size needs."""

import kerntally
import torch


def throughput(time_ns: float, n: int) -> tuple[float, str]:
    return 2 * n**3 / time_ns / 1e3, "TFLOP/s"


@kerntally.analyze.plot(
    "sweep.png", "throughput", title="Square matrix products", annotate_points=True
)
@kerntally.analyze.kernel(
    configs=[512, 1024, 2048, 4096, 8192],
    runs="auto",
    time_limit=1,
    derive_metric=throughput,
    combine_kernel_metrics="sum",
)
def product(n: int) -> None:
    a = torch.randn(n, n, device="cuda", dtype=torch.bfloat16)
    b = a.to(torch.float8_e4m3fn)
    one = torch.ones((), device="cuda")
    with kerntally.annotate("bfloat16"):
        a @ a.T
    # A GPU that has no such type gets NaN.
    with kerntally.annotate("float8", ignore_failures=True):
        torch._scaled_mm(b, b.T, one, one, out_dtype=torch.bfloat16)


print(product().best("throughput")[["Annotation", "n", "AvgValue", "Unit"]])
