"""Compiles a model whole, and prints what the compiler has made and cached."""

import hashlib
import json
import os
from pathlib import Path

import gpu
import inductor  # noqa: F401
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(32, 32, bias=False) for _ in range(3))

    def forward(self, x):
        return self.down(self.gate(x).relu() * self.up(x))  # the products


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = Mlp()

    def forward(self, x):
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(3))

    def forward(self, x):
        x = self.layers[0](x)
        for layer in self.layers[1:]:
            x = checkpoint(layer, x, use_reentrant=False)
        return x


gpu.start()
model, x = torch.compile(Model()), torch.ones(32, 32, requires_grad=True)
for _ in range(2):
    model(x).sum().backward()

cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
code = sorted(hashlib.sha256(it.read_bytes()).hexdigest() for it in cache.glob("??/*.py"))
keys = sorted(it.name for it in [*cache.glob("fxgraph/*/*"), *cache.glob("aotautograd/*")])
print(json.dumps([code, keys, counters["aot_autograd"]["autograd_cache_hit"]]))
