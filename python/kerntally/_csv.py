"""Reads and writes kerntally's CSV, in which text that starts like a formula has a `'` in front."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator

from ._library import shared_list

Row = dict[str, str]


def escaped(text: str) -> str:
    return f"'{text}" if text.startswith(shared_list("formula_starts")) else text


def unescaped(cell: str) -> str:
    return (
        cell[1:]
        if cell.startswith("'") and cell.startswith(shared_list("formula_starts"), 1)
        else cell
    )


def rows(lines: Iterable[str]) -> Iterator[Row]:
    # A path can be longer than the default allows, and the limit is the whole process's.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    for row in csv.DictReader(lines, restval=""):
        yield {column: unescaped(cell) for column, cell in row.items() if column is not None}


def parse(content: bytes) -> tuple[list[str], list[Row]]:
    """The columns and the rows."""
    text = content.decode("utf-8-sig", errors="replace")
    columns = next(csv.reader(text.splitlines()[:1]), [])
    return columns, list(rows(io.StringIO(text, newline="")))
