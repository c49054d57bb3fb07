"""Graphs that are nested, updated, edited or conditional."""

import pytest


@pytest.fixture
def case(rig, each_cupti):
    def run(*words, **options):
        return rig.run(rig.program("graph_changes"), *words, env=each_cupti, **options)

    return run


def model(step, replays, last="mlp", head="logits"):
    counts = {"block > attn": 2, f"block > {last}": 2, "head > norm": 1, f"head > {head}": 1}
    return {f"{step} > {path}": count * replays for path, count in counts.items()}


def test_child_graphs_keep_their_ranges_inside_those_of_their_node(case):
    results = case("children")

    assert results.kernel_counts() == (
        model("step", 10)
        | model("clone", 1)
        | model("new head", 1, head="sample")
        | model("updated", 1, last="moe")
    )
    calls = results.column("calls")
    assert (calls["step > block"], calls["step > block > attn"]) == (10, 20)


def test_an_update_that_changes_no_argument_gives_its_ranges(case):
    results = case("relabel")

    expected = {"token > attn": 50, "token > mlp": 20, "token > draft": 30}
    assert results.kernel_counts() == expected
    assert results.column("calls") == expected | {"token": 50}


def test_an_update_pairs_nodes_by_their_place_and_not_by_their_number(case):
    results = case("reorder")

    assert results.kernel_counts() == {"step": 1, "step > new long": 1, "step > new short": 1}
    assert results.ranges["step > new long"]["gpu_ns"] >= 1_990_000


def test_a_replay_of_disabled_nodes_is_no_loss(case):
    results = case("disable")

    assert results.kernel_counts() == {"on > a": 6, "on > b": 6}
    assert results.ranges["off"]["calls"] == 5


def test_a_range_that_edits_a_node_and_is_then_replayed_counts_once(case):
    results = case("edit")

    assert results.column("calls") == {"step": 100, "step > op": 100, "step > only edits": 50}
    assert results.ranges["step > op"]["gpu_min_ns"] >= 99_000


def bodies(results):
    return {r["path"]: r["count"] for r in results.table("kernels.csv") if r["kernel"] == "other"}


@pytest.mark.timed
@pytest.mark.parametrize(
    "around", ["kernel before", "kernel after", "kernel between", "wait between"]
)
def test_a_body_has_its_own_ranges_and_those_of_its_replay_among_600(case, around):
    results = case("conditional", around, complete=None)

    assert bodies(results) == {f"all > {turn} > loop > body": 300 for turn in ["even", "odd"]}
    assert results.run["complete"] == results.has_cupti(12, 8)
    assert results.counts["unseen_bodies"] == (0 if results.has_cupti(12, 8) else 600)


def test_bodies_that_nothing_tells_apart_keep_what_their_replays_share(case):
    results = case("conditional", "nothing", complete=None)

    found, shared = bodies(results), results.counts["ambiguous_graph_work"]
    assert sum(found.values()) == 600 and found.get("all > loop > body", 0) == shared
    if results.has_cupti(13, 2):
        assert found == {f"all > {turn} > loop > body": 300 for turn in ["even", "odd"]}
    else:
        assert "under only the ranges that several graph launches share" in results.process.stderr
