"""Compiles models in pieces, so that one graph runs for several modules, or for one that Python
has not called. Each way has a range.
"""

import gc

import gpu
import inductor  # noqa: F401
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(512, 512, bias=False)

    def forward(self, x):
        return self.up(x)


class OwnCall(Layer):
    """As the layers of Hugging Face's models long were."""

    def __call__(self, x):
        return super().__call__(x)


class Breaking(nn.Module):
    def forward(self, x):
        torch._dynamo.graph_break()
        return x


@torch.compile
def call(layer, x):
    return layer(x)


class Model(nn.Module):
    def __init__(self, kind=Layer):
        super().__init__()
        self.layers, self.breaking = nn.ModuleList(kind() for _ in range(3)), Breaking()
        self.unused = torch.jit.script(nn.ReLU())

    def loop(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    def broken_loop(self, x):
        for layer in self.layers:
            x = layer(self.breaking(x))
        return x

    def helper(self, x):
        for layer in self.layers:
            x = call(layer, x)
        return x

    def checkpointed(self, x):
        for layer in self.layers:
            x = checkpoint(call, layer, x, use_reentrant=True)
        return x

    def named(self, x):
        with torch.autocast("cpu"):
            a = self.layers[0](x)
            b = self.layers[1](a)
            c = b.sin()
            return self.layers[2](c)

    def renamed(self, x):
        """Inductor's cache takes this for `named`."""
        with torch.autocast("cpu"):
            b = self.layers[0](x)
            a = self.layers[1](b)
            d = a.sin()
            return self.layers[2](d)

    def resumed(self, x):
        return self.layers[2](self.layers[1](self.layers[0](self.breaking(x))))

    def forward(self, x, way):
        return getattr(self, way)(x)


def train(name, model, *way):
    # Or this would be `Model (2)`.
    gc.collect()
    x = torch.ones(512, 512, requires_grad=True)
    with torch.profiler.record_function(name):
        for _ in range(2):
            model(x, *way).sum().backward()
    torch._dynamo.reset()


gpu.start()
train("own call", torch.compile(Model(OwnCall)), "broken_loop")
train("plain call", torch.compile(Model()), "broken_loop")
train("helper", Model(), "helper")
train("checkpointed", Model(), "checkpointed")
train("named", torch.compile(Model()), "named")
train("renamed", torch.compile(Model()), "renamed")
train("resumed", torch.compile(Model()), "resumed")
train("sequential", torch.compile(nn.Sequential(Layer(), Layer())))

# Each layer fills a bucket, and so gets a graph of its own.
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
train("buckets", torch.compile(DistributedDataParallel(Model(), bucket_cap_mb=1)), "loop")

tied = Model()
for layer in tied.layers:
    layer.up.weight = tied.layers[0].up.weight
train("tied", tied, "helper")
