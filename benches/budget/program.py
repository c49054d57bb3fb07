"""Runs one PyTorch workload under a budget. It begins at the end of its input.
Usage: program.py KIND PART SECONDS

The part `windows` notes the time of each step, and whether CUPTI was attached for it. It then
times some more steps exactly. In `turns`, whose budget must be too small for a window, no tool
takes turns with a gap and then with a pause, and the stopwatch times both.
"""

import ctypes
import gc
import json
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "overhead"))
import models
import paired
import torch
from bypass import Bypass
from pytorch import NvtxRange, pin
from stopwatch import Stopwatch

IS_DETACHED = 4
DETACH_TIMEOUT_S = 20
# Replays are too short to time one by one, and the queued loop needs several to fill its queue.
REPLAYS = 4
EXACT_S = 1
# Of the time for the turns.
STOPWATCH_SHARE = 0.1
# A pause costs less than a gap, so it takes longer to tell from the noise.
PAUSE_SHARE = 2.5

library = ctypes.CDLL(None)


def is_in_gap() -> bool:
    return bool(library.kerntally_python_state() & IS_DETACHED)


def annotations(model: torch.nn.Module | None) -> AbstractContextManager[object]:
    return nullcontext() if model is None else sys.modules["kerntally"].annotate_modules(model)


def time_steps(burst: models.Burst, count: int, seconds: float) -> list[tuple[int, bool]]:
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


def time_exactly(burst: models.Burst, count: int) -> None:
    """Another process would have other places in the GPU's memory, and so other times."""
    assert library.kerntally_snapshot(b"estimated", 0) == 0
    assert library.kerntally_suspend_budget(1) == 0
    assert library.kerntally_snapshot(b"start", 1) == 0
    time_steps(burst, count, EXACT_S)
    assert library.kerntally_snapshot(b"exact", 0) == 0


def take_turns(
    burst: models.Burst, model: torch.nn.Module | None, turn: paired.Turn, seconds: float
) -> dict[str, object]:
    steps_seen = 0

    def state(is_on: bool) -> AbstractContextManager[object]:
        nonlocal steps_seen
        assert is_in_gap(), "a window opened"
        bypass.set(not is_on)
        steps_seen += is_on * sum(turn)
        return annotations(model if is_on else None)

    deadline = time.monotonic() + DETACH_TIMEOUT_S
    with annotations(model):
        while not is_in_gap():
            if time.monotonic() > deadline:
                sys.exit("CUPTI was never detached. The report says why.")
            burst(1)
            torch.cuda.synchronize()
    bypass = Bypass()
    assert library.kerntally_snapshot(b"start", 1) == 0
    found: dict[str, object] = {"gap": paired.compare(burst, state, seconds, turn)}
    found["steps_in_gap"] = steps_seen
    assert library.kerntally_snapshot(b"snapshot", 0) == 0
    bypass.set(False)
    # The stopwatch would miss the annotations' Python.
    if model is None:
        watch = Stopwatch(bypass)
        found["gap_calls"] = watch.shares(burst, turn.steps, STOPWATCH_SHARE * seconds)
        assert library.kerntally_pause() == 0
        found["pause_calls"] = watch.shares(burst, turn.steps, STOPWATCH_SHARE * seconds)
        found["pause"] = paired.compare(burst, state, PAUSE_SHARE * seconds, turn)
        bypass.set(False)
    return found


def main() -> None:
    kind, part, seconds = sys.argv[1], sys.argv[2], float(sys.argv[3])
    if kind == "bert-1":
        import kerntally  # noqa: F401
        import transformers.models.bert.modeling_bert  # noqa: F401

    sys.stdin.read()
    model, burst = (
        models.bert(1, NvtxRange) if kind == "bert-1" else (None, models.make(kind, NvtxRange))
    )
    count = REPLAYS if kind in ["waiting", "queued"] else 1
    found: dict[str, object] = {}
    with annotations(model):
        # The first step loads the libraries, with or without a tool.
        burst(count)
        torch.cuda.synchronize()
        pin()
        # A full collection takes as long as all that a budget costs, whichever step it falls in.
        gc.freeze()
        if part == "windows":
            found = {"steps": time_steps(burst, count, seconds)}
            time_exactly(burst, count)
    if part == "turns":
        turn = paired.SHORT_TURN if kind == "launch-bound" else paired.LONG_TURN
        found = take_turns(burst, model, turn, seconds)
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
