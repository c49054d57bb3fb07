"""Benchmarks of kernels, with the interface of Nsight Python. See `docs/kernel-benchmarks.md`.

@kerntally.analyze.plot("sizes.png")
@kerntally.analyze.kernel(configs=[1024, 2048], runs=20)
def product(n):
    a = torch.randn(n, n, device="cuda")
    with kerntally.annotate("matmul"):
        a @ a
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from . import _annotate
from ._bench.benchmark import Benchmark
from ._bench.ncu import origin
from ._bench.options.kernel import Combiner, Options, VerbosityLevel, with_older_spellings
from ._bench.plots.options import PlotOptions
from ._bench.results.profile_results import ProfileResults
from .exceptions import InvalidArgumentError

__all__ = ["ignore_failures", "kernel", "plot"]

Measured = Callable[..., ProfileResults]


@overload
def kernel(function: Callable[..., object], /) -> Measured: ...
@overload
def kernel(
    *,
    configs: Iterable[Any] | None = ...,
    runs: int | Literal["auto"] = ...,
    warmup: int = ...,
    time_limit: float = ...,
    derive_metric: Callable[..., Any] | None = ...,
    normalize_against: str | None = ...,
    verbosity: VerbosityLevel = ...,
    metrics: Sequence[str] = ...,
    ignore_kernel_list: Sequence[str] | None = ...,
    clock_control: Literal["base", "none"] = ...,
    cache_control: Literal["all", "none"] = ...,
    replay_mode: Literal["kernel", "range"] = ...,
    thermal_mode: Literal["auto", "manual", "off"] = ...,
    thermal_wait: int | None = ...,
    thermal_cont: int | None = ...,
    thermal_timeout: float | None = ...,
    thermal_device: int | None = ...,
    combine_kernel_metrics: Combiner | None = ...,
    output_prefix: str | os.PathLike[str] | None = ...,
    output_csv: bool = ...,
    info_collectors: Sequence[Any] | None = ...,
    metric: str = ...,
    output: Literal["quiet", "progress", "verbose"] = ...,
    thermal_control: bool = ...,
) -> Callable[[Callable[..., object]], Measured]: ...
def kernel(function: Callable[..., object] | None = None, /, **arguments: Any) -> Any:
    """Makes a function a benchmark of the kernels in its annotations.

    A call then gives `ProfileResults`. Its arguments are one config, or `configs=` gives several.
    """
    options = Options(**with_older_spellings(arguments))

    def decorate(function: Callable[..., object]) -> Measured:
        benchmark = Benchmark(function, options)

        @functools.wraps(function)
        def measured(*args: Any, configs: Iterable[Any] | None = None, **kwargs: Any) -> Any:
            return benchmark.run(args, kwargs, configs)

        vars(measured)["_benchmark"] = benchmark
        return measured

    return decorate if function is None else decorate(function)


def plot(
    filename: str | os.PathLike[str] = "plot.png",
    metric: str | None = None,
    *,
    title: str | None = None,
    ylabel: str | None = None,
    annotate_points: bool = False,
    show_aggregate: Literal["avg", "geomean"] | None = None,
    plot_type: Literal["line", "bar"] = "line",
    plot_width: float = 6,
    plot_height: float = 4,
    row_panels: Sequence[str] | None = None,
    col_panels: Sequence[str] | None = None,
    x_keys: Sequence[str] | None = None,
    print_data: bool = False,
    variant_fields: Sequence[str] | None = None,
    variant_annotations: Sequence[str] | None = None,
    plot_callback: Callable[[Any], object] | None = None,
) -> Callable[[Measured], Measured]:
    """Goes above `analyze.kernel`, and draws the results of each call, in a notebook too."""
    options = PlotOptions(**locals())

    def decorate(measured: Measured) -> Measured:
        benchmark: Benchmark | None = getattr(measured, "_benchmark", None)
        if benchmark is None:
            raise InvalidArgumentError("put @analyze.plot above @analyze.kernel, not below it")
        options.check(benchmark)

        @functools.wraps(measured)
        def plotted(*args: Any, **kwargs: Any) -> ProfileResults:
            from ._bench.plots import draw

            with benchmark.checking(options.check_metric):
                results = measured(*args, **kwargs)
            if not origin.exchange:
                draw.show(results, options, benchmark.options.verbosity)
            return results

        return plotted

    return decorate


@contextlib.contextmanager
def ignore_failures() -> Iterator[None]:
    """Swallows the exceptions of its block. An annotation that one of them left gets NaN."""
    try:
        yield
    except Exception as error:
        if _annotate.observer is not None:
            _annotate.observer.fail(None, error)
