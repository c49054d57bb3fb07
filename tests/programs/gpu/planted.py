"""A training loop or a decode loop that keeps its GPU busy, with one mistake planted in a range
called `planted`. Prints the nanoseconds of a step as JSON. With `--alone` it then pauses kerntally,
and adds those of a step with the mistake and with its remedy.
Usage: planted.py LOOP MISTAKE [--alone]
"""

import contextlib
import ctypes
import gc
import json
import random
import sys
import time

import torch
import turn
from torch import nn
from torch.cuda.nvtx import range as in_range

turn.share_gpu()
loop, planted, *is_alone = sys.argv[1:]
IS_TRAINING = loop == "training"
WIDTH, STEPS, WARM_UP = (2048, 30, 3) if IS_TRAINING else (4096, 80, 3)
# A stall outlasts the work that is queued.
STALL_S = 0.025 if IS_TRAINING else 0.008
torch.set_num_threads(1)


class Layer(nn.Module):
    repeats = 1

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        for _ in range(self.repeats):
            x = x + self.down(self.up(x).relu())
        return x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        # Few and large, so that a slow host too stays well ahead of the GPU.
        self.layers = nn.ModuleList(Layer() for _ in range(5 if IS_TRAINING else 24))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Rows(torch.utils.data.IterableDataset):
    delay_s = 0

    def __iter__(self):
        while True:
            work(self.delay_s)
            yield 0


def work(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        function()
        with torch.cuda.graph(graph):
            function()
    return graph.replay


def small_kernels():
    for _ in range(round(STALL_S * 200_000)):
        one.add_(1)


def compile_anew():
    source = f"template <typename T> T add(T x) {{ return x + T({random.random()}); }}"
    torch.cuda.jiterator._create_jit_fn(source)(one)


def allocate():
    for _ in range(2):
        torch.empty(1 << 32, dtype=torch.uint8, device="cuda").resize_(0)
        torch.cuda.empty_cache()
    one.add_(1)


def wait_for_callback():
    stream, sleep = torch.cuda.current_stream().cuda_stream, ctypes.CDLL(None).usleep
    microseconds = ctypes.c_void_p(round(STALL_S * 2e5))
    ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream), sleep, microseconds)
    one.add_(1)


torch.set_default_dtype(torch.bfloat16)
# The libraries load before its turn, and the model takes its memory in it.
nn.Linear(64, 64, device="cuda")(torch.ones(64, 64, device="cuda")).sum().backward()
torch.optim.SGD([torch.ones(1)])
turn.wait_for_turn()
with torch.device("cuda"):
    model, one = Model(), torch.ones(1, dtype=torch.float)
    batch, target = torch.zeros(8192 if IS_TRAINING else 1, WIDTH), torch.empty(1 << 25)
# With other numbers the GPU reaches its power cap, and each pause makes the next kernels faster.
for weight in model.parameters():
    nn.init.zeros_(weight)
pageable = torch.ones(1 << 25)
pinned, optimizer = pageable.pin_memory(), torch.optim.SGD(model.parameters(), 0.0)
gc.disable()
gc.freeze()
junk = [[] for _ in range(1_000_000 * (planted == "garbage_collection"))]
PLANTS = {
    "garbage_collection": gc.collect,
    "synchronization": one.item,
    "pageable_copy": lambda: target.copy_(pageable),
    "copy": lambda: target.copy_(pinned, non_blocking=True),
    "compilation": compile_anew,
    "allocation": allocate,
    "launch_bound": small_kernels,
    "dependency": wait_for_callback,
    "host_work": lambda: work(STALL_S),
}


def train():
    model(batch).float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


def step_ns(mistake):
    """`graphed` is the remedy for `launch_bound`. For the others it is `none`."""
    rows, events = Rows(), [torch.cuda.Event() for _ in range(2)]
    rows.delay_s = STALL_S * (mistake == "data_loading")
    loader = iter(torch.utils.data.DataLoader(rows, batch_size=None))
    model.layers[3].repeats = 1 + 3 * (mistake == "slow_layer")
    run = train if IS_TRAINING else captured(lambda: model(batch))
    plant = captured(small_kernels) if mistake == "graphed" else PLANTS.get(mistake)
    steps = 12 if mistake in ["compilation", "garbage_collection"] else STEPS
    for number in range(WARM_UP + steps):
        with in_range("step"):
            next(loader)
            with in_range("planted") if plant else contextlib.nullcontext():
                plant and plant()
            with in_range("log"):
                work(STALL_S / 10)
            run()
            # It stays one step ahead of the GPU.
            events[number % 2].record()
            events[1 - number % 2].synchronize()
        if number == WARM_UP:
            start = time.perf_counter_ns()
    elapsed_ns = time.perf_counter_ns() - start
    torch.cuda.synchronize()
    return elapsed_ns / (steps - 1)


times = [step_ns(planted)]
if is_alone:
    assert ctypes.CDLL(None).kerntally_pause() == 0
    times += [step_ns(planted), step_ns("graphed")]
print(json.dumps(times))
