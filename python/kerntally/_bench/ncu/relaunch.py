"""Runs the script again under an ncu that cannot attach, as far as one benchmark.

The child gets the results of the benchmarks before that one from its parent. It calls the function,
leaves what it saw in a file, and ends there. Only what it prints from that benchmark on is shown,
and nothing of a census.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from ...exceptions import ProfilerException
from ..options import configs
from ..results.profile_results import ProfileResults
from ..runs.progress import is_in_notebook
from . import origin
from .session import Session, Task

_MARK = "\0kerntally: the benchmark begins\n"
_INTERRUPT_TIMEOUT_S, _OUTPUT_TIMEOUT_S = 10, 5
_ALTERNATIVE = "Use Tool.CUPTI, or Nsight Compute 2026.2.1 or later, which attaches"


class Outcome(NamedTuple):
    """Of a benchmark: its results or its exception, or what `due` gives if it is yet to run."""

    name: str
    # A child has the script's classes only once it has got that far.
    pickled: bytes


# Those of this process so far. A child takes its parent's in turn.
_outcomes: list[Outcome] = []


def check_possible(version: str) -> None:
    main = sys.modules.get("__main__")
    has_script = hasattr(main, "__file__") and sys.argv[0] not in ("", "-")
    parent = getattr(sys.modules.get("multiprocessing"), "parent_process", lambda: None)()
    if is_in_notebook() or not (has_script or sys.argv[0] == "-c"):
        place = "a notebook or an interactive session"
    elif parent is not None or os.getpid() != origin.pid:
        place = "a worker process"
    else:
        return
    raise ProfilerException(
        f"Nsight Compute {version} can only run the whole script again, which cannot be done in "
        f"{place}. {_ALTERNATIVE}"
    )


def portable(value: Any) -> Any:
    """What can be unpickled in the other process, or else its label."""
    if type(value) in (list, tuple):
        return type(value)(map(portable, value))
    if type(value) is dict:
        return {portable(key): portable(member) for key, member in value.items()}
    if isinstance(value, str | int | float | None):
        return value
    with contextlib.suppress(Exception):
        return pickle.loads(pickle.dumps(value))
    if isinstance(value, BaseException):
        return ProfilerException(f"{type(value).__name__}: {value}")
    return configs.label(value)


def once(name: str, measure: Callable[[], ProfileResults]) -> ProfileResults:
    """Has the parent measure a benchmark, and later children get what that gave."""
    if outcome := _earlier(name) if origin.exchange else None:
        if isinstance(value := pickle.loads(outcome.pickled), BaseException):
            raise value
        results = ProfileResults.__new__(ProfileResults)
        vars(results).update(value)
        return results
    try:
        results = measure()
    except BaseException as error:
        _outcomes.append(Outcome(name, pickle.dumps(portable(error))))
        raise
    _outcomes.append(Outcome(name, pickle.dumps(portable(results.__getstate__()))))
    return results


def _labels(chosen: list[configs.Config]) -> list[str]:
    return [re.sub(r" at 0x\w+", "", configs.describe(config)) for config in chosen]


def due() -> tuple[list[str], Task]:
    """For a child: the labels of its parent's configs, and what to do with them."""
    labels, task = pickle.loads(_outcomes[-1].pickled)
    return labels, task


def note_opened(annotation: str) -> None:
    """For the parent, in case ncu kills this child."""
    if origin.exchange:
        Path(origin.exchange, "opened").write_bytes(pickle.dumps(annotation))


def check_configs(chosen: list[configs.Config], labels: list[str]) -> None:
    """For a child, whose values would go to its parent's configs."""
    for ours, theirs in itertools.zip_longest(_labels(chosen), labels):
        if ours != theirs:
            raise _differs(f"had the config {ours} in place of {theirs}")


def _earlier(name: str) -> Outcome | None:
    """What this benchmark gave in the parent, unless it is the one to run."""
    theirs: list[Outcome] = pickle.loads(Path(origin.exchange or "", "earlier").read_bytes())
    outcome = theirs[len(_outcomes)]
    if outcome.name != name:
        hand_over(None, _differs(f"called {name} in place of {outcome.name}"))
    _outcomes.append(outcome)
    if len(_outcomes) < len(theirs):
        return outcome
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        print(_MARK, end="", file=stream, flush=True)
    return None


def _differs(how: str) -> ProfilerException:
    return ProfilerException(f"when ncu ran it again, the script {how}. {_ALTERNATIVE}")


def hand_over(seen: Any, error: BaseException | None) -> NoReturn:
    Path(origin.exchange or "", "seen").write_bytes(pickle.dumps((seen, portable(error))))
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(0)


def _pass_on(pipe: IO[str], to: IO[str] | None, last: collections.deque[str]) -> None:
    has_begun = False
    with pipe:
        for line in pipe:
            if has_begun and to is not None:
                with contextlib.suppress(OSError, ValueError):
                    print(line, end="", file=to, flush=True)
            has_begun |= line.endswith(_MARK)
            last.append(line.removesuffix(_MARK).strip())


def _wait(process: subprocess.Popen[str]) -> BaseException | None:
    """Returns what interrupted it. The child then gets the time to hand over."""
    try:
        process.wait()
        return None
    except BaseException as error:
        try:
            os.killpg(process.pid, signal.SIGINT)
            process.wait(_INTERRUPT_TIMEOUT_S)
        except BaseException:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        return error


def run(
    session: Session, name: str, chosen: list[configs.Config], say: Callable[[list[str]], None]
) -> tuple[Any, BaseException | None]:
    """Returns what the child saw, if anything, and what went wrong."""
    words = [session.ncu.path, "--nvtx", "--target-processes", "application-only"]
    say(words := [*words, *session.arguments(), sys.executable, *sys.orig_argv[1:]])
    with tempfile.TemporaryDirectory(prefix="kerntally-") as folder:
        this = Outcome(name, pickle.dumps((_labels(chosen), session.task)))
        Path(folder, "earlier").write_bytes(pickle.dumps([*_outcomes, this]))
        process = subprocess.Popen(
            words,
            cwd=origin.folder,
            env=session.ncu.environment | {origin.VARIABLE: folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        last: collections.deque[str] = collections.deque(maxlen=1)
        out, err = (None, None) if session.task.is_census else (sys.stdout, sys.stderr)
        ways = [(process.stdout, out, last.copy()), (process.stderr, err, last)]
        threads = [threading.Thread(target=_pass_on, args=way, daemon=True) for way in ways]
        for thread in threads:
            thread.start()
        interruption = _wait(process)
        for thread in threads:
            thread.join(_OUTPUT_TIMEOUT_S)
        with contextlib.suppress(OSError, EOFError):
            session.last_opened = pickle.loads(Path(folder, "opened").read_bytes())
        path = Path(folder, "seen")
        seen, error = pickle.loads(path.read_bytes()) if path.exists() else (None, None)
    failure = session.failure(process.returncode)
    if seen is None and error is None:
        reasons = filter(None, [*last, str(failure or "")])
        error = _differs(f"ended before {name} did ({'; '.join(reasons) or 'without an error'})")
    return seen, interruption or error or failure
