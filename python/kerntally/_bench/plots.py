"""Draws a benchmark's results. It keeps out of pyplot, whose figures and backend are the user's."""

from __future__ import annotations

import io
import math
import statistics
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from .._library import KerntallyWarning
from .._tables import printable
from . import configs, frames
from .figures import geometric_mean
from .frames import Row
from .options import DURATION, VerbosityLevel
from .plot_options import PlotOptions
from .progress import is_in_notebook
from .results import ProfileResults
from .sweep import Sweep

if TYPE_CHECKING:
    from .benchmark import Benchmark

_MARKERS = "osD^vPX"
_HATCHES = ["", "//", "..", "xx"]
_DOTS_IN_INCH, _CHARACTERS_IN_INCH = 150, 11


class Value(NamedTuple):
    mean: float = math.nan
    # Half the width of its 95% interval.
    margin: float = math.nan


def _distinct(labels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(labels))


def _values_of(row: Row, keys: list[str], with_names: bool) -> str:
    parts = (
        f"{key}={configs.label(row[key])}" if with_names else configs.label(row[key])
        for key in keys
    )
    return printable(", ".join(parts))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class _Chart:
    def __init__(self, sweep: Sweep, options: PlotOptions) -> None:
        self.sweep, self.options, self.metric = sweep, options, options.metric or DURATION
        self.rows = [row for row in frames.processed(sweep)[1] if row["Metric"] == self.metric]
        taken = [*options.row_panels, *options.col_panels, *options.variant_fields]
        free = [name for name in sweep.parameters if name not in taken]
        varying = [it for it in free if len({configs.label(row[it]) for row in self.rows}) > 1]
        self.x_keys: list[str] = options.x_keys or varying or free
        self.series = _distinct(map(self.series_of, self.rows))
        palette = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", ["C0"])
        self.colors: list[str] = palette

    def series_of(self, row: Row) -> str:
        fields, chosen = self.options.variant_fields, self.options.variant_annotations
        is_split = fields and (not chosen or row["Annotation"] in chosen)
        name = printable(row["Annotation"])
        return f"{name} ({_values_of(row, fields, with_names=True)})" if is_split else name

    def y_label(self) -> str:
        if self.options.ylabel is not None:
            return self.options.ylabel
        baseline, unit = self.sweep.options.normalize_against, self.sweep.units.get(self.metric)
        counts = sorted({row["NumRuns"] for row in self.rows} - {0}) or [0]
        runs = f"{counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1)
        what = f" relative to {baseline}" if baseline is not None else f" ({unit})" * bool(unit)
        how = "1 run" if counts == [1] else f"mean of {runs} runs, 95% interval"
        return f"{printable(self.metric + what)}\n{how}"

    def figure(self) -> Figure:
        options = self.options
        downs, acrosses = (
            _distinct(_values_of(row, keys, with_names=True) for row in self.rows) or [""]
            for keys in (options.row_panels, options.col_panels)
        )
        size = options.plot_width * len(acrosses), options.plot_height * len(downs)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(downs), len(acrosses), squeeze=False)
        panels: dict[tuple[str, ...], list[Row]] = {}
        for row in self.rows:
            keys = (options.row_panels, options.col_panels)
            panels.setdefault(
                tuple(_values_of(row, it, with_names=True) for it in keys), []
            ).append(row)
        handles: dict[str, Any] = {}
        for down, line in zip(downs, grid, strict=True):
            for across, axes in zip(acrosses, line, strict=True):
                axes.set_title(", ".join(filter(None, [down, across])), fontsize="medium")
                handles |= self.draw(axes, panels.get((down, across), []))
            line[0].set_ylabel(self.y_label())
        figure.suptitle(printable(self.sweep.name) if options.title is None else options.title)
        names = [name for name in self.series if name in handles]
        longest = max(map(len, names), default=0) + 7
        columns = max(1, min(len(names), int(size[0] * _CHARACTERS_IN_INCH / longest)))
        legend = figure.legend(
            [handles[it] for it in names],
            ["x"] * len(names),
            loc="outside lower center",
            ncols=columns,
            frameon=False,
        )
        # Given at once, a name that starts with `_` would be left out.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)
        return figure

    def values(self, rows: list[Row], ticks: list[str], series: str) -> list[Value]:
        """Configs that differ only in what the plot does not show are averaged."""
        at: dict[str, list[Row]] = {}
        for row in rows:
            if self.series_of(row) == series and not math.isnan(row["AvgValue"]):
                at.setdefault(_values_of(row, self.x_keys, with_names=False), []).append(row)

        def value(members: list[Row]) -> Value:
            margins = (row["CI95_Upper"] - row["AvgValue"] for row in members)
            mean = statistics.fmean(row["AvgValue"] for row in members)
            return Value(mean, math.hypot(*margins) / len(members))

        values = [value(at[tick]) if tick in at else Value() for tick in ticks]
        known = [it.mean for it in values if not math.isnan(it.mean)]
        if self.options.show_aggregate:
            combine = statistics.fmean if self.options.show_aggregate == "avg" else geometric_mean
            values.append(Value(combine(known)) if known else Value())
        return values

    def draw(self, axes: Any, rows: list[Row]) -> dict[str, Any]:
        """Returns each series' mark for the legend."""
        options, handles = self.options, {}
        ticks = _distinct(_values_of(row, self.x_keys, with_names=False) for row in rows)
        present = _distinct(map(self.series_of, rows))
        for position, series in enumerate(present):
            style, values = self.series.index(series), self.values(rows, ticks, series)
            color = self.colors[style % len(self.colors)]
            means, margins = [it.mean for it in values], [it.margin for it in values]
            places: list[float] = list(range(len(values)))
            if options.plot_type == "bar":
                width, hatch = (
                    0.8 / len(present),
                    _HATCHES[style // len(self.colors) % len(_HATCHES)],
                )
                places = [it + (position + 0.5) * width - 0.4 for it in places]
                handles[series] = axes.bar(places, means, width, color=color, hatch=hatch)
            else:
                look = {
                    "color": color,
                    "marker": _MARKERS[style % len(_MARKERS)],
                    "markersize": 4.5,
                }
                (handles[series],) = axes.plot(places[: len(ticks)], means[: len(ticks)], **look)
                axes.plot(places[len(ticks) :], means[len(ticks) :], linestyle="none", **look)
            ink = "0.2" if options.plot_type == "bar" else color
            axes.errorbar(places, means, margins, fmt="none", ecolor=ink, elinewidth=1, capsize=2.5)
            for place, (mean, margin) in zip(places, values, strict=True):
                if options.annotate_points and math.isfinite(mean):
                    top = place, mean + (0 if math.isnan(margin) else margin)
                    is_upright = (
                        options.plot_type == "bar"
                        and len(values) * len(present) > 2 * options.plot_width
                    )
                    axes.annotate(
                        _number(mean),
                        top,
                        (0, 4),
                        textcoords="offset points",
                        ha="center",
                        fontsize="x-small",
                        color=ink,
                        rotation=90 * is_upright,
                    )
        self.finish(axes, ticks)
        return handles

    def finish(self, axes: Any, ticks: list[str]) -> None:
        options = self.options
        if options.show_aggregate and ticks:
            axes.axvline(len(ticks) - 0.5, color="0.6", linewidth=0.8, linestyle=":")
            ticks = [*ticks, options.show_aggregate]
        if self.sweep.options.normalize_against is not None:
            axes.axhline(1, color="0.5", linewidth=0.8, linestyle="--", zorder=0.8)
        room = options.plot_width * _CHARACTERS_IN_INCH
        is_crowded = len(ticks) * (max(map(len, ticks), default=0) + 2) > room
        every = math.ceil(len(ticks) / (room / 3)) or 1
        shown = range((len(ticks) - 1) % every, len(ticks), every)
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(shown, [ticks[index] for index in shown], **slant)
        axes.set_xlim(-0.5, max(len(ticks), 1) - 0.5)
        axes.set_xlabel(", ".join(self.x_keys))
        axes.margins(y=0.15 if options.annotate_points else 0.06)
        if all(not row["AvgValue"] < 0 for row in self.rows):
            axes.update_datalim([(0, 0)])
            axes.autoscale_view(scalex=False)
            axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.grid(axis="y", color="0.9")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)


