import pytest
from harness.rig import parse_csv


def under(results, prefix):
    """Kernels directly in each path below `prefix`, by the rest of the path."""
    counts = results.kernel_counts().items()
    return {path[len(prefix) :]: n for path, n in counts if path.startswith(f"{prefix} > ")}


def test_backward_holds_every_autograd_kernel(python_rig, script):
    results = python_rig.run(*script("transformer", "torch"), "small")

    ranges, (process,) = results.ranges, results.run["processes"]
    by_thread = python_rig.report(results.folder, "--report", "nvtx_kern_sum", "--format", "csv")
    from_autograd = sum(
        row["Kern Inst"]
        for row in parse_csv(by_thread)
        if row["TID"] != process["pid"] and row["NVTX Range"] in (None, ":step")
    )
    outside = ranges.get("(no range)", {"gpu_ns": 0})["gpu_ns"] / ranges["step"]["gpu_ns"]
    print(f"autograd kernels {from_autograd}, share outside any range {outside:.4%}")
    assert ranges["step > backward"]["inferred_kernels"] == from_autograd > 1000
    assert outside < 0.001


def test_two_threads_train_at_once_beside_a_prefetch_thread(python_rig, script):
    results = python_rig.run(*script("backward_variants", "torch"), "two-threads")

    small, large = (results.ranges[f"{name} > step > backward"] for name in ["small", "large"])
    assert results.ranges["prefetch"]["inferred_kernels"] == 0
    assert "(no range)" not in results.kernel_counts()
    # Each step of one model is alike, so a stray kernel would show in the counts.
    for backward in [small, large]:
        in_step, rest = divmod(backward["inferred_kernels"], 10)
        assert in_step > 10 and rest == 0
    assert 2.5 < large["inferred_kernels"] / small["inferred_kernels"] < 3.5


def test_under_emit_nvtx_backward_operators_nest_in_backward(python_rig, script):
    results = python_rig.run(*script("backward_variants", "torch"), "emit-nvtx")

    operators = [path for path in results.ranges if "Backward0" in path]
    assert operators and all(path.startswith("small > step > backward > ") for path in operators)
    assert not any("seq =" in path or ", op_id =" in path for path in results.ranges)
    assert results.ranges["prefetch"]["inferred_kernels"] == 0


def test_a_captured_training_step_replays_as_it_ran_eagerly(python_rig, script):
    results = python_rig.run(*script("graphed", "torch"))

    eager = under(results, "eager")
    assert " > forward > layer.1 > mlp" in eager and eager[" > backward"] > 20
    assert under(results, "decode") == {path: 100 * count for path, count in eager.items()}
    assert under(results, "capture") == {}
    assert results.ranges["decode > forward > layer.1"]["calls"] == 100
    assert results.counts["unlabelled_graph_kernels"] == 0


@pytest.mark.parametrize("needs", [("torch",), ("jax", "cupy")], ids=["torch", "jax"])
def test_compiled_functions_have_complete_totals(python_rig, script, needs):
    results = python_rig.run(*script(f"compiled_{needs[0]}", *needs))

    once, counts = results.ranges["once"]["kernels"], results.counts
    print(f"{once} kernels a call, {counts}")
    assert results.ranges["decode"]["kernels"] == 100 * once >= 400
    assert counts["kernels"] > counts["launches"] + 100, "no graph was replayed"


def test_jax_ranges_inside_graphs_are_counted_once(python_rig, script):
    words = script("training_jax", "jax", "cupy")
    results = python_rig.run(*words, flags=["--keep-counters"], out="names")

    assert results.counts["kernels"] > results.counts["launches"] + 100, "no graph was replayed"
    inner = [row for path, row in results.ranges.items() if path.startswith("train > ")]
    assert {row["calls"] for row in inner if row["self_kernels"] == 100} == {100}

    # In the tree, the same operation of all four layers is one row.
    tree = python_rig.run(*words).ranges
    assert tree["train > step"]["calls"] == 100
    assert tree["train > step > forward > dot_general"]["calls"] == 4 * 100
