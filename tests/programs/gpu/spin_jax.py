"""Prints the nanoseconds that the host waited for the five kernels."""

import os
import time

import jax
from cupyx.profiler import time_range
from turn import share_gpu, wait_for_turn


@jax.jit
def long_kernel(x):
    # Long enough that the millisecond which the host adds to each call is a small part.
    for _ in range(32):
        x = jax.numpy.sin(x)
    return x


share_gpu()
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
x = jax.numpy.ones(1 << 30)
for _ in range(3):
    long_kernel(x).block_until_ready()
wait_for_turn()
with time_range("work"):
    start = time.perf_counter_ns()
    for _ in range(5):
        with time_range("spin"):
            long_kernel(x).block_until_ready()
    print(time.perf_counter_ns() - start)
    with time_range("idle"):
        time.sleep(0.02)
share_gpu()
