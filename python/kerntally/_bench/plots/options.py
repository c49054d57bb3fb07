"""The arguments of `analyze.plot`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...exceptions import InvalidArgumentError
from ..options import checks
from ..runs.sweep import Sweep

if TYPE_CHECKING:
    from ..benchmark import Benchmark

_KEYS = ["row_panels", "col_panels", "x_keys", "variant_fields"]
_NAMING_COLUMNS = ["Annotation", "Metric", "Kernel", "GPU", "Host"]
_FORMATS = ["png", "svg", "svgz", "pdf", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp"]


@dataclasses.dataclass
class PlotOptions:
    filename: Any
    metric: str | None
    title: str | None
    ylabel: str | None
    annotate_points: bool
    show_aggregate: str | None
    plot_type: str
    plot_width: float
    plot_height: float
    row_panels: Any
    col_panels: Any
    x_keys: Any
    print_data: bool
    variant_fields: Any
    variant_annotations: Any
    plot_callback: Callable[[Any], object] | None

    def __post_init__(self) -> None:
        if not isinstance(self.filename, str | os.PathLike):
            raise InvalidArgumentError(
                "filename must be a path; write @analyze.plot() with brackets"
            )
        path = Path(self.filename)
        self.filename = path if path.suffix else path.with_name(f"{path.name or 'plot'}.png")
        checks.one_of("filename", self.filename.suffix[1:].lower(), _FORMATS, "the formats")
        for name in [*_KEYS, "variant_annotations"]:
            setattr(self, name, checks.names(name, getattr(self, name)))
        checks.one_of("show_aggregate", self.show_aggregate, [None, "avg", "geomean"])
        checks.one_of("plot_type", self.plot_type, ["line", "bar"])
        checks.at_least("plot_width", self.plot_width, 1)
        checks.at_least("plot_height", self.plot_height, 1)
        checks.function("plot_callback", self.plot_callback)

    def check(self, benchmark: Benchmark) -> None:
        collected = [collector.name for collector in benchmark.options.info_collectors]
        columns = [*benchmark.parameters.names, *collected, *_NAMING_COLUMNS]
        for name in _KEYS:
            for key in getattr(self, name):
                checks.one_of(name, key, columns, f"{benchmark.name}'s columns")
        metrics, has_derived = benchmark.options.metrics, bool(benchmark.options.derive_metric)
        if self.metric is None and (has_derived or len(metrics) > 1):
            raise InvalidArgumentError(
                f"there are several metrics, so give metric: {', '.join(map(repr, metrics))}"
                + ", the name of the function in derive_metric, or a key of the dict it returns"
                * has_derived
            )
        if self.metric is not None and not has_derived:
            checks.one_of("metric", self.metric, metrics, "the metrics")

    def check_metric(self, sweep: Sweep) -> None:
        """A derived metric's name is known once one run has given values."""
        if len(sweep.units) > len(sweep.options.metrics):
            checks.one_of("metric", self.metric, sweep.units, "the metrics")
