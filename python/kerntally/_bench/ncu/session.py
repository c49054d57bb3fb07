"""One use of ncu: its options, its two files, and what they say."""

from __future__ import annotations

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ... import _library
from ...exceptions import ProfilerException
from ..options.kernel import DURATION, Options
from ..runs import gpu_work
from ..runs.gpu_work import KernelName, Operation, Reading, Work
from ..runs.samples import RANGE
from .install import Ncu, errors_in

# ncu lists a range as id:domain:name:type:payload:…
_NUMBER = re.compile(rf":{re.escape(gpu_work.DOMAIN)}:[^:]*:Uint64:(\d+):")
# A CUDA graph's launch makes it fail either while it records the range or while it replays it.
_REFUSED = re.compile('invalid capture range|Failed to profile "range"')
# With these every range fails, whatever it holds.
_NO_COUNTERS = re.compile("ERR_NVGPUCTRPERM|driver resource was unavailable")
_WHOLE = KernelName(RANGE, RANGE, RANGE)


def _communication() -> str:
    """A pattern for the kernels that would hang in a replay."""
    return "|".join(_library.shared_list("communication"))


def start_range(name: str, argb: int | None, number: int) -> Callable[[], None]:
    """ncu does not quote a name, so it gets only plain characters."""
    return gpu_work.start_range(
        re.sub(r"[^\w .+=-]", "_", name, flags=re.ASCII)[:100], argb, number
    )


class Task(NamedTuple):
    # How many of the benchmark's configs to run, from the first.
    configs: int
    # The annotations that ncu is not shown.
    hidden: frozenset[str] = frozenset()
    # ncu says nothing of the kernels that its filter leaves out, unless it leaves out all: then it
    # lists them. A census has it do that, to find those that communicate without touching one.
    is_census: bool = False


class Session:
    def __init__(self, ncu: Ncu, options: Options, stem: str, task: Task) -> None:
        self.ncu, self._options, self.task = ncu, options, task
        # With range replay in a relaunched script, the last annotation that ncu was shown.
        self.last_opened: str | None = None
        self.report, self.log = Path(f"{stem}.ncu-rep"), Path(f"{stem}.log")
        self._metrics = list(dict.fromkeys([*options.metrics, DURATION]))
        # An older one would be taken for this benchmark's.
        self.report.unlink(missing_ok=True)
        self.log.unlink(missing_ok=True)

    def arguments(self) -> list[str]:
        options = self._options
        chosen = {
            "config-file": "off",
            "nvtx-include": f"regex:{gpu_work.DOMAIN}@.+",
            "metrics": ",".join(self._metrics),
            "replay-mode": options.replay_mode,
            "cache-control": options.cache_control,
            "clock-control": options.clock_control,
            # It expands % in a file's name.
            "log-file": str(self.log).replace("%", "%%"),
            "export": str(self.report).replace("%", "%%"),
        }
        if self.task.is_census:
            chosen |= {"replay-mode": "kernel", "clock-control": "none"}
        if chosen["replay-mode"] == "kernel":
            wanted = "^$" if self.task.is_census else f"(?i)^(?!.*({_communication()}))"
            chosen |= {"kernel-name-base": "mangled", "kernel-name": f"regex:{wanted}"}
        if self.ncu.version >= (2025, 3):
            # Each of PyTorch's modules would add megabytes.
            chosen["import-sass"] = "no"
        return [word for name, value in chosen.items() for word in (f"--{name}", value)]

    def _logged(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def refusal(self) -> str | None:
        """What ncu said, if it ended the script because of what one range holds."""
        log = self._logged()
        is_refused = _REFUSED.search(log) and not _NO_COUNTERS.search(log)
        return errors_in(log) if is_refused and self._options.replay_mode == "range" else None

    def communication(self) -> list[KernelName] | None:
        """What a census found, or `None` if ncu did not say."""
        _, said, rest = self._logged().partition("No kernels were profiled")
        listed = re.findall(rf"^\d+\. (.*(?:{_communication()}).*)", rest, re.I | re.M)
        return list(_readable(listed).values()) if said else None

    def failure(self, status: int | None) -> ProfilerException | None:
        reason = errors_in(self._logged())
        if not reason and not status:
            return None
        return ProfilerException(f"ncu failed: {reason or f'status {status}'} (see {self.log})")

    def read(self) -> tuple[Work, dict[str, str]]:
        """Each annotation's work, and each metric's unit. There is no report without a kernel."""
        work = Work(defaultdict(list), defaultdict(list))
        if not self.report.exists():
            return work, {}
        output = self.ncu.ask(
            *("--import", str(self.report), "--config-file", "off", "--csv", "--page", "raw"),
            *("--print-units", "base", "--print-kernel-base", "mangled"),
            *("--metrics", ",".join(self._metrics)),
            timeout=None,
        )
        table = csv.DictReader(it for it in output.splitlines() if it.startswith('"'))
        units, rows = next(table, {}), list(table)
        if missing := [name for name in self._metrics if name not in units]:
            raise ProfilerException(f"ncu gave no value of {', '.join(missing)} (see {self.log})")
        column = next((it for it in units if "Start/Stop_Range" in it), "")
        listed = list(dict.fromkeys(row["Kernel Name"] for row in rows))
        is_whole, end = self._options.replay_mode == "range", 0
        names = dict.fromkeys(listed, _WHOLE) if is_whole else _readable(listed)
        for row in rows:
            values = {name: _number(row[name]) for name in self._metrics}
            kernel, ns = names[row["Kernel Name"]], values[DURATION]
            if math.isnan(ns):
                raise ProfilerException(f"ncu could not measure {kernel.short} (see {self.log})")
            # It runs them one at a time.
            start, end = end, end + round(ns)
            for number in map(int, _NUMBER.findall(row.get(column, ""))):
                work.operations[number].append(Operation(start, end, int(row["Device"]), kernel))
                work.readings[number].append(Reading.weighted(kernel, values, ns))
        return work, {name: units[name] for name in self._metrics}


def _readable(mangled: list[str]) -> dict[str, KernelName]:
    readable = mangled and _library.helper(kernel_names=mangled)
    pairs = zip(mangled, readable or zip(mangled, mangled, strict=True), strict=True)
    return {name: KernelName(short, full, name) for name, (short, full) in pairs}


def _number(text: str) -> float:
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return math.nan
