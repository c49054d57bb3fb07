"""Kernels of many shapes, one in each annotation. It prints a benchmark's value of each metric.

Usage: launch_shapes.py ranges, for plain NVTX ranges, or launch_shapes.py METRIC…
"""

import ctypes
import json
import sys

import kerntally
import torch

PTX = """
.version 7.8
.target sm_{version}
.address_size 64
.visible .entry shaped() {cluster} {{
  .shared .align 4 .b8 fixed[1000];
  .reg .u32 %value;
  ld.volatile.shared.u32 %value, [fixed];
  st.volatile.shared.u32 [fixed + 996], %value;
  ret;
}}
"""

single = torch.randn(2048, 2048, device="cuda")
half, result = single.half(), torch.empty_like(single)
cuda = ctypes.CDLL("libcuda.so.1")


def shaped(grid, block, shared_bytes, cluster=""):
    text = PTX.format(version=90 if cluster else 60, cluster=cluster).encode()
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    assert not cuda.cuModuleLoadData(ctypes.byref(module), text)
    assert not cuda.cuModuleGetFunction(ctypes.byref(function), module, b"shaped")

    def launch():
        assert not cuda.cuLaunchKernel(function, *grid, *block, shared_bytes, None, None, None)

    return launch


KERNELS = {
    "elementwise": lambda: torch.mul(single, 2, out=result),
    "softmax": lambda: single.softmax(1),
    "sum": lambda: single.sum(1),
    "product": lambda: single @ single,
    "tensor cores": lambda: half @ half,
    "three dimensions": shaped((2, 3, 5), (7, 11, 13), 0),
    "both shared memories": shaped((300, 1, 1), (33, 1, 1), 20_004),
}
if torch.cuda.get_device_capability()[0] >= 9:
    KERNELS["clusters"] = shaped(
        (4, 6, 1), (64, 1, 1), 0, ".explicitcluster .reqnctapercluster 2, 3, 1"
    )


def work(annotate):
    for name, launch in KERNELS.items():
        with annotate(name):
            launch()


if sys.argv[1] == "ranges":
    work(torch.cuda.nvtx.range)
    with torch.cuda.nvtx.range("step"):
        work(torch.cuda.nvtx.range)
    torch.cuda.synchronize()
else:
    benchmark = kerntally.analyze.kernel(metrics=sys.argv[1:], verbosity=0)
    found = {}
    for row in benchmark(lambda: work(kerntally.annotate))().to_dataframe().itertuples():
        found.setdefault(row.Annotation, {})[row.Metric] = [row.AvgValue, row.Unit]
    print(json.dumps(found))
