"""Adds up `hardware.csv` by module and backend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from .. import _library, _tables
from .._csv import Row
from ._scope import Tags, tags_of

_WHOLE_RUN = Tags("(whole run)")
# The heading, the column of `hardware.csv`, and how to show it.
_FIGURES = [
    ("peak memory", "memory_peak_bytes", 1e-6, "MB"),
    ("mean use", "utilization_mean_percent", 1, "%"),
    ("peak use", "utilization_peak_percent", 1, "%"),
    ("mean power", "power_mean_w", 1, "W"),
    ("peak power", "power_peak_w", 1, "W"),
    ("energy", "energy_j", 1, "J"),
    ("peak host memory", "resident_peak_bytes", 1e-6, "MB"),
]


class _Figure:
    def __init__(self) -> None:
        self.peak = self.total = self.weighted = self.time = 0.0

    def add(self, value: float, time: float) -> None:
        self.peak, self.total = max(self.peak, value), self.total + value
        self.weighted, self.time = self.weighted + value * time, self.time + time

    def value(self, column: str) -> float:
        if "_mean_" in column:
            return self.weighted / self.time if self.time else self.peak
        return self.peak if "_peak_" in column else self.total


class Summary:
    def __init__(self) -> None:
        self._figures: dict[Tags, dict[str, _Figure]] = {}

    def add(self, ranges: Iterable[Row], hardware: Iterable[Row]) -> None:
        """A row includes its children, so only the outermost scope with some tags counts."""
        tags, outermost = {"": Tags()}, {"": _WHOLE_RUN}
        for row in ranges:
            tags[row["id"]] = tags_of(row["path"])
            if tags[row["id"]] != tags[row["parent_id"]]:
                outermost[row["id"]] = tags[row["id"]]
        for row in hardware:
            if row["range_id"] in outermost:
                figures = self._figures.setdefault(outermost[row["range_id"]], defaultdict(_Figure))
                for _, column, _, _ in _FIGURES:
                    if row[column]:
                        figures[column].add(float(row[column]), float(row["sampled_ns"] or 0))

    def text(self) -> str:
        rows = [["module", "backend", *(heading for heading, *_ in _FIGURES)]]
        for tags in sorted(self._figures, key=lambda tags: (tags == _WHOLE_RUN, tags)):
            figures = self._figures[tags]
            cells = (
                f"{figures[column].value(column) * scale:,.0f} {unit}" if column in figures else "-"
                for _, column, scale, unit in _FIGURES
            )
            rows.append([*(_library.printable(tag) or "-" for tag in tags), *cells])
        return _tables.grid(rows, text_columns=2) if self._figures else ""
