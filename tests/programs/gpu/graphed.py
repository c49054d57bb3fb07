"""A model run eagerly once, then replayed from CUDA graphs 100 times."""

import torch
from model import transformer
from torch.cuda import nvtx
from turn import share_gpu


def step():
    with nvtx.range("forward"):
        loss = model(batch).square().mean()
    with nvtx.range("backward"):
        loss.backward()


share_gpu()
model = transformer(width=128, layers=2)
batch = torch.randn(2, 32, 128, device="cuda")
stream = torch.cuda.Stream()
with torch.cuda.stream(stream):
    for name in ["warm-up", "eager"]:
        with nvtx.range(name):
            step()
        model.zero_grad()
graph = torch.cuda.CUDAGraph()
with nvtx.range("capture"), torch.cuda.graph(graph, stream=stream):
    step()
for _ in range(100):
    with nvtx.range("decode"):
        graph.replay()
