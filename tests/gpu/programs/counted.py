"""A large copy and a matrix product. It prints a digest of its results, and a benchmark's means.

Usage: counted.py ranges, for plain NVTX ranges, or counted.py TOOL METRIC…
"""

import hashlib
import json
import sys

import torch
from torch.cuda import nvtx

if sys.argv[1] != "ranges":
    import kerntally

    kerntally.activate(kerntally.Tool(sys.argv[1]))

torch.manual_seed(0)
source, target = torch.randn(2, 64 << 20, device="cuda")
left, right, product = torch.randn(3, 2048, 2048, device="cuda")


def work(annotate):
    with annotate("copy"):
        torch.mul(source, 1, out=target)
    with annotate("product"):
        # It adds to what is there, so a replay that was not undone would show.
        product.addmm_(left, right)


means = {}
if sys.argv[1] == "ranges":
    work(nvtx.range)
    for _ in range(4):
        with nvtx.range("step"):
            work(nvtx.range)
else:
    benchmark = kerntally.analyze.kernel(metrics=sys.argv[2:], runs=2, verbosity=0)
    frame = benchmark(lambda: work(kerntally.annotate))().to_dataframe()
    means = {f"{it.Annotation} {it.Metric}": [it.AvgValue, it.Unit] for it in frame.itertuples()}
digest = hashlib.sha256(product.cpu().numpy().tobytes() + target[::999].cpu().numpy().tobytes())
print(json.dumps({"digest": digest.hexdigest(), "means": means}))
