import time

import torch
import triton
from torch.cuda import nvtx
from triton.language.extra.cuda import globaltimer
from turn import share_gpu, wait_for_turn


@triton.jit
def spin(nanoseconds):
    start = globaltimer()
    now = start
    while now - start < nanoseconds:
        now = globaltimer()


share_gpu()
torch.zeros(1, device="cuda")
spin[(1,)](16, num_warps=1)
wait_for_turn()
with nvtx.range("work"):
    for _ in range(5):
        with nvtx.range("spin"):
            spin[(1,)](2_000_000, num_warps=1)
    with nvtx.range("idle"):
        time.sleep(0.02)
share_gpu()
