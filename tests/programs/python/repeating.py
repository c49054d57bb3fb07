"""Trains under a budget until 300 steps were repeats, and so many windows have followed one. Prints
the steps. A `tangled` run has two batches in flight, and stops after 300 steps in a gap. A
`watched` one has `kerntally ctl` take snapshots meanwhile. A `slowing` one then becomes too slow
to need repeats.
Usage: repeating.py plain|checkpoint|tangled|watched|slowing WINDOWS KERNTALLY
"""

import ctypes
import signal
import subprocess
import sys
import time

import gpu
import layers
from torch.cuda.nvtx import range as in_range

IS_DETACHED, IS_TIMING, IS_IN_REPEAT = 4, 8, 16
state = ctypes.CDLL(None).kerntally_python_state
repeats = windows = slowness = 0
has_repeated = False


def count_step(*_):
    global repeats, windows, has_repeated
    if state() & IS_IN_REPEAT:
        repeats, has_repeated = repeats + 1, True
    elif state() & IS_TIMING:
        windows, has_repeated = windows + has_repeated, False
    # A pass with few launches is never a repeat.
    for _ in range(32):
        if slowness:
            time.sleep(slowness)
        gpu.spin(1)
    gpu.library.clear()


def loss():
    return layers.mark(model(x)).sum()


def train_until(is_done):
    steps = 0
    while not is_done():
        loss().backward()
        steps += 1
    return steps


def train_tangled():
    steps, in_gap, earlier = 0, 0, loss()
    while in_gap < 300:
        later = loss()
        earlier.backward()
        earlier, steps, in_gap = later, steps + 1, in_gap + bool(state() & IS_DETACHED)
    earlier.backward()
    return steps + 1


signal.alarm(60)
way, least_windows = sys.argv[1], int(sys.argv[2])
model, x = layers.make()
model.encoder.reentrant = False if way == "checkpoint" else None
model.register_forward_pre_hook(count_step)
with in_range("train"):
    if way == "tangled":
        steps = train_tangled()
    else:
        steps = train_until(lambda: repeats >= 300 and windows >= least_windows)
    for _ in range(3 * (way == "watched")):
        watcher = subprocess.Popen([sys.argv[3], "ctl", "out", "snapshot"], stdout=sys.stderr)
        steps += train_until(lambda: watcher.poll() is not None)  # noqa: B023
    if way == "slowing":
        slowness, end = 0.003, time.monotonic() + 1.5
        steps += train_until(lambda: time.monotonic() > end)
print(steps)
