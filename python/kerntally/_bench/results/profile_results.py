"""What a benchmark returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...exceptions import ProfilerException
from ..options import checks, configs
from ..options.kernel import DURATION
from ..runs.sweep import Sweep
from . import frames

if TYPE_CHECKING:
    import pandas

_SHOWN = ["AvgValue", "CI95_Lower", "CI95_Upper", "Unit", "NumRuns"]


class ProfileResults:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep: Sweep | None = sweep
        self._raw: tuple[list[str], list[frames.Row]] = [], []
        self._columns, self._rows = frames.processed(sweep)
        self._name, self._parameters, self._units = sweep.name, sweep.parameters, sweep.units
        self._baseline = sweep.options.normalize_against

    def __getstate__(self) -> dict[str, Any]:
        """The options may hold lambdas, and the raw table needs the driver."""
        return vars(self) | {"_sweep": None, "_raw": self._raw_table()}

    def _raw_table(self) -> tuple[list[str], list[frames.Row]]:
        return self._raw if self._sweep is None else frames.raw(self._sweep)

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each metric, config and annotation."""
        return frames.to_frame(self._columns, self._rows)

    def to_raw_dataframe(self) -> pandas.DataFrame:
        """A row for each of their runs."""
        return frames.to_frame(*self._raw_table())

    def best(
        self,
        metric: str | None = None,
        *,
        per: Sequence[str] | None = None,
        maximize: bool | None = None,
    ) -> Any:
        """The row with the shortest time, or with the highest value of another metric.

        With `per`, some of the parameters or "Annotation", it is a frame of the best row for each
        of their values. `maximize` chooses the direction. Normalising does not change the choice.
        """
        keys = checks.names("per", per)
        metric = metric or (DURATION if DURATION in self._units else next(iter(self._units)))
        checks.one_of("metric", metric, self._units, "the metrics")
        for key in keys:
            checks.one_of("per", key, ["Annotation", *self._parameters])
        sign = -1 if (metric != DURATION if maximize is None else maximize) else 1
        groups: dict[tuple[str, ...], list[frames.Row]] = {}
        for row in self._rows:
            if row["Metric"] == metric and row["AvgValue"] == row["AvgValue"]:
                groups.setdefault(tuple(configs.label(row[key]) for key in keys), []).append(row)
        if not groups:
            raise ProfilerException(f"no run gave a value of {metric}")
        best = [
            min(group, key=lambda row: sign * row["AvgValue"] * row["NormalizationValue"])
            for group in groups.values()
        ]
        frame = frames.to_frame(self._columns, best)
        return frame if per is not None else frame.iloc[0]

    def _brief(self) -> pandas.DataFrame:
        frame = self.to_dataframe()
        if self._baseline is not None:
            frame["Unit"] = f"× {self._baseline}"
        metric = ["Metric"] * (len(self._units) > 1)
        return frame[["Annotation", *metric, *self._parameters, *_SHOWN]]

    def __repr__(self) -> str:
        from ..._library import printable

        text = self._brief().to_string(index=False, max_rows=60, float_format=_rounded)
        return "\n".join(map(printable, text.splitlines()))

    def _repr_html_(self) -> str:
        return str(self._brief().to_html(index=False, max_rows=60, float_format=_rounded))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
