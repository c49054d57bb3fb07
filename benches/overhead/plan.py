"""What is measured, and under which tools."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    # What a figure is the time of.
    unit: str
    burst: int
    sets: int
    rounds: int
    is_pytorch: bool = False
    has_graphs: bool = False
    # How many units there are in each range called `step`.
    units_in_step: int = 1
    # Lets a tool's background work end before the next turn.
    pause_s: float = 0.002
    # It has no ranges but `step`, and is run only when it is named.
    is_bare: bool = False


@dataclass(frozen=True)
class Tool:
    key: str
    title: str
    # Those of `kerntally run`, for one of its modes.
    flags: tuple[str, ...] | None = None
    # Bursts in each round. Differences of a percent, and a budget's rare windows, need more.
    turns: int = 1
    # A budget times every kernel until it knows the program.
    settles_in_s: float = 0
    report: str = ""
    outputs: str = ""

    def suits(self, workload: Workload) -> bool:
        if workload.is_bare or self.key in WITH_LINES:
            return workload.is_bare and self.key in ["none", "exact", *WITH_LINES]
        return {
            "clock": workload.key == "range",
            "floor": workload.key != "range",
            "callbacks": workload.key == "launch",
            "whole": workload.has_graphs,
            "torch": workload.is_pytorch,
            "proton": workload.is_pytorch,
        }.get(self.key, True)


def mode(key: str, *flags: str, turns: int = 1, settles_in_s: float = 0) -> Tool:
    title = " ".join(["kerntally", *flags])
    return Tool(key, title, flags, turns, settles_in_s, report="out/run.json", outputs="out/**/*")


WORKLOADS = {
    workload.key: workload
    for workload in [
        Workload("launch", "Empty kernels", "launch", 10_000, sets=8, rounds=6),
        Workload("range", "Push/pop", "pair", 50_000, sets=4, rounds=8, pause_s=0.015),
        Workload("threads", "Eight threads", "launch", 8000, sets=4, rounds=5),
        Workload("node", "Empty graph", "node", 20_000, 3, 6, has_graphs=True, units_in_step=250),
        Workload("launch-bound", "Launch-bound training", "step", 2, 5, 12, is_pytorch=True),
        Workload("gpu-bound", "GPU-bound training", "step", 3, 3, 3, is_pytorch=True),
        Workload("waiting", "Decode, waiting", "replay", 40, 3, 8, True, has_graphs=True),
        Workload("queued", "Decode, queued", "replay", 40, 3, 4, True, has_graphs=True),
        Workload("bert-1", "BERT, 1 sequence", "step", 2, 3, 12, True, is_bare=True),
        Workload("bert-32", "BERT, 32 sequences", "step", 2, 3, 3, True, is_bare=True),
    ]
}

TOOLS = {
    tool.key: tool
    for tool in [
        Tool("none", "No tool", turns=2),
        Tool("clock", "NVTX floor"),
        Tool("floor", "CUPTI floor"),
        Tool("callbacks", "Both floors, with empty launch callbacks"),
        mode("exact"),
        replace(mode("baseline"), title="kerntally, the baseline build"),
        mode("annotated", "--annotate", "torch"),
        mode(
            "annotated-budget", "--annotate", "torch", "--budget", "1%", turns=2, settles_in_s=0.6
        ),
        mode("budget", "--budget", "1%", turns=4, settles_in_s=0.6),
        mode("whole", "--graphs", "whole"),
        mode("paused", "--start-paused", turns=2),
        mode("paused-attached", "--start-paused", "--no-detach"),
        Tool("nsys", "Nsight Systems", report="report.nsys-rep", outputs="report.nsys-rep"),
        Tool("torch", "torch.profiler", report="table.txt", outputs="trace.json"),
        Tool("proton", "Proton", report="proton.hatchet", outputs="proton.hatchet"),
        Tool(
            "torch-stacks", "torch.profiler with stacks", report="table.txt", outputs="trace.json"
        ),
        Tool(
            "proton-python",
            "Proton with Python's context",
            report="proton.hatchet",
            outputs="proton.hatchet",
        ),
    ]
}
FLOORS = ["floor", "callbacks"]
PEERS = ["nsys", "torch", "proton", "torch-stacks", "proton-python"]
# These say which module or line a kernel comes from.
WITH_LINES = ["annotated", "annotated-budget", "torch-stacks", "proton-python"]
