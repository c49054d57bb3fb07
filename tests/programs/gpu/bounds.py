"""Ranges whose kernels are bound by computing, by memory and by neither, and two that alternate
too fast to be told apart."""

import time

import torch
import turn
from torch.cuda.nvtx import range as in_range

turn.share_gpu()
halves = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
singles, numbers = halves.float(), torch.ones(1 << 29, device="cuda")
WORK = {
    "tensor": lambda: halves @ halves,
    "scaling": lambda: numbers.mul_(1.0),
    "fp32": lambda: singles @ singles,
    "spinning": lambda: torch.cuda._sleep(2_000_000),
}


def repeat(name, seconds):
    end = time.monotonic() + seconds
    with in_range(name):
        while time.monotonic() < end:
            WORK[name]()
            WORK[name]()
            torch.cuda.synchronize()


for function in WORK.values():
    function()
torch.cuda.synchronize()
turn.wait_for_turn()
time.sleep(0.4)
for name in WORK:
    repeat(name, 0.8)
with in_range("alternating"):
    for name in ["tensor", "scaling"] * 15:
        repeat(name, 0.03)
time.sleep(0.2)
