"""The results as Markdown."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import figures
from measure import Set
from plan import PEERS, TOOLS, WORKLOADS

Results = dict[str, list[Set]]
Cell = Callable[[list[Set], str], str | None]


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    rule = "|---" + "|--:" * (len(heading) - 1) + "|"
    first, *rest = ("| " + " | ".join(row) + " |" for row in [heading, *rows])
    return "\n".join([first, rule, *rest]) if rest else ""


def by_tool(title: str, results: Results, cell: Cell) -> str:
    """A row for each tool and a column for each workload, less those with nothing to show."""
    cells = {
        (tool, key): text
        for key, sets in results.items()
        for tool in sets[0]
        if (text := cell(sets, tool)) is not None
    }
    keys = [key for key in results if any((tool, key) in cells for tool in TOOLS)]
    rows = [[TOOLS[tool].title, *(cells.get((tool, key), "") for key in keys)] for tool in TOOLS]
    heading = [title, *(WORKLOADS[key].title for key in keys)]
    return table(heading, (row for row in rows if any(row[1:])))


def duration(ns: float) -> str:
    return f"{ns / 1e6:.3f} ms" if ns > 1e5 else f"{ns:,.0f} ns"


def slowdown(sets: list[Set], tool: str) -> str:
    if tool == "none":
        return duration(figures.nanoseconds(sets, tool))
    return figures.ratio(sets, tool).as_slowdown()


def cost(name: str, show: Callable[[float], str], is_added: bool = False) -> Cell:
    def cell(sets: list[Set], tool: str) -> str | None:
        value = sets[0][tool].get(name)
        if not value or (is_added and tool == "none"):
            return None
        return show(value - sets[0]["none"][name] if is_added else value)

    return cell


def share_of_run(name: str, is_added: bool = False) -> Cell:
    def cell(sets: list[Set], tool: str) -> str | None:
        wall_ns = figures.nanoseconds(sets, "none")
        return cost(name, lambda ns: f"{100 * ns / wall_ns:,.1f}", is_added)(sets, tool)

    return cell


def comparisons(results: Results) -> Iterator[list[str]]:
    def row(what: str, key: str, figure: Callable[..., figures.Figure], *tools: str) -> list[str]:
        if key not in results or not all(tool in results[key][0] for tool in tools):
            return []
        return [f"{WORKLOADS[key].title}: {what}", figure(results[key], *tools).as_ratio()]

    for key in ["launch", "threads", "node"]:
        yield row("exact mode's added time over the floor's", key, figures.added, "exact", "floor")
    yield row("the same with empty callbacks", "launch", figures.added, "callbacks", "floor")
    yield row("exact mode's added time over that", "launch", figures.added, "exact", "callbacks")
    for tool, title in {"exact": "kerntally", "clock": "the NVTX floor"}.items():
        yield row(f"{title} over Nsight Systems", "range", figures.ratio, tool, "nsys")
    yield row(
        "a budget's added time over exact mode's", "waiting", figures.added, "budget", "exact"
    )


def against(base: str, tools: list[str]) -> Cell:
    def cell(sets: list[Set], tool: str) -> str | None:
        is_shown = tool in tools and base in sets[0]
        return figures.ratio(sets, tool, base).as_slowdown() if is_shown else None

    return cell


def everything(found: dict[str, Any]) -> str:
    results: Results = found["workloads"]
    loops = {key: sets for key, sets in results.items() if not WORKLOADS[key].is_pytorch}
    programs = {key: sets for key, sets in results.items() if key not in loops}
    cells: dict[str, Cell] = {
        "Slower than `--start-paused`, %": against("paused", ["budget"]),
        "Slower than exact mode, %": against("exact", ["annotated", *PEERS]),
        "Slower than the baseline build, %": against("baseline", ["exact"]),
        "Slowdown by kerntally's own estimate, %": share_of_run("stated_ns"),
        "Added host memory, MB": cost("resident_bytes", lambda n: f"{n / 1e6:,.0f}", is_added=True),
        "Added CPU time, % of the run": share_of_run("cpu_ns", is_added=True),
        "Output, MB": cost("output_bytes", lambda n: f"{n / 1e6:,.2f}"),
        "Seconds to the report": cost("report_s", lambda seconds: f"{seconds:.2f}"),
        "Seconds to a snapshot": cost("snapshot_s", lambda seconds: f"{seconds:.3f}"),
        "Idle, % of a core": cost("idle", lambda share: f"{100 * share:.3f}"),
    }
    parts = [
        found["machine"],
        by_tool("Slowdown, %", programs, slowdown),
        by_tool("Time", loops, lambda sets, tool: duration(figures.nanoseconds(sets, tool))),
        by_tool("Slowdown, %", loops, slowdown),
        table(["Comparison", "Ratio"], filter(None, comparisons(results))),
        *(by_tool(title, results, cell) for title, cell in cells.items()),
    ]
    return "\n\n".join(filter(None, parts))
