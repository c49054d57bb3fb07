"""Finds Nsight Compute's command, and asks it what it has."""

from __future__ import annotations

import csv
import dataclasses
import glob
import os
import re
import shutil
import subprocess

from ..._library import shared_list
from ...exceptions import InvalidArgumentError, NCUNotAvailableError, ProfilerException

OLDEST, OLDEST_TO_ATTACH = (2024, 3), (2026, 2, 1)
_QUERY_TIMEOUT_S = 120
_NO_PERMISSION = (
    "this user may not read the GPU's counters. Run as root (in a container, with --cap-add "
    "SYS_ADMIN), or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in "
    "/etc/modprobe.d and reboot"
)


def _candidates() -> list[str]:
    if chosen := os.environ.get("KERNTALLY_NCU"):
        return [chosen]
    toolkits = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")])
    alone = sorted(glob.glob("/opt/nvidia/nsight-compute/*/ncu"), reverse=True)
    return ["ncu", *(f"{it}/bin/ncu" for it in [*toolkits, "/usr/local/cuda"]), *alone]


def errors_in(log: str) -> str:
    """What went wrong, from ncu's output."""
    if "ERR_NVGPUCTRPERM" in log:
        return _NO_PERMISSION
    # One may follow a line of progress.
    lines = (it.partition("==ERROR==")[2].strip() for it in log.splitlines() if "==ERROR==" in it)
    return " ".join(list(dict.fromkeys(lines))[:5])


@dataclasses.dataclass
class Ncu:
    path: str
    # As it was before anything was loaded into this process.
    environment: dict[str, str]
    version: tuple[int, ...] = ()
    _known: set[str] = dataclasses.field(default_factory=set)

    @classmethod
    def find(cls) -> Ncu:
        path = next(filter(None, map(shutil.which, _candidates())), None)
        if path is None:
            raise NCUNotAvailableError(
                f"Nsight Compute was not found as {', '.join(_candidates())}. Install it, name it "
                "in KERNTALLY_NCU, or use Tool.CUPTI, which has counters too"
            )
        ncu = cls(os.path.abspath(path), dict(os.environ))
        try:
            found = re.search(r"Version (\d+(\.\d+)+)", ncu.ask("--version"))
        except ProfilerException as error:
            raise NCUNotAvailableError(str(error)) from None
        ncu.version = tuple(map(int, found[1].split("."))) if found else ()
        if ncu.version < OLDEST:
            raise NCUNotAvailableError(
                f"{path} is too old: it is {found[1] if found else 'of no known version'}, and "
                f"Tool.NCU needs Nsight Compute {OLDEST[0]}.{OLDEST[1]} or later"
            )
        return ncu

    def ask(self, *arguments: str, timeout: float | None = _QUERY_TIMEOUT_S) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                # It groups digits as the locale does.
                env=self.environment | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ProfilerException(f"cannot run {self.path}: {error}") from None
        if done.returncode:
            reason = errors_in(done.stdout + done.stderr) or f"status {done.returncode}"
            raise ProfilerException(f"`ncu {arguments[0]}` failed: {reason}")
        return done.stdout

    def _names(self, *arguments: str) -> list[str]:
        output = self.ask("--query-metrics", "--csv", *arguments)
        if reason := errors_in(output):
            raise ProfilerException(f"ncu cannot list this GPU's metrics: {reason}")
        return [row[0] for row in csv.reader(output.splitlines()) if len(row) > 1][1:]

    def _forms(self, bases: list[str]) -> list[str]:
        return self._names("--query-metrics-mode", "suffix", "--metrics", ",".join(bases))

    def check(self, metrics: list[str]) -> None:
        """ncu itself would run everything, and give no value."""
        # `--query-metrics` lists only counters.
        unlisted = shared_list("not_counters")
        doubtful = [it for it in metrics if it not in self._known and not it.startswith(unlisted)]
        stems = {name: re.sub(r"(__\w+)\..*", r"\1", name) for name in doubtful}
        self._known.update(self._forms(list(set(stems.values()))) if stems else [])
        for name in (it for it in doubtful if it not in self._known):
            import difflib

            bases = difflib.get_close_matches(stems[name], self._names())
            near = difflib.get_close_matches(name, self._forms(bases) if bases else [], cutoff=0)
            raise InvalidArgumentError(
                f"metrics: Nsight Compute has no metric {name!r} for this GPU"
                + f" (nearest: {', '.join(near)})" * bool(near)
                + "; `ncu --query-metrics` lists them"
            )
