"""Turns the work of one annotation in one run into its values."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

from ...exceptions import InvalidArgumentError, MissingUnitWarning, ProfilerException
from ..gpu import launches, nvml
from ..options import configs
from ..options.kernel import DURATION, INTENSITY, Options
from . import combining
from .gpu_work import Operation, Reading
from .run import Failure, Run

# The name of the kernel under `replay_mode="range"`.
RANGE = "range"
_MAX_NAMED = 6
_DIFFERS = "it ran other kernels when the function was called again"


@dataclasses.dataclass
class Sample:
    annotation: str
    run: int
    state: nvml.State
    info: dict[str, Any]
    # By metric. A sample that failed has none.
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    kernel: str | None = None
    device: int | None = None
    failure: Failure | None = None
    # Why its counters or launch metrics are NaN.
    uncounted: str | None = None


def _kernels(work: Iterable[Operation | Reading]) -> list[str]:
    return sorted(it.kernel.mangled for it in work if it.kernel)


def _in_order_of(kernels: list[Operation], readings: list[Reading]) -> list[Reading]:
    """Kernels on several streams need not start in the order of their launches."""
    queues: dict[str | None, deque[Reading]] = defaultdict(deque)
    for reading in readings:
        queues[reading.kernel and reading.kernel.mangled].append(reading)
    return [queues[it.kernel and it.kernel.mangled].popleft() for it in kernels]


def _listing(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MAX_NAMED]) + ", …" * (len(distinct) > _MAX_NAMED)


class Sampler:
    """For one benchmark."""

    def __init__(self, options: Options, from_records: list[str]) -> None:
        """`from_records` are the launch metrics to work out, where the tool does not read them."""
        self._options, self._from_records = options, from_records
        self._counters = [it for it in options.metrics if it not in [DURATION, *from_records]]
        self._ignored = set(options.ignore_kernel_list)
        # Of each metric that is shown: those asked for, and then the derived ones.
        self.units: dict[str, str | None] = {
            name: "ns" if name == DURATION else None for name in options.metrics
        }
        self.units.update({name: launches.unit(name) for name in from_records})

    def samples(
        self, run: Run, index: int, config: configs.Config, work: dict[int, list[Operation]]
    ) -> list[Sample]:
        samples = []
        for name, annotated in run.annotations.items():
            sample = Sample(name, index, run.state, run.info | annotated.info)
            sample.failure = annotated.failure
            if sample.failure is None and annotated.skipped:
                sample.uncounted = annotated.skipped
            elif sample.failure is None:
                # One name inside itself gives its work to the inner one alone.
                timed = self._measure(
                    sample, [work.get(it, []) for it in annotated.numbers], config
                )
                self._count(sample, annotated.readings, timed)
                sample.values |= self._derive(sample.values, config)
            samples.append(sample)
        return samples

    def _measure(
        self, sample: Sample, parts: list[list[Operation]], config: configs.Config
    ) -> list[Operation]:
        is_whole = self._options.replay_mode == "range"
        kept = [[it for it in part if self._counts(it, is_whole)] for part in parts]
        operations = sorted((it for part in kept for it in part), key=lambda it: it.start)
        names = [it.kernel.short if it.kernel else "(copy or memset)" for it in operations]
        where = f"{sample.annotation!r} with {configs.describe(config)}"
        if not operations:
            raise ProfilerException(f"{where} ran no kernel: {self._why_none(parts)}")
        combiner = "span" if is_whole else self._options.combine_kernel_metrics
        if combiner is None and len(operations) > 1:
            raise InvalidArgumentError(
                f"{where} ran {len(operations)} kernels ({_listing(names)}). Give "
                'combine_kernel_metrics="sum", "busy", "span" or a function, or name the others '
                "in ignore_kernel_list"
                + ". With warmup=0, autotuning counts too"
                * (not self._options.warmup)
            )
        if combiner == "span":
            ns = sum(combining.span(part) for part in kept if part)
        elif combiner == "busy":
            ns = combining.busy(operations)
        else:
            ns = sum(it.end - it.start for it in operations)
        sample.kernel = RANGE if is_whole else "|".join(names)
        sample.device, sample.values = operations[0].device, {DURATION: float(ns)}
        return operations

    def _count(self, sample: Sample, readings: list[Reading], timed: list[Operation]) -> None:
        """A sum that lacks a kernel would be wrong, so one that was skipped makes all NaN."""
        kernels = [it for it in timed if it.kernel]
        launched = self._launched(sample, kernels) if self._from_records else []
        counted = self._counted(sample, readings, kernels) if self._counters else []
        for metrics, each in [(self._from_records, launched), (self._counters, counted)]:
            for metric in metrics:
                sample.values[metric] = combining.by_kind(metric, each) if each else math.nan
        combine = self._options.combine_kernel_metrics
        if not callable(combine) or self._options.replay_mode == "range":
            return
        tables: list[dict[str, float]] = [{} for _ in kernels]
        for index, (table, kernel) in enumerate(zip(tables, kernels, strict=True)):
            for each in filter(None, [launched, counted]):
                table.update(each[index].values or {})
            table[DURATION] = float(kernel.end - kernel.start)
        metrics = self._options.metrics
        rows = [[table.get(it, math.nan) for it in metrics] for table in tables]
        for metric, value in zip(metrics, combining.by_function(combine, rows), strict=True):
            if metric in tables[0] and metric != INTENSITY:
                sample.values[metric] = value

    def _launched(self, sample: Sample, kernels: list[Operation]) -> list[Reading]:
        """The launch metrics of each kernel, or of none."""
        readings = []
        for start, end, _, kernel, launch in kernels:
            if launch is None:
                sample.uncounted = "a graph that is timed whole has no launch metrics"
                return []
            values = {metric: launches.value(metric, launch) for metric in self._from_records}
            readings.append(Reading.weighted(kernel, values, end - start))
        if not readings:
            sample.uncounted = "it ran no kernel, so it has no launch metrics"
        return readings

    def _counted(
        self, sample: Sample, readings: list[Reading], kernels: list[Operation]
    ) -> list[Reading]:
        """The counters of each kernel in turn, or of the whole range, or none."""
        kept = [it for it in readings if not (it.kernel and self._ignored & it.kernel.spellings())]
        is_whole = self._options.replay_mode == "range"
        is_alike = bool(kept) if is_whole else _kernels(kept) == _kernels(kernels)
        skipped = next(filter(None, (it.skipped for it in kept)), None)
        if skipped or not is_alike:
            sample.uncounted = skipped or _DIFFERS
            return []
        return kept if is_whole else _in_order_of(kernels, kept)

    def _counts(self, operation: Operation, with_copies: bool) -> bool:
        kernel = operation.kernel
        return (
            with_copies
            if kernel is None
            else not (self._ignored and self._ignored & kernel.spellings())
        )

    def _why_none(self, parts: list[list[Operation]]) -> str:
        if any(it.kernel for part in parts for it in part):
            return "ignore_kernel_list names all that it ran"
        if any(parts):
            return 'it ran only copies or memsets, which replay_mode="range" measures'
        return (
            "launch one inside the annotation, and for a CUDA graph put that around the replay. "
            'To leave an annotation unmeasured, give it domain="any name"'
        )

    def _derive(self, measured: dict[str, float], config: configs.Config) -> dict[str, float]:
        derive = self._options.derive_metric
        if derive is None:
            return {}
        try:
            result = derive(*map(measured.get, self._options.metrics), *config.values())
        except Exception as error:
            message = f"derive_metric failed with {configs.describe(config)}: {error!r}"
            raise ProfilerException(message) from error
        results = result if isinstance(result, Mapping) else {name_of(derive): result}
        values = {}
        for metric, outcome in results.items():
            if not isinstance(metric, str) or metric in measured:
                raise InvalidArgumentError(f"derive_metric cannot call a metric {metric!r}")
            is_pair = isinstance(outcome, tuple) and len(outcome) == 2
            value, unit = outcome if is_pair else (outcome, None)
            values[metric] = _number(value)
            if metric not in self.units and unit is None:
                message = f"derive_metric gave {metric} no unit; return (value, unit)"
                warnings.warn(message, MissingUnitWarning, stacklevel=2)
            self.units.setdefault(metric, unit and str(unit))
        return values


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or name_of(getattr(function, "func", type(function)))


def _number(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"derive_metric must give a number, not {value!r}") from None
