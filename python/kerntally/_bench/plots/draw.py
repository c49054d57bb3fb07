"""Draws a benchmark's results. It keeps out of pyplot, whose figures and backend are the user's."""

from __future__ import annotations

import io
import math
import sys
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ..._library import KerntallyWarning, printable
from ..options.kernel import VerbosityLevel
from ..results import frames
from ..results.profile_results import ProfileResults
from ..runs.progress import is_in_notebook
from .options import PlotOptions
from .series import Chart, Panel

_MARKERS = "osD^vPX"
_HATCHES = ["", "//", "..", "xx"]
_DOTS_IN_INCH, _CHARACTERS_IN_INCH, _LINES_IN_INCH = 150, 11, 4.6
_MAX_TICK, _MAX_NAME = 32, 56


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


class _Drawing:
    def __init__(self, chart: Chart, options: PlotOptions) -> None:
        self.chart, self.options = chart, options
        self.colors = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", ["C0"])
        self.handles: dict[str, Any] = {}

    def figure(self, name: str) -> Figure:
        chart, options, panels = self.chart, self.options, self.chart.panels()
        width = options.plot_width * len(panels[0])
        figure = Figure(layout="constrained")
        grid = figure.subplots(len(panels), len(panels[0]), squeeze=False)
        # The figure grows by what slanted ticks and a long legend take from the panels.
        height = 0.0
        for row, line in zip(panels, grid, strict=True):
            height += options.plot_height + max(map(self.draw, line, row))
            label = chart.y_label() if options.ylabel is None else options.ylabel
            fits = max(map(len, label.split("\n"))) < (options.plot_height - 0.6) * 13
            line[0].set_ylabel(label, fontsize="medium" if fits else "small")
        figure.suptitle(printable(name) if options.title is None else options.title)
        names = [_shortened(it, _MAX_NAME) for it in chart.series]
        columns = int(width * _CHARACTERS_IN_INCH / (max(map(len, names)) + 7))
        columns = max(1, min(len(names), columns))
        handles = [self.handles[it] for it in chart.series]
        legend = figure.legend(
            handles, ["x"] * len(names), loc="outside lower center", ncols=columns, frameon=False
        )
        # Given at once, a name that starts with `_` would be left out.
        for text, shown in zip(legend.get_texts(), names, strict=True):
            text.set_text(shown)
        figure.set_size_inches(width, height + (len(names) - 1) // columns / _LINES_IN_INCH)
        return figure

    def draw(self, axes: Any, panel: Panel) -> float:
        """Returns the inches that its ticks need beyond the usual. Each line or group of bars is a
        series with its label, for `plot_callback`."""
        count = len(panel.ticks)
        for position, (name, values) in enumerate(panel.series.items()):
            style = self.chart.series.index(name)
            ink = color = self.colors[style % len(self.colors)]
            means, places = [it.mean for it in values], [float(n) for n in range(len(values))]
            if self.options.plot_type == "bar":
                width, ink = 0.8 / len(panel.series), "0.2"
                places = [it + (position + 0.5) * width - 0.4 for it in places]
                hatch = _HATCHES[style // len(self.colors) % len(_HATCHES)]
                handle = axes.bar(places, means, width, color=color, hatch=hatch, label=name)
            else:
                look = {"color": color, "marker": _MARKERS[style % len(_MARKERS)]}
                (handle,) = axes.plot(places[:count], means[:count], ms=4.5, label=name, **look)
            self.handles[name] = handle
            lows, highs = ([it.mean + sign * it.margin for it in values] for sign in (-1, 1))
            axes.vlines(places, lows, highs, color=ink, linewidth=1)
            axes.scatter(places * 2, lows + highs, 25, marker="_", color=ink, linewidth=1)
            if self.options.plot_type == "line":
                axes.scatter(places[count:], means[count:], 20, **look)
            if self.options.annotate_points:
                self.write_values(axes, panel, name, places, ink)
        self.finish_y(axes)
        return self.finish_x(axes, panel)

    def write_values(
        self, axes: Any, panel: Panel, name: str, places: list[float], ink: str
    ) -> None:
        is_bar = self.options.plot_type == "bar"
        is_upright = is_bar and len(places) * len(panel.series) > 2 * self.options.plot_width
        for index, (mean, margin) in enumerate(panel.series[name]):
            beside = [it[index].mean for other, it in panel.series.items() if other != name]
            is_lowest = any(it > mean for it in beside) and not any(it < mean for it in beside)
            sign = -1 if is_lowest and not is_bar else 1
            if math.isfinite(mean):
                axes.annotate(
                    _number(mean / self.chart.scale),
                    (places[index], mean + sign * (0 if math.isnan(margin) else margin)),
                    (0, 4 * sign),
                    textcoords="offset points",
                    ha="center",
                    va="bottom" if sign > 0 else "top",
                    fontsize="x-small",
                    color=ink,
                    rotation=90 * is_upright,
                )

    def finish_x(self, axes: Any, panel: Panel) -> float:
        ticks = [_shortened(it, _MAX_TICK) for it in panel.ticks]
        if panel.aggregate and ticks:
            axes.axvline(len(ticks) - 0.5, color="0.6", linewidth=0.8, linestyle=":")
            ticks.append(panel.aggregate)
        room, longest = self.options.plot_width * _CHARACTERS_IN_INCH, max(map(len, ["", *ticks]))
        is_crowded = len(ticks) * (longest + 2) > room
        every = math.ceil(len(ticks) / (room / 3)) or 1
        shown = range((len(ticks) - 1) % every, len(ticks), every)
        slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(shown, [ticks[index] for index in shown], **slant)
        axes.set_xlim(-0.5, max(len(ticks), 1) - 0.5)
        axes.set_xlabel(self.chart.x_label())
        axes.set_title(_shortened(panel.title, int(room)), fontsize="medium")
        return is_crowded * max(0, longest - 8) * math.sin(math.radians(40)) / _CHARACTERS_IN_INCH

    def finish_y(self, axes: Any) -> None:
        chart, has_values = self.chart, self.options.annotate_points
        if chart.baseline is not None:
            axes.axhline(1, color="0.5", linewidth=0.8, linestyle="--", zorder=0.8)
        axes.margins(y=0.15 if has_values else 0.06)
        if not any(row["AvgValue"] < 0 for row in chart.rows):
            axes.update_datalim([(0, 0)])
            axes.autoscale_view(scalex=False)
            has_values_below = has_values and self.options.plot_type == "line"
            axes.set_ylim(bottom=-0.06 * axes.get_ylim()[1] * has_values_below)
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda it, _: f"{it / chart.scale:,.10g}{chart.tick_suffix}")
        )
        axes.grid(axis="y", color="0.9")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)


