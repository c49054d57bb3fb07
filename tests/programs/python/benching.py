"""What the programs of the benchmarks' tests share."""

import json

import kerntally as nsight
from gpu import library, spin, start
from kerntally import annotate
from kerntally.analyze import kernel, plot

__all__ = [
    "annotate",
    "error_of",
    "json",
    "kernel",
    "library",
    "means",
    "nsight",
    "plot",
    "show",
    "spin",
    "start",
]


def show(value):
    print(json.dumps(value))


def means(results):
    frame = results.to_dataframe()
    return {name: list(rows.AvgValue) for name, rows in frame.groupby("Annotation")}


def error_of(function):
    try:
        function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"
