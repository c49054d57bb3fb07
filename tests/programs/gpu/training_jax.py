"""Each step has new buffers, so XLA updates its graph inside the ranges that label the nodes."""

import os

import jax
import jax.numpy as jnp
from cupyx.profiler import time_range
from turn import share_gpu


def error(weights, batch):
    for matrix in weights:
        batch = batch + jax.nn.softmax(jnp.tanh(batch @ matrix))
    return jnp.square(batch).mean()


@jax.jit
def step(weights, batch):
    slopes = jax.grad(error)(weights, batch)
    return [matrix - slope / 100 for matrix, slope in zip(weights, slopes, strict=True)]


share_gpu()
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
weights, batch = [jnp.eye(256) / (layer + 2) for layer in range(4)], jnp.ones((512, 256))
for name, count in [("warm-up", 5), ("train", 100)]:
    for _ in range(count):
        with time_range(name):
            weights = jax.block_until_ready(step(weights, batch))
