"""The arguments of `analyze.kernel`."""

from __future__ import annotations

import dataclasses
import enum
import math
import os
import re
from collections.abc import Callable
from typing import Any, Literal

from ..._library import shared_list
from ...exceptions import InvalidArgumentError
from ..gpu import launches
from . import checks, collectors, configs

DURATION = "gpu__time_duration.sum"
INTENSITY = "operations_per_byte.ratio"
# For `runs="auto"`, whose time limit does not end it before there is an interval.
MIN_RUNS, MIN_RUNS_WHEN_LATE = 10, 3

Combiner = Callable[[Any, Any], Any] | Literal["sum", "busy", "span"]


class VerbosityLevel(enum.IntEnum):
    SILENT = 0
    INFO = 3
    DEBUG = 4


_OUTPUTS = dict(zip(["quiet", "progress", "verbose"], VerbosityLevel, strict=True))


@dataclasses.dataclass
class Options:
    configs: Any = None
    runs: int | Literal["auto"] = 1
    warmup: int = 1
    # In seconds, for each config under `runs="auto"`.
    time_limit: float = 3.0
    derive_metric: Callable[..., Any] | None = None
    normalize_against: str | None = None
    verbosity: VerbosityLevel = VerbosityLevel.INFO
    metrics: Any = DURATION
    ignore_kernel_list: Any = None
    clock_control: str = "none"
    cache_control: str = "all"
    replay_mode: str = "kernel"
    thermal_mode: str = "auto"
    thermal_wait: float = 10
    thermal_cont: float = math.nan
    thermal_timeout: float = 180
    thermal_device: int | None = None
    combine_kernel_metrics: Combiner | None = None
    output_prefix: str | os.PathLike[str] | None = None
    output_csv: bool = False
    info_collectors: Any = None

    def __post_init__(self) -> None:
        self.configs = None if self.configs is None else configs.listed(self.configs)
        self.metrics = [name.strip() for name in checks.names("metrics", self.metrics)]
        self.ignore_kernel_list = checks.names("ignore_kernel_list", self.ignore_kernel_list)
        self.info_collectors = collectors.listed(self.info_collectors)
        for metric in self.metrics or [""]:
            if not re.fullmatch(r"[\w.]+", metric, re.ASCII):
                raise InvalidArgumentError(
                    f"metrics must be a list of names such as {DURATION!r}, and has {metric!r}"
                )
        expanded = (shared_list(it) if it == "roofline" else [it] for it in self.metrics)
        self.metrics = list(dict.fromkeys(name for names in expanded for name in names))
        if self.runs != "auto":
            checks.at_least('runs, unless it is "auto",', self.runs, 1, is_whole=True)
        checks.at_least("warmup", self.warmup, 0, is_whole=True)
        checks.at_least("time_limit", self.time_limit, 0)
        checks.function("derive_metric", self.derive_metric)
        checks.one_of("verbosity", self.verbosity, list(VerbosityLevel))
        checks.one_of("clock_control", self.clock_control, ["none", "base"])
        checks.one_of("cache_control", self.cache_control, ["all", "none"])
        checks.one_of("replay_mode", self.replay_mode, ["kernel", "range"])
        if not isinstance(self.normalize_against, str | None):
            raise InvalidArgumentError("normalize_against must be the name of an annotation")
        if not isinstance(self.output_prefix, str | os.PathLike | None):
            raise InvalidArgumentError("output_prefix must be the start of a path")
        if self.combine_kernel_metrics is not None and not callable(self.combine_kernel_metrics):
            ways = ["sum", "busy", "span"]
            checks.one_of("combine_kernel_metrics", self.combine_kernel_metrics, ways)
        if self.counters():
            self.check_range_is_whole("counters")
        self._check_thermal()

    def check_range_is_whole(self, why: str) -> None:
        if self.replay_mode == "range" and self.ignore_kernel_list:
            raise InvalidArgumentError(
                f'with {why}, replay_mode="range" cannot leave out those of ignore_kernel_list'
            )

    def _check_thermal(self) -> None:
        checks.one_of("thermal_mode", self.thermal_mode, ["auto", "manual", "off"])
        checks.at_least("thermal_wait", self.thermal_wait, 0)
        if self.thermal_cont is math.nan:
            self.thermal_cont = 20 if self.thermal_wait < 20 else self.thermal_wait + 10
        for name in ["thermal_cont", "thermal_timeout"]:
            checks.at_least(name, getattr(self, name), 0)
        if self.thermal_cont <= self.thermal_wait:
            raise InvalidArgumentError(
                f"thermal_cont ({self.thermal_cont}) must be above thermal_wait "
                f"({self.thermal_wait}): both are margins to the throttling temperature"
            )
        if self.thermal_device is not None:
            checks.at_least("thermal_device", self.thermal_device, 0, is_whole=True)

    def counters(self) -> list[str]:
        return [name for name in self.metrics if name not in [DURATION, *self.launch_metrics()]]

    def launch_metrics(self) -> list[str]:
        return [name for name in self.metrics if name.startswith(launches.PREFIX)]

    def depends_on_timing(self) -> bool:
        """Whether a wait inside an annotation would change its value."""
        return self.replay_mode == "range" or self.combine_kernel_metrics in ("busy", "span")

    def for_report(self) -> dict[str, object]:
        def plain(value: object) -> object:
            return getattr(value, "__name__", None) or getattr(value, "name", value)

        settings = {name: plain(value) for name, value in vars(self).items() if name != "configs"}
        return settings | {
            "info_collectors": [collector.name for collector in self.info_collectors],
            "output_prefix": self.output_prefix and os.fspath(self.output_prefix),
        }


def with_older_spellings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Gives today's names. `None` stands for the default."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if "output" in given:
        checks.one_of("output", given["output"], _OUTPUTS)
    older: dict[str, tuple[str, Callable[[Any], object]]] = {
        "metric": ("metrics", lambda metric: metric),
        "output": ("verbosity", _OUTPUTS.get),
        "thermal_control": ("thermal_mode", lambda is_on: "auto" if is_on else "off"),
    }
    known = [*(field.name for field in dataclasses.fields(Options)), *older]
    for name in arguments:
        checks.one_of("analyze.kernel", name, known, "its arguments")
    for old, (new, convert) in older.items():
        if old in given and new in given:
            raise InvalidArgumentError(f"{old} is an older spelling of {new}; give only {new}")
        if old in given:
            given[new] = convert(given.pop(old))
    return given
