"""Sorts a benchmark's rows into the panels, series and ticks of a plot."""

from __future__ import annotations

import math
import numbers
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from ..._library import printable
from ..options import configs
from ..options.kernel import DURATION
from ..results.frames import Row
from ..results.profile_results import ProfileResults
from ..runs.figures import geometric_mean
from .options import PlotOptions

_TIME_UNITS = {"s": 1e9, "ms": 1e6, "µs": 1e3}


class Value(NamedTuple):
    mean: float = math.nan
    # Half the width of its 95% interval.
    margin: float = math.nan


class Panel(NamedTuple):
    title: str
    ticks: list[str]
    # One for each tick, and then the aggregate if there is one.
    series: dict[str, list[Value]]
    aggregate: str | None


def _distinct(labels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(labels))


def _label(row: Row, keys: list[str], with_names: bool = True) -> str:
    return printable(", ".join(f"{key}=" * with_names + configs.label(row[key]) for key in keys))


def _mean(rows: list[Row]) -> Value:
    if not rows:
        return Value()
    margins = (row["CI95_Upper"] - row["AvgValue"] for row in rows)
    return Value(statistics.fmean(it["AvgValue"] for it in rows), math.hypot(*margins) / len(rows))


class Chart:
    def __init__(self, results: ProfileResults, options: PlotOptions) -> None:
        self._options, self._metric = options, options.metric or next(iter(results._units))
        self.baseline, self._unit = results._baseline, results._units.get(self._metric)
        self.rows = [row for row in results._rows if row["Metric"] == self._metric]
        taken = [*options.row_panels, *options.col_panels, *options.variant_fields]
        free = [name for name in results._parameters if name not in taken]
        varying = [it for it in free if len({configs.label(row[it]) for row in self.rows}) > 1]
        self._x_keys: list[str] = options.x_keys or varying or free
        self._averaged = [name for name in varying if name not in self._x_keys]
        self.series = _distinct(map(self._series_of, self.rows))
        # What the numbers that are shown are divided by. The data stay in nanoseconds.
        self.scale = 1.0
        # A time's unit is at each tick, since the axis may have a label of the user's own.
        self.tick_suffix = ""
        if self._metric == DURATION and self.baseline is None:
            most = max((row["AvgValue"] for row in self.rows if row["NumRuns"]), default=0)
            units = (it for it in _TIME_UNITS.items() if most >= it[1])
            self._unit, self.scale = next(units, ("ns", 1.0))
            self.tick_suffix = f" {self._unit}"

    def _series_of(self, row: Row) -> str:
        fields, chosen = self._options.variant_fields, self._options.variant_annotations
        is_split = fields and (not chosen or row["Annotation"] in chosen)
        return printable(row["Annotation"]) + f" ({_label(row, fields)})" * bool(is_split)

    def x_label(self) -> str:
        averaged = f" (mean over {', '.join(self._averaged)})" * bool(self._averaged)
        return ", ".join(self._x_keys) + averaged

    def y_label(self) -> str:
        counts = sorted({row["NumRuns"] for row in self.rows} - {0}) or [0]
        runs = f"{counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1)
        what = f" ({self._unit})" * bool(self._unit)
        what = what if self.baseline is None else f" relative to {self.baseline}"
        how = "1 run" if counts == [1] else f"mean of {runs} runs, 95% interval"
        return f"{printable(self._metric + what)}\n{how}"

    def panels(self) -> list[list[Panel]]:
        downs, acrosses = self._options.row_panels, self._options.col_panels
        members: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            members.setdefault((_label(row, downs), _label(row, acrosses)), []).append(row)
        return [
            [
                self._panel(", ".join(filter(None, (down, it))), members.get((down, it), []))
                for it in _distinct(place[1] for place in members)
            ]
            for down in _distinct(place[0] for place in members)
        ]

    def _panel(self, title: str, rows: list[Row]) -> Panel:
        at: dict[str, dict[str, list[Row]]] = {self._series_of(row): {} for row in rows}
        keys = self._x_keys
        if all(isinstance(row[key], numbers.Real) for row in rows for key in keys):
            rows = sorted(rows, key=lambda row: [row[key] for key in keys])
        for row in rows:
            at[self._series_of(row)].setdefault(_label(row, keys, False), []).append(row)
        ticks = _distinct(_label(row, keys, False) for row in rows)
        series = {name: [_mean(it.get(tick, [])) for tick in ticks] for name, it in at.items()}
        return Panel(title, ticks, series, self._add_aggregates(series, len(ticks)))

    def _add_aggregates(self, series: dict[str, list[Value]], ticks: int) -> str | None:
        """They cover the ticks at which all series have a value, so that they compare."""
        kind = self._options.show_aggregate
        if kind is None:
            return None
        known = [{n for n, it in enumerate(each) if it.mean == it.mean} for each in series.values()]
        shared = set(range(ticks)).intersection(*filter(None, known))
        combine = statistics.fmean if kind == "avg" else geometric_mean
        for values in series.values():
            values.append(Value(combine([values[n].mean for n in shared])) if shared else Value())
        return kind + f" of {len(shared)}" * (len(shared) < ticks)
