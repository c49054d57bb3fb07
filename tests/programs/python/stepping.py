"""Stands in for the manual's train.py, with ranges like those of `--annotate torch`.

With the name serve.py it runs until it is ended.
"""

import itertools
import sys
import time

import gpu
import kerntally


def train():
    for _ in itertools.count() if "serve" in sys.argv[0] else range(12):
        with kerntally.annotate("forward"):
            for layer in range(4):
                with kerntally.annotate(f"layer.{layer}"), kerntally.annotate("attention"):
                    gpu.spin(2000)
        with kerntally.annotate("optimizer"):
            gpu.spin()
        time.sleep(0.008)


if __name__ == "__main__":
    train()
