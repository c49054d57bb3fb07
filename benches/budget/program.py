"""Runs one PyTorch workload under a budget, and notes the time of each step and whether CUPTI was
attached for it. Then gaps and pauses take turns. It begins at the end of its input.
Usage: program.py KIND SECONDS
"""

import ctypes
import json
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "overhead"))
import models
import paired
import torch
from pytorch import NvtxRange, pin

IS_DETACHED = 4
# Replays are too short to time one by one, and the queued loop needs several to fill its queue.
REPLAYS = 4
# The turns last this share of the run. Steps that the host limits are far noisier.
TURNS = {"launch-bound": 0.6, "bert-1": 1.0, "waiting": 0.1, "queued": 0.1}

library = ctypes.CDLL(None)


def is_in_gap() -> bool:
    return bool(library.kerntally_python_state() & IS_DETACHED)


def run(burst: models.Burst, count: int, seconds: float) -> list[tuple[int, bool]]:
    steps = []
    began = last = time.perf_counter_ns()
    was_in_gap = is_in_gap()
    while last - began < 1e9 * seconds:
        burst(count)
        now, is_now = time.perf_counter_ns(), is_in_gap()
        steps.append((now - last, was_in_gap and is_now))
        last, was_in_gap = now, is_now
    torch.cuda.synchronize()
    return steps


def main() -> None:
    kind, seconds = sys.argv[1], float(sys.argv[2])
    model = None
    if kind == "bert-1":
        import kerntally
        import transformers.models.bert.modeling_bert  # noqa: F401

    def annotations(is_on: bool) -> AbstractContextManager[object]:
        return kerntally.annotate_modules(model) if model and is_on else nullcontext()

    def gap_or_pause(is_gap: bool) -> AbstractContextManager[object]:
        assert (library.kerntally_resume() if is_gap else library.kerntally_pause()) == 0
        return annotations(is_gap)

    sys.stdin.read()
    if kind == "bert-1":
        model, burst = models.bert(1, NvtxRange)
    else:
        burst = models.make(kind, NvtxRange)
    count = REPLAYS if kind in ["waiting", "queued"] else 1
    with annotations(True):
        # The first step loads the libraries, with or without a tool.
        burst(count)
        torch.cuda.synchronize()
        pin()
        steps = run(burst, count, seconds)
    assert library.kerntally_snapshot(f"{kind}-budget".encode(), 0) == 0
    found: dict[str, object] = {"steps": steps}
    if kind in TURNS:
        found["gaps"] = paired.compare(burst, gap_or_pause, TURNS[kind] * seconds, is_in_gap)
    Path(f"{kind}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
