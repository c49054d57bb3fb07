"""Twenty training steps."""

import torch
import torch._dynamo
from model import train_step, transformer
from turn import wait_for_turn

wait_for_turn()
with torch.cuda.nvtx.range("setup"):
    model = transformer(width=1024, layers=4)
    batch = torch.randn(8, 512, 1024, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(20):
    train_step(model, optimizer, batch)
torch.cuda.synchronize()
