"""Trains under a budget until 300 steps were repeats, and so many windows have followed one. Prints
the steps. Usage: repeating.py plain|checkpoint WINDOWS
"""

import ctypes
import signal
import sys

import gpu
import layers
from torch.cuda.nvtx import range as in_range

IS_TIMING, IS_IN_REPEAT = 8, 16
state = ctypes.CDLL(None).kerntally_python_state
steps = repeats = windows = 0
has_repeated = False


def count_step(*_):
    global steps, repeats, windows, has_repeated
    steps += 1
    if state() & IS_IN_REPEAT:
        repeats, has_repeated = repeats + 1, True
    elif state() & IS_TIMING:
        windows, has_repeated = windows + has_repeated, False
    # A pass with few launches is never a repeat.
    for _ in range(32):
        gpu.spin(1)


signal.alarm(100)
model, x = layers.make()
model.encoder.reentrant = {"plain": None, "checkpoint": False}[sys.argv[1]]
model.register_forward_pre_hook(count_step)
with in_range("train"):
    while repeats < 300 or windows < int(sys.argv[2]):
        layers.mark(model(x)).sum().backward()
print(steps)
