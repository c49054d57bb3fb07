#!/usr/bin/env python3
"""Measures what the annotations for PyTorch add to exact mode, in a step of the launch-bound BERT.

Run it under `kerntally run`. It begins at the end of its input. Usage: modules.py SECONDS
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "overhead"))
import kerntally
import models
import paired
from pytorch import NvtxRange, pin


def main() -> None:
    def annotations(is_on: bool) -> AbstractContextManager[object]:
        return kerntally.annotate_modules(model) if is_on else nullcontext()

    model, burst = models.bert(1, NvtxRange)
    sys.stdin.read()
    with annotations(True):
        burst(3)
    pin()
    for name, it in paired.compare(burst, annotations, float(sys.argv[1])).items():
        added = f"{100 * it.share:+.2f} ± {100 * it.margin:.2f}%"
        print(f"{name}, {it.pairs} pairs: {it.plain_ns / 1e6:.3f} ms a step, annotated {added}")


if __name__ == "__main__":
    main()
