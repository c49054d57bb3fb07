import os

import jax
from cupyx.profiler import time_range
from turn import share_gpu


@jax.jit
def layers(x):
    for _ in range(8):
        x = jax.numpy.tanh(x - x.mean(axis=0)).T
    return x


share_gpu()
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
x = jax.numpy.ones((512, 512))
for name, count in [("warm-up", 5), ("once", 1), ("decode", 100)]:
    for _ in range(count):
        with time_range(name):
            layers(x).block_until_ready()
