"""Has Inductor write Triton code, as it would for a GPU. Each kernel and each product of matrices
then launches one of the stand-in's.
"""

import gpu
import torch
import torch._inductor.async_compile
import torch.utils._triton
from torch._inductor.select_algorithm import extern_kernels


class Kernel:
    def run(self, *args, **kwargs):
        gpu.library.launch_other(10)


def product(*args, **kwargs):
    gpu.library.launch(10)


# As if they were a framework's.
for function in [Kernel.run, product]:
    function.__code__ = function.__code__.replace(co_filename=torch.__file__)
torch._inductor.config.cpu_backend, torch._inductor.config.compile_threads = "triton", 1
torch._inductor.config.cpp.simdlen = 0
torch.utils._triton.triton_hash_with_backend = lambda: "none"
torch.utils._triton.has_triton = lambda **_: True
torch._inductor.async_compile.AsyncCompile.triton = lambda *args, **kwargs: Kernel()
extern_kernels.mm = extern_kernels.addmm = product
