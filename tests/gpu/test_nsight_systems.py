from collections import Counter

import pytest

from . import peer


def test_a_pytorch_model_agrees_range_by_range(python_rig, script, nsys):
    program = script("transformer", "torch")
    results = python_rig.run(*program, flags=["--inherit", "none"])
    peer.profile(python_rig, nsys, *program)

    counts, times = Counter(), Counter()
    for row in peer.summary(python_rig, nsys, "nvtx_kern_sum"):
        name = (row["NVTX Range"] or ":(no range)").removeprefix(":")
        counts[name] += row["Kern Inst"]
        times[name] += row["Total Time (ns)"]
    ours = peer.parse_csv(python_rig.report(results.folder, "--by", "name", "--format", "csv"))
    ours = [row for row in ours if row["kernels"] and not row["domain"]]
    print({row["name"]: f"{row['gpu_ns'] / times[row['name']] - 1:+.2%}" for row in ours})

    assert len(ours) > 10
    assert {row["name"]: row["kernels"] for row in ours} == {
        n: c for n, c in counts.items() if ":" not in n
    }
    for row in ours:
        # The GPU's clock ticks every 32 ns, which is 4% of the shortest kernels.
        expected = pytest.approx(times[row["name"]], rel=0.03, abs=32 * row["kernels"])
        assert row["gpu_ns"] == expected, row["name"]


# The columns that name a row, those that must be equal, and the one that is a total GPU time.
SUMMARIES = {
    "nvtx_sum": (["Range", "Style"], ["Instances"], None),
    "nvtx_kern_sum": (
        ["NVTX Range", "Style", "Kernel Name", "TID"],
        ["NVTX Inst", "Kern Inst"],
        "Total Time (ns)",
    ),
    "nvtx_gpu_proj_sum": (
        ["Range", "Style"],
        ["Range Instances", "Total GPU Ops", "Avg GPU Ops", "Avg Range Lvl", "Avg Num Child"],
        "Total Proj Time (ns)",
    ),
    "cuda_gpu_kern_sum": (["Name"], ["Instances"], "Total Time (ns)"),
    "cuda_api_sum": (["Name"], ["Num Calls"], None),
    "cuda_gpu_mem_time_sum": (["Operation"], ["Count"], "Total Time (ns)"),
    "cuda_gpu_mem_size_sum": (["Operation"], ["Count", "Total (MB)", "Avg (MB)", "Max (MB)"], None),
}


def by_key(rows, columns):
    """Ids differ between runs, and Nsight Systems writes a template's numbers with their type."""

    def cell(row, column):
        return (
            row["TID"] == row["PID"] if column == "TID" else str(row[column]).replace("(int)", "")
        )

    return {tuple(cell(row, column) for column in columns): row for row in rows}


@pytest.mark.timed
def test_all_seven_summaries_agree(rig, cuda_program, nsys):
    program = cuda_program("summaries")
    rig.run(program, flags=["--inherit", "none", "--api"])
    peer.profile(rig, nsys, program)

    for name in SUMMARIES:
        print(rig.report("out", "--report", name, "--format", "csv"))
    for name, (keys, exact, time) in SUMMARIES.items():
        theirs = by_key(peer.summary(rig, nsys, name), keys)
        ours = by_key(peer.parse_csv(rig.report("out", "--report", name, "--format", "csv")), keys)
        if name == "cuda_api_sum":
            # Nsight Systems hides some cheap calls.
            print("only ours:", sorted(ours.keys() - theirs.keys()))
            ours = {key: row for key, row in ours.items() if key in theirs}
        assert theirs and ours.keys() == theirs.keys(), name
        for key, row in theirs.items():
            assert list(ours[key]) == list(row), name
            assert [ours[key][c] for c in exact] == [row[c] for c in exact], (name, key)
        if name == "nvtx_kern_sum":
            # For a name inside itself, Nsight Systems counts a kernel once and its time twice.
            theirs[":nest", "PushPop", "void spin<500>()", True][time] /= 2
        if time:
            worst = max(abs(ours[key][time] / row[time] - 1) for key, row in theirs.items())
            print(f"{name}: {len(theirs)} rows, times within {worst:.2%}")
            assert worst < 0.03, name
