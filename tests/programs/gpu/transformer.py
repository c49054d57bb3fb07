"""Twenty training steps. Usage: transformer.py [small]"""

import sys

import torch
import torch._dynamo
from model import train_step, transformer
from turn import share_gpu, wait_for_turn

is_small = "small" in sys.argv
(share_gpu if is_small else wait_for_turn)()
with torch.cuda.nvtx.range("setup"):
    model = transformer(width=1024, layers=4)
    batch = torch.randn(8, 16 if is_small else 512, 1024, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(20):
    train_step(model, optimizer, batch)
torch.cuda.synchronize()
share_gpu()
