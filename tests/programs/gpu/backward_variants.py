"""Training in ways that make the autograd thread harder to follow. Usage: emit-nvtx|two-threads"""

import sys
import threading

import torch
import torch._dynamo
from model import train_step, transformer
from torch.cuda import nvtx
from turn import share_gpu


def train(name, layers):
    with torch.cuda.stream(torch.cuda.Stream()), nvtx.range(name):
        with setup_lock:
            model = transformer(width=128, layers=layers)
        batch = torch.randn(2, 32, 128, device="cuda")
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(10):
            train_step(model, optimizer, batch)


def prefetch():
    with torch.cuda.stream(torch.cuda.Stream()):
        while not is_over.wait(0.001):
            with nvtx.range("prefetch"):
                torch.ones(1000).cuda().neg_()


share_gpu()
setup_lock, is_over = threading.Lock(), threading.Event()
prefetcher = threading.Thread(target=prefetch)
prefetcher.start()
if sys.argv[1] == "emit-nvtx":
    with torch.autograd.profiler.emit_nvtx():
        train("small", 1)
else:
    threads = [threading.Thread(target=train, args=case) for case in [("small", 1), ("large", 3)]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
is_over.set()
prefetcher.join()