def _warn(message: str) -> None:
    warnings.warn(message, KerntallyWarning, stacklevel=4)


def show(results: ProfileResults, options: PlotOptions, verbosity: VerbosityLevel) -> None:
    """A plot that cannot be made does not cost the results."""
    chart, annotations = Chart(results, options), {row["Annotation"] for row in results._rows}
    if not chart.rows:
        return _warn(f"there is no plot, since no run gave {options.metric or 'a time'}")
    for name in set(options.variant_annotations) - annotations:
        _warn(f"variant_annotations has {name!r}, which is not one of {sorted(annotations)}")
    if options.variant_annotations and not options.variant_fields:
        _warn("variant_annotations does nothing without variant_fields to split them by")
    # Names are text, even with a `$` in them.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = _Drawing(chart, options).figure(results._name)
    if options.print_data:
        figures = ["AvgValue", "CI95_Lower", "CI95_Upper", "NumRuns"]
        frame = frames.to_frame(["Annotation", *results._parameters, *figures], chart.rows)
        print("\n".join(map(printable, frame.to_string(index=False).splitlines())))
    try:
        if options.plot_callback:
            options.plot_callback(figure)
    except Exception as error:
        _warn(f"plot_callback failed: {error!r}")
    try:
        options.filename.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(options.filename, dpi=_DOTS_IN_INCH)
    except (OSError, ValueError) as error:
        _warn(f"cannot write the plot: {error}")
    else:
        if verbosity >= VerbosityLevel.INFO:
            print(printable(f"{results._name}: wrote {options.filename}"), file=sys.stderr)
    if is_in_notebook():
        from IPython.display import Image, display

        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=_DOTS_IN_INCH)
        display(Image(picture.getvalue(), width=int(100 * figure.get_figwidth())))
