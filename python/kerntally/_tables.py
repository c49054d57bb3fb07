"""The tree of ranges as text and as HTML."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from ._csv import Row
from ._library import helper, printable

HEADING = [
    "range",
    "GPU %",
    "calls",
    "GPU total",
    "self total",
    "GPU/call",
    "GPU p99/call",
    "host total",
]
MAX_RANGES = 30
KERNELS_IN_RANGE = 3
_MAX_NAME = 60


class Line(NamedTuple):
    depth: int
    name: str
    cells: list[str]
    share: float = 0
    is_kernel: bool = False


def _time(cell: str, row: Row | None = None) -> str:
    if not cell:
        return "-"
    mark = "~" if row and row.get("estimated") == "true" else ""
    return f"{mark}{helper(duration=float(cell))}"


def _gpu_ns(row: Row) -> int:
    return int(row["gpu_ns"] or 0)


def _grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in sorted(rows, key=_gpu_ns, reverse=True):
        groups[row[column]].append(row)
    return groups


def lines(ranges: list[Row], kernels: list[Row]) -> list[Line]:
    """The ranges with the most GPU time, each with its largest kernels."""
    # The sort is stable and a parent comes first, so a range is never shown without its parent.
    shown = sorted(ranges, key=_gpu_ns, reverse=True)[:MAX_RANGES]
    children, kernels_of = _grouped(shown, "parent_id"), _grouped(kernels, "range_id")
    total_ns = sum(int(row["self_gpu_ns"] or 0) for row in ranges)

    def line(depth: int, name: str, row: Row, count: str, *times: str) -> Line:
        share = _gpu_ns(row) / total_ns if total_ns else 0
        cells = [f"{share:.1%}" if total_ns else "-", f"{int(row[count]):,}"]
        cells += [_time(row["gpu_ns"], row), *times]
        return Line(depth, printable(name), cells, share, is_kernel=count == "count")

    def below(parent: str, depth: int) -> Iterator[Line]:
        for row in children[parent]:
            name = f"{row['domain']}:{row['name']}" if row["domain"] else row["name"]
            times = (_time(row[it], row) for it in ["self_gpu_ns", "gpu_mean_ns", "gpu_p99_ns"])
            host = "~" * bool(int(row.get("estimated_host_ns") or 0)) + _time(row["host_ns"])
            yield line(depth, name, row, "calls", *times, host)
            for kernel in kernels_of[row["id"]][:KERNELS_IN_RANGE]:
                each = _time(kernel["mean_ns"], kernel), _time(kernel["p99_ns"], kernel)
                yield line(depth + 1, kernel["kernel"], kernel, "count", "", *each, "")
            yield from below(row["id"], depth + 1)

    rest = f"and {len(ranges) - len(shown):,} more in ranges()"
    return [*below("", 0), *[Line(0, rest, [""] * (len(HEADING) - 1))] * (len(ranges) > len(shown))]


def _label(line: Line) -> str:
    name = line.name if len(line.name) <= _MAX_NAME else line.name[: _MAX_NAME - 1] + "…"
    return f"· {name}" if line.is_kernel else name


def grid(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(index: int, cell: str) -> str:
        return cell.ljust(widths[index]) if index < text_columns else cell.rjust(widths[index])

    return "\n".join("  ".join(map(aligned, range(len(row)), row)).rstrip() for row in rows)


def text(lines: list[Line], verdict: str) -> str:
    rows = [["  " * line.depth + _label(line), *line.cells] for line in lines]
    return f"{grid([HEADING, *rows])}\n\n" * bool(rows) + printable(verdict)


def html(lines: list[Line], verdict: str) -> str:
    """It sets no text colour, so that it suits light and dark notebooks."""

    def row(line: Line) -> str:
        name_style = f"text-align:left;white-space:pre;padding-left:{0.5 + 1.2 * line.depth:.1f}em"
        bar = f"background:linear-gradient(to left,#4a90d955 {line.share:.1%},#0000 0)"
        share, *others = line.cells
        return (
            f'<tr style="opacity:{0.7 if line.is_kernel else 1}">'
            f'<td style="{name_style}" title="{escape(line.name)}">{escape(_label(line))}</td>'
            f'<td style="{bar}">{share}</td>{"".join(f"<td>{cell}</td>" for cell in others)}</tr>'
        )

    first, *others = HEADING
    heading = f'<th style="text-align:left">{first}</th>' + "".join(
        f"<th>{it}</th>" for it in others
    )
    table = (
        '<table style="text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums">'
        f"<thead><tr>{heading}</tr></thead><tbody>{''.join(map(row, lines))}</tbody></table>"
    )
    return table * bool(lines) + f"<p>{escape(printable(verdict))}</p>"
