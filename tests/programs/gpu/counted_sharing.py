"""Two processes add to the rows of one tensor at once. Prints how far off each row ends."""

import torch
from torch import multiprocessing
from torch.cuda import nvtx


def add_until_told(rows, begun, done, calls):
    while not done.is_set():
        rows[1] += 1
        torch.cuda.synchronize()
        calls.value += 1
        begun.set()


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    rows = torch.zeros(2, 4096, dtype=torch.int32, device="cuda")
    begun, done, calls = spawn.Event(), spawn.Event(), spawn.Value("i")
    peer = spawn.Process(target=add_until_told, args=(rows, begun, done, calls))
    peer.start()
    assert begun.wait(60)
    with nvtx.range("step"):
        for _ in range(3):
            rows[0].add_(1)
    done.set()
    peer.join()
    print(int((rows[0] - 3).abs().max()), int((rows[1] - calls.value).abs().max()))
