"""What a benchmark returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..exceptions import ProfilerException
from . import checks, configs, frames
from .options import DURATION
from .sweep import Sweep

if TYPE_CHECKING:
    import pandas

_SHOWN = ["AvgValue", "CI95_Lower", "CI95_Upper", "Unit", "NumRuns"]


class ProfileResults:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each metric, config and annotation."""
        return frames.to_frame(*frames.processed(self._sweep))

    def to_raw_dataframe(self) -> pandas.DataFrame:
        """A row for each of their runs."""
        return frames.to_frame(*frames.raw(self._sweep))

    def best(
        self,
        metric: str = DURATION,
        *,
        per: Sequence[str] | None = None,
        maximize: bool | None = None,
    ) -> Any:
        """The row with the shortest time, or with the highest value of a derived metric.

        With `per`, some of the parameters or "Annotation", it is a frame of the best row for each
        of their values. `maximize` chooses the direction.
        """
        keys = checks.names("per", per)
        checks.one_of("metric", metric, self._sweep.units, "the metrics")
        for key in keys:
            checks.one_of("per", key, ["Annotation", *self._sweep.parameters])
        sign = -1 if (metric != DURATION if maximize is None else maximize) else 1
        columns, rows = frames.processed(self._sweep)
        groups: dict[tuple[str, ...], list[frames.Row]] = {}
        for row in rows:
            if row["Metric"] == metric and row["AvgValue"] == row["AvgValue"]:
                groups.setdefault(tuple(configs.label(row[key]) for key in keys), []).append(row)
        if not groups:
            raise ProfilerException(f"no run gave a value of {metric}")
        best = [min(group, key=lambda row: sign * row["AvgValue"]) for group in groups.values()]
        frame = frames.to_frame(columns, best)
        return frame if per is not None else frame.iloc[0]

    def _brief(self) -> pandas.DataFrame:
        frame = self.to_dataframe()
        if self._sweep.options.normalize_against is not None:
            frame["Unit"] = f"× {self._sweep.options.normalize_against}"
        metric = ["Metric"] * (len(self._sweep.units) > 1)
        return frame[["Annotation", *metric, *self._sweep.parameters, *_SHOWN]]

    def __repr__(self) -> str:
        from .._tables import printable

        text = self._brief().to_string(index=False, max_rows=60, float_format=_rounded)
        return "\n".join(map(printable, text.splitlines()))

    def _repr_html_(self) -> str:
        return str(self._brief().to_html(index=False, max_rows=60, float_format=_rounded))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
