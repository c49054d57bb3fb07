"""A sweep as the raw and the processed table. The columns that Nsight Python lacks come last."""

from __future__ import annotations

import csv
import math
import numbers
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ... import _csv
from ...exceptions import InvalidArgumentError
from ..gpu import driver
from ..options import configs
from ..options.collectors import CollectionScope, InfoCollector
from ..runs.figures import Figures, geometric_mean
from ..runs.samples import Sample, name_of
from ..runs.sweep import Sweep

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

_SOURCE = ["Kernel", "GPU", "Host", "ComputeClock", "MemoryClock", "Unit"]
_FIGURES = ["AvgValue", "StdDev", "MinValue", "MaxValue", "NumRuns"]
_SPREAD = ["CI95_Lower", "CI95_Upper", "RelativeStdDevPct", "StableMeasurement", "Normalized"]
_STATE = ["MeasuredComputeClock", "Throttled"]
_OTHERS = ["Annotation", "Value", "Metric", "NormalizationValue", "Geomean", "Transformed"]
_SUMS = ["_Avg", "_Std", "_Min", "_Max"]
_STABLE_BELOW = 0.02


def check_names(parameters: list[str], collectors: list[InfoCollector]) -> None:
    names = [*_SOURCE, *_FIGURES, *_SPREAD, *_STATE, *_OTHERS, "MedianValue", "Run", *parameters]
    names += [it.name + suffix for it in collectors for suffix in ["", *_SUMS]]
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidArgumentError(
                f"two columns would be called {name}; rename that parameter or info collector"
            )


def _source(sweep: Sweep, sample: Sample, metric: str) -> Row:
    device, gpu = sample.device, [None] * 3
    if device is not None:
        clocks = (
            driver.attribute(device, it) for it in [driver.CLOCK_KHZ, driver.MEMORY_CLOCK_KHZ]
        )
        gpu = [driver.name(device), *clocks]  # type: ignore[list-item]
    values = [sample.kernel, gpu[0], os.uname().nodename, *gpu[1:], sweep.units[metric]]
    transformed = metric not in sweep.options.metrics and name_of(sweep.options.derive_metric)
    named = {"Annotation": sample.annotation, "Metric": metric, "Transformed": transformed}
    return named | dict(zip(_SOURCE, values, strict=True))


def raw(sweep: Sweep) -> tuple[list[str], list[Row]]:
    """A row for each metric, config, annotation and run."""
    rows = [
        _source(sweep, sample, metric)
        | sample.info
        | point.cells
        | {"Value": sample.values.get(metric, math.nan), "Run": sample.run}
        | dict(zip(_STATE, sample.state, strict=True))
        for metric in sweep.units
        for point in sweep.points
        for samples in point.samples.values()
        for sample in samples
    ]
    info = [collector.name for collector in sweep.options.info_collectors]
    listed = ["Annotation", "Value", "Metric", *_SOURCE, *info, *sweep.parameters]
    return [*listed, "Transformed", "Run", *_STATE], rows


def _suffixes(sweep: Sweep, collector: InfoCollector) -> list[str]:
    """Those of its columns in the processed table. The empty one is for its first value."""
    samples = (it for point in sweep.points for each in point.samples.values() for it in each)
    kinds = {type(sample.info[collector.name]) for sample in samples} - {type(None)}
    is_numeric = bool(kinds) and all(issubclass(kind, numbers.Real) for kind in kinds)
    if collector.scope is CollectionScope.ONCE or not is_numeric:
        return [""]
    return ["", *_SUMS] if bool in kinds else _SUMS


def _info(samples: list[Sample], info: dict[str, list[str]]) -> Iterator[tuple[str, Any]]:
    for name, suffixes in info.items():
        values = [it.info[name] for it in samples if it.info[name] is not None]
        yield name, values[0] if values else None
        if any(suffixes):
            _, mean, deviation, least, _, most, _ = Figures.of(map(float, values))
            yield from zip((name + it for it in _SUMS), [mean, deviation, least, most], strict=True)


def _statistics(figures: Figures) -> Row:
    relative = figures.relative_deviation()
    return {
        "AvgValue": figures.mean,
        "StdDev": figures.deviation,
        "MinValue": figures.least,
        "MaxValue": figures.most,
        "NumRuns": figures.runs,
        "CI95_Lower": figures.mean - figures.margin,
        "CI95_Upper": figures.mean + figures.margin,
        "RelativeStdDevPct": 100 * relative,
        "StableMeasurement": None if math.isnan(relative) else relative < _STABLE_BELOW,
        "MedianValue": figures.median,
    }


def _state(samples: list[Sample]) -> Row:
    clocks = (it.state.clock_khz for it in samples if it.state.clock_khz is not None)
    throttled = {sample.state.is_throttled for sample in samples} - {None}
    values = [Figures.of(clocks).mean, any(throttled) if throttled else None]
    return dict(zip(_STATE, values, strict=True))


def processed(sweep: Sweep) -> tuple[list[str], list[Row]]:
    """A row for each metric, config and annotation."""
    baseline, rows = sweep.options.normalize_against, []
    info = {it.name: _suffixes(sweep, it) for it in sweep.options.info_collectors}
    series = defaultdict(list)
    for metric in sweep.units:
        for point in sweep.points:
            divisor = point.figures(baseline, metric).mean if baseline is not None else 1.0
            for annotation, samples in point.samples.items():
                typical = next((it for it in samples if it.kernel), samples[0])
                row = _source(sweep, typical, metric) | point.cells | dict(_info(samples, info))
                row |= _statistics(point.figures(annotation, metric).over(divisor))
                row |= _state(samples)
                row |= {
                    "Normalized": baseline is not None and baseline,
                    "NormalizationValue": divisor,
                }
                rows.append(row)
                series[metric, annotation].append(row)
    for members in series.values():
        mean = geometric_mean(row["AvgValue"] for row in members)
        for row in members:
            row["Geomean"] = mean
    collected = [name + it for name, suffixes in info.items() for it in suffixes]
    listed = ["Annotation", "Metric", *sweep.parameters, *_FIGURES, *_SOURCE, *collected, *_SPREAD]
    listed += ["NormalizationValue"] * (baseline is not None)
    return [*listed, "Geomean", "Transformed", "MedianValue", *_STATE], rows


def to_frame(columns: list[str], rows: list[Row]) -> pandas.DataFrame:
    import pandas

    def series(column: str) -> Any:
        values = [row[column] for row in rows]
        if column in ("StableMeasurement", "Throttled"):
            return pandas.Series(values, dtype="boolean")
        is_plain = all(isinstance(value, str | numbers.Number | None) for value in values)
        return pandas.Series(values, dtype=None if is_plain else object)

    return pandas.DataFrame({column: series(column) for column in columns})


def _text(value: Any) -> Any:
    if value is None or isinstance(value, numbers.Number):
        return "" if value != value else value
    return _csv.escaped(configs.label(value) if callable(value) else str(value))


def write_csv(sweep: Sweep, prefix: str) -> list[str]:
    paths = []
    for kind, (columns, rows) in {"profiled": raw(sweep), "processed": processed(sweep)}.items():
        paths.append(f"{prefix}{kind}_data-{sweep.file_name()}.csv")
        with open(paths[-1], "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            writer = csv.writer(file)
            writer.writerow(map(_csv.escaped, columns))
            writer.writerows([_text(row[column]) for column in columns] for row in rows)
    return paths
