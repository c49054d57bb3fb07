"""A fused and autotuned Triton kernel against PyTorch's two, relative to PyTorch."""

import kerntally
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in [256, 1024, 4096]], key=["n"])
@triton.jit
def add_and_relu(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n)
    tl.store(out + at, tl.maximum(total, 0), mask=at < n)


@kerntally.analyze.plot(
    "triton.png",
    title="relu(x + y)",
    plot_type="bar",
    show_aggregate="geomean",
    annotate_points=True,
)
@kerntally.analyze.kernel(
    configs=[2**power for power in range(18, 27, 2)],
    runs=30,
    normalize_against="torch",
    combine_kernel_metrics="sum",
)
def fusion(n: int) -> None:
    x, y, out = (torch.randn(n, device="cuda") for _ in range(3))
    with kerntally.annotate("torch"):
        torch.relu(x + y)
    with kerntally.annotate("triton"):
        add_and_relu[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n)


print(fusion())
