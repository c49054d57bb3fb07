"""A small transformer with a range around each module."""

import torch
from torch import nn
from torch.cuda import nvtx


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 8, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        y = self.norm(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        return x + self.mlp(x)


def with_range(name, module):
    module.register_forward_pre_hook(lambda *_: [nvtx.range_push(name), None][1])
    module.register_forward_hook(lambda *_: [nvtx.range_pop(), None][1])


def transformer(width, layers):
    torch.manual_seed(0)
    model = nn.Sequential(*(Block(width) for _ in range(layers))).cuda()
    for index, block in enumerate(model):
        with_range(f"layer.{index}", block)
        for name, module in block.named_children():
            with_range(name, module)
    return model


def train_step(model, optimizer, batch):
    with nvtx.range("step"):
        with nvtx.range("forward"):
            loss = model(batch).square().mean()
        with nvtx.range("backward"):
            loss.backward()
        with nvtx.range("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
