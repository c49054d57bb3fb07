"""Trains with a thread that fills pinned batches, and prints a digest of the weights."""

import hashlib
import os

import torch
from torch import nn
from torch.cuda import nvtx

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layers = nn.Linear(512, 512), nn.LayerNorm(512), nn.Dropout(0.1), nn.Linear(512, 512)
model, batches = nn.Sequential(*layers).cuda(), torch.randn(12 * 256, 512)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
square = torch.randn(1024, 1024, device="cuda", dtype=torch.bfloat16)
for batch in torch.utils.data.DataLoader(batches, 256, num_workers=1, pin_memory=True):
    with nvtx.range("step"):
        loss = model(batch.cuda(non_blocking=True)).square().mean()
        with nvtx.range("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        with nvtx.range("tensor cores"):
            square @ square
weights = torch.cat([it.detach().flatten() for it in model.parameters()])
print(hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest())
