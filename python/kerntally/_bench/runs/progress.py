"""Progress on standard error: a bar on a terminal or in a notebook, and lines in a log."""

from __future__ import annotations

import sys
import time
from typing import Any

from ..._library import printable
from ..options.kernel import Options, VerbosityLevel

_SECONDS_BETWEEN_LINES = 10


def is_in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


class Progress:
    def __init__(self, name: str, configs: int, options: Options) -> None:
        self._name, self._configs, self._level = printable(name), configs, options.verbosity
        self._counts_runs = options.runs != "auto"
        self._began = self._last_line = time.monotonic()
        self._bar: Any = None
        is_live = is_in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        if is_live and self._level >= VerbosityLevel.INFO:
            from tqdm import tqdm

            runs, unit = (1, "config") if options.runs == "auto" else (options.runs, "run")
            self._bar = tqdm(total=configs * runs, desc=self._name, unit=unit, leave=False)

    def say(self, message: str, level: VerbosityLevel = VerbosityLevel.INFO) -> None:
        if self._level >= level:
            write = print if self._bar is None else self._bar.write
            write(f"{self._name}: {printable(message)}", file=sys.stderr)

    def advance(self) -> None:
        if self._bar is not None and self._counts_runs:
            self._bar.update()

    def end_config(self, done: int) -> None:
        if self._bar is not None and not self._counts_runs:
            self._bar.update()
        elif self._bar is None and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(f"{done} of {self._configs} configs after {self.seconds():.0f} s")

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
