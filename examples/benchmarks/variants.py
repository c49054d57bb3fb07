"""A line for each block size of a Triton kernel, beside one for PyTorch."""

import itertools

import kerntally
import torch
import triton
import triton.language as tl


@triton.jit
def double(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))


def bandwidth(time_ns: float, megabytes: int, block: int) -> tuple[float, str]:
    return 2 * (megabytes << 20) / time_ns, "GB/s"


@kerntally.analyze.plot(
    "variants.png",
    "bandwidth",
    title="2 * x",
    variant_fields=["block"],
    variant_annotations=["triton"],
)
@kerntally.analyze.kernel(
    configs=itertools.product([1, 4, 16, 64, 256], [128, 512, 4096]),
    runs=20,
    derive_metric=bandwidth,
)
def doubling(megabytes: int, block: int) -> None:
    x, out = (torch.ones(megabytes << 18, device="cuda") for _ in range(2))
    with kerntally.annotate("torch"):
        torch.mul(x, 2, out=out)
    with kerntally.annotate("triton"):
        double[(len(x) // block,)](x, out, block)


print(doubling().best(per=["megabytes"])[["megabytes", "Annotation", "block", "AvgValue"]])
