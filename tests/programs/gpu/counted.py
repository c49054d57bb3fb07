"""A large copy and a matrix product. It prints a digest of five calls' results, and a
benchmark's means.

Usage: counted.py ranges, for plain NVTX ranges, or counted.py TOOL METRIC…
"""

import hashlib
import itertools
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
calls = itertools.count(1)


def work(annotate):
    with annotate("copy"):
        torch.mul(source, 1, out=target)
    with annotate("product"):
        # It adds to what is there, so a replay that was not undone would show.
        product.addmm_(left, right)
    if next(calls) == 5:
        results = product.cpu().numpy().tobytes() + target.cpu().numpy().tobytes()
        print(hashlib.sha256(results).hexdigest())


if sys.argv[1] == "ranges":
    work(nvtx.range)
    for _ in range(4):
        with nvtx.range("step"):
            work(nvtx.range)
else:
    # After the warm-up, a run is two calls with CUPTI and one with ncu.
    runs = 2 if sys.argv[1] == "cupti" else 4
    benchmark = kerntally.analyze.kernel(metrics=sys.argv[2:], runs=runs, verbosity=0)
    rows = benchmark(lambda: work(kerntally.annotate))().to_dataframe().itertuples()
    print(json.dumps({f"{it.Annotation} {it.Metric}": [it.AvgValue, it.Unit] for it in rows}))
