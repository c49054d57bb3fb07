"""Compiles in several ways, and prints the graphs and breaks of each.
Usage: compiling.py [by-hand]
"""

import sys

import torch
from torch import nn
from torch._dynamo.utils import counters


class Block(nn.Module):
    def __init__(self, breaks):
        super().__init__()
        self.first, self.second, self.breaks = nn.Linear(4, 4), nn.Linear(4, 4), breaks

    def forward(self, x):
        x = self.first(x).relu()
        if self.breaks:
            torch._dynamo.graph_break()
        return self.second(x)


def report(way):
    print(way, counters["stats"]["unique_graphs"], sum(counters["graph_break"].values()))
    counters.clear()
    torch._dynamo.reset()


def chain(breaks=False):
    model = nn.Sequential(*(Block(breaks) for _ in range(10)))
    if "by-hand" in sys.argv:
        import kerntally

        kerntally.annotate_modules(model)
    return model


x, options = torch.ones(4), {"backend": "eager"}
torch.compile(chain(), fullgraph=True, **options)(x).sum().backward()
report("whole")

torch.compile(chain(breaks=True), **options)(x).sum().backward()
report("broken")

model = chain()
for block in model:
    block.compile(fullgraph=True, **options)
model(x).sum().backward()
report("blocks")

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


@torch.compile(**options)
def step(model):
    model(x).sum().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


step(chain())
report("step")
