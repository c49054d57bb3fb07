import os

import pytest
from harness.rig import Results


def test_torchrun_and_forked_loader_workers_have_exact_counts(rig, script):
    python, program = script("distributed", "torch")
    torchrun = [
        python,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    results = rig.run(*torchrun, program, env={"GLOO_SOCKET_IFNAME": "lo"})

    found = []
    for process in results.run["processes"]:
        ranges = Results(results.folder / process["id"], None).ranges
        # The torchrun agent has a profile too, with no range in it.
        for row in filter(None, map(ranges.get, ["epoch > step", "load"])):
            found.append((process["rank"], row["name"], row["calls"], row["kernels"]))
    workers = [(0, "load", 4, 0), (1, "load", 8, 0)] * 2
    assert sorted(found) == sorted([(0, "step", 8, 8), (1, "step", 16, 16), *workers])
    assert "rank 1" in rig.report("out", "--by", "rank")


@pytest.mark.parametrize("groups", [1, 3])
def test_ddp_with_nccl_leaves_no_range_open(rig, script, groups):
    words = [*script("data_parallel", "torch"), groups]
    results = rig.run(*words, flags=["--annotate", "torch"], env={"NCCL_SOCKET_IFNAME": "lo"})

    spins = [row for row in results.table("kernels.csv") if "spin_kernel" in row["kernel"]]
    places = {(row["path"].split(" > ")[0], row["count"]) for row in spins}
    assert places == {("forward", 3), ("backward", 30), ("(no range)", 1)}
    calls = results.column("calls")
    assert (calls["forward"], calls["backward"], calls["collectives"]) == (3, 3, 1)
    assert any(path.startswith("NCCL:") for path in calls)
    assert results.counts["unbalanced_pops"] == 0


def test_timing_is_switched_beside_ddp_and_nccl(python_rig, script, each_cupti):
    cycles = int(os.environ.get("TEST_CYCLES", 100))
    words, env = [*script("cycling_torch", "torch"), cycles], {"NCCL_SOCKET_IFNAME": "lo"}
    results = python_rig.run(*words, flags=["--max-gap", "1us"], env=env | each_cupti)

    print(results.counts)
    assert results.counts["switches"] >= 2 * cycles
    assert results.counts["detaches"] >= cycles * results.can_detach
    assert results.counts["unlabelled_graph_kernels"] == 0
    assert results.ranges["replay > layers"]["kernels"] == results.ranges["replay"]["kernels"] > 0
