"""A CUDA Tile kernel against PyTorch. It needs `pip install 'cuda-tile[tileiras]'`, and a GPU and a
driver that CUDA Tile supports."""

import sys

import kerntally
import torch

try:
    import cuda.tile as ct
except ImportError as error:
    print(f"skipped: CUDA Tile cannot be imported ({error})")
    sys.exit()

TILE = 1024


@ct.kernel
def add(x: ct.Array, y: ct.Array, out: ct.Array, tile: ct.Constant[int]) -> None:
    index = (ct.bid(0),)
    ct.store(out, index, ct.load(x, index, shape=(tile,)) + ct.load(y, index, shape=(tile,)))


def launch(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
    ct.launch(torch.cuda.current_stream(), (len(x) // TILE, 1, 1), add, (x, y, out, TILE))


@kerntally.analyze.kernel(configs=[2**20, 2**24], runs=20, normalize_against="torch")
def adding(n: int) -> None:
    x, y, out = (torch.randn(n, device="cuda") for _ in range(3))
    with kerntally.annotate("torch"):
        torch.add(x, y, out=out)
    with kerntally.annotate("tile"):
        launch(x, y, out)


try:
    launch(*(torch.ones(TILE, device="cuda") for _ in range(3)))
except Exception as error:
    print(f"skipped: CUDA Tile cannot run here ({error})")
    sys.exit()
print(adding())
