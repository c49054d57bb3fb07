from collections import Counter

import pytest

from . import peer


def test_a_pytorch_model_agrees_range_by_range(python_rig, script, nsys):
    program = script("transformer", "torch")
    results = python_rig.run(*program)
    peer.profile(python_rig, nsys, *program)

    counts, times = Counter(), Counter()
    for row in peer.summary(python_rig, nsys, "nvtx_kern_sum"):
        name = (row["NVTX Range"] or ":(no range)").removeprefix(":")
        counts[name] += row["Kern Inst"]
        times[name] += row["Total Time (ns)"]
    ours = peer.parse_csv(python_rig.report(results.folder, "--by", "name", "--format", "csv"))
    ours = [row for row in ours if row["kernels"] and not row["domain"]]
    worst = max(abs(row["gpu_ns"] / times[row["name"]] - 1) for row in ours)
    print(f"{len(ours)} ranges, {results.counts['kernels']} kernels, times within {worst:.2%}")

    assert len(ours) > 10
    assert {row["name"]: row["kernels"] for row in ours} == {
        n: c for n, c in counts.items() if ":" not in n
    }
    assert {row["name"]: row["gpu_ns"] for row in ours} == pytest.approx(
        {row["name"]: times[row["name"]] for row in ours}, rel=0.03
    )
