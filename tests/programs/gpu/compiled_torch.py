import torch
from torch.cuda import nvtx
from turn import share_gpu

torch._inductor.config.compile_threads = 1


@torch.compile(mode="reduce-overhead")
def layers(x):
    return (x.sin() @ x).relu() @ x


share_gpu()
x = torch.randn(256, 256, device="cuda")
for name, count in [("warm-up", 5), ("once", 1), ("decode", 100)]:
    for _ in range(count):
        with nvtx.range(name):
            layers(x)