def show(results: ProfileResults, options: PlotOptions, benchmark: Benchmark) -> None:
    """A plot that cannot be saved does not cost the results."""
    sweep = results._sweep
    annotations = {name for point in sweep.points for name in point.samples}
    for name in set(options.variant_annotations) - annotations:
        message = f"variant_annotations has {name!r}, which is not one of {sorted(annotations)}"
        warnings.warn(message, KerntallyWarning, stacklevel=3)
    # Names are text, even with a `$` in them.
    with matplotlib.rc_context({"text.parse_math": False}):
        chart = _Chart(sweep, options)
        figure = chart.figure()
    if options.print_data:
        columns = [
            "Annotation",
            *sweep.parameters,
            "AvgValue",
            "CI95_Lower",
            "CI95_Upper",
            "NumRuns",
        ]
        print(frames.to_frame(columns, chart.rows).to_string(index=False))
    if options.plot_callback:
        options.plot_callback(figure)
    try:
        options.filename.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(options.filename, dpi=_DOTS_IN_INCH)
    except OSError as error:
        warnings.warn(f"cannot write the plot: {error}", KerntallyWarning, stacklevel=3)
    else:
        if benchmark.options.verbosity >= VerbosityLevel.INFO:
            print(printable(f"{sweep.name}: wrote {options.filename}"), file=sys.stderr)
    if is_in_notebook():
        from IPython.display import Image, display

        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=_DOTS_IN_INCH)
        display(Image(picture.getvalue(), width=int(100 * figure.get_figwidth())))
