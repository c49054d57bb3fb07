"""Runs the workers.

One process for each tool stays alive, and they take turns in shuffled order, so that a noisy host
affects them alike. Since a process can be fast or slow for its whole life, that is repeated with
several sets of processes.
"""

import argparse
import os
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

from plan import PEERS, TOOLS, Tool, Workload
from worker import Worker

# By tool: `ns` for each unit in each burst, and in a first set what else the tool cost.
Set = dict[str, dict[str, Any]]

WARM_UP_BURSTS = 2
IDLE_S = 4


def tools_for(workload: Workload, options: argparse.Namespace) -> list[Tool]:
    return [TOOLS[key] for key in options.tools if TOOLS[key].suits(workload)]


@contextmanager
def workers_for(workload: Workload, options: argparse.Namespace) -> Iterator[list[Worker]]:
    cpus, tools = list(os.sched_getaffinity(0)), tools_for(workload, options)
    random.shuffle(cpus)
    workers = [Worker(workload, tool, options, cpus) for tool in random.sample(tools, len(tools))]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


def warm_up(worker: Worker) -> None:
    settled = time.monotonic() + worker.tool.settles_in_s
    while worker.bursts < WARM_UP_BURSTS or time.monotonic() < settled:
        worker.burst()


def take_turns(workers: list[Worker], rounds: int) -> Set:
    found: Set = {worker.tool.key: {"ns": []} for worker in workers}
    turns = [worker for worker in workers for _ in range(worker.tool.turns)]
    for _ in range(rounds):
        for worker in random.sample(turns, len(turns)):
            found[worker.tool.key]["ns"].append(worker.burst())
    return found


def idle_shares(workers: list[Worker]) -> list[float]:
    """Of one core, once the last results have been saved."""
    families = [worker.family() for worker in workers]
    time.sleep(2)
    before = [family.cpu_s() for family in families]
    time.sleep(IDLE_S)
    return [(family.cpu_s() - cpu) / IDLE_S for family, cpu in zip(families, before, strict=True)]


def with_costs(workers: list[Worker], rounds: int) -> Set:
    families = [worker.family() for worker in workers]
    before = [family.cpu_s() for family in families]
    found = take_turns(workers, rounds)
    for worker, family, cpu_s in zip(workers, families, before, strict=True):
        own = found[worker.tool.key]
        own["cpu_ns"] = 1e9 * (family.cpu_s() - cpu_s) / (len(own["ns"]) * worker.workload.burst)
        own["resident_bytes"] = family.resident_bytes()
    if workers[0].workload.key == "launch-bound":
        for worker, share in zip(workers, idle_shares(workers), strict=True):
            found[worker.tool.key]["idle"] = share

    # Processes that leave the GPU together wait for one another, so they end one by one. Only
    # torch.profiler works meanwhile, since it needs so long.
    for worker in workers:
        if worker.tool.key.startswith("torch"):
            worker.end()
    for worker in sorted(workers, key=lambda worker: worker.tool.key.startswith("torch")):
        worker.end()
        report_s = worker.wait()
        found[worker.tool.key] |= {"report_s": report_s, "output_bytes": worker.output_bytes()}
        if worker.tool.flags is not None:
            found[worker.tool.key]["stated_ns"] = worker.stated_ns()
            found[worker.tool.key]["snapshot_s"] = worker.snapshot_s()
    return found


def one_set(workers: list[Worker], rounds: int, is_first: bool) -> Set:
    for worker in workers:
        warm_up(worker)
    if is_first:
        return with_costs(workers, rounds)
    return take_turns(workers, rounds)


def sets_at_once(workload: Workload, options: argparse.Namespace) -> int:
    """Starting takes longer than measuring, so as many start together as there are cores."""
    return max(1, len(os.sched_getaffinity(0)) // len(tools_for(workload, options)))


def some_sets(
    workload: Workload, options: argparse.Namespace, count: int, has_first: bool
) -> list[Set]:
    with ExitStack() as stack:
        sets = [stack.enter_context(workers_for(workload, options)) for _ in range(count)]
        for worker in chain(*sets):
            worker.reply()
        rounds = options.rounds or workload.rounds
        found = [one_set(it, rounds, has_first and it is sets[0]) for it in sets]
        checked = [it for it in chain(*sets) if it.tool.key not in PEERS and not it.ended]
        for worker in checked:
            worker.end()
        for worker in checked:
            worker.wait()
        return found
