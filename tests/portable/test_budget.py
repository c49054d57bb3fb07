import pytest
from harness.rig import parse_csv


def skip_if_refused(results):
    if any("not known to be safe" in warning for warning in results.run["warnings"]):
        assert results.counts["switches"] == results.counts["unsampled"] == 0
        pytest.skip("this CUPTI is refused, as it should be")


def check_durations(rig, results):
    """A time that a later replay overwrote is too long by two rounds, which is 240 µs."""
    rows = [row for row in results.table("kernels.csv") if row["timed_kernels"]]
    shown = ["timed_kernels", "min_ns", "max_ns", "overlap_ns"]
    print({row["path"]: [row[column] for column in shown] for row in rows})
    assert {row["path"] for row in rows} == {"plain", "replay > layer"}
    for row in rows:
        # A kernel is charged from the end of the one before it. So it can read short, but only by
        # what that one reads too long, and then the overlap is counted.
        assert 20_000 - row["min_ns"] <= min(row["max_ns"] - 20_000, row["overlap_ns"])
        assert 20_000 <= row["max_ns"] <= (60_000 if rig.is_real else 20_000)
        assert float(row["mean_ns"]) == pytest.approx(row["p50_ns"], rel=0.02)


@pytest.mark.timed
def test_switching_beside_eight_launching_threads_with_cupti_attached(rig, each_cupti):
    # The run must outlast the rest that follows one failed switch, which is about a second.
    switches = 4000
    trial = rig.run(rig.program("pauses"), flags=["--budget=1%"], env=each_cupti, out="try")
    skip_if_refused(trial)
    results = rig.run(rig.program("switching"), 8, switches, flags=["--no-detach"], env=each_cupti)

    counts = results.counts
    print(counts)
    check_durations(rig, results)
    (raw,) = parse_csv(rig.report("out", "--report", "cuda_gpu_kern_sum", "--format", "csv"))
    assert raw["Min (ns)"] >= 20_000
    # A pause is over before its switch if the GPU's work does not end in time.
    assert switches / 10 < counts["switches"] <= switches
    plain = results.ranges["plain"]["kernels"]
    assert counts["kernels"] == plain + 4 * (counts["launches"] - plain)


@pytest.mark.parametrize("way", [[], ["--no-detach"]], ids=str)
@pytest.mark.timed
def test_a_budget_keeps_counts_exact_and_estimates_the_rest(rig, each_cupti, way):
    flags, threads, rounds = ["--budget", "0.3%", *way], 2, 15_000
    results = rig.run(rig.program("switching"), threads, 0, rounds, flags=flags, env=each_cupti)
    skip_if_refused(results)

    done, ranges = threads * rounds, results.ranges
    print(results.counts, results.process.stderr)
    check_durations(rig, results)
    assert (results.counts["detaches"] > 0) == (results.can_detach and not way)
    assert [ranges[path]["calls"] for path in ["plain", "replay", "replay > layer"]] == [done] * 3
    assert results.kernel_counts() == {"plain": 2 * done, "replay > layer": 4 * done}
    for row in [ranges["plain"], ranges["replay"]]:
        assert row["estimated"] == "true" and 0 < row["timed_kernels"] < row["kernels"] / 2
        assert row["gpu_ns"] / row["kernels"] == rig.near(20)
        assert row["gpu_min_ns"] >= 20_000 * row["kernels"] / done and row["busy_ns"] is None
    assert "~" in results.process.stderr and "the budget of" in results.process.stderr


@pytest.mark.timed
def test_a_suspended_budget_times_every_kernel_and_then_goes_on(rig):
    results = rig.run(rig.program("suspended"), flags=["--budget", "0.01%"])

    exact, sampled = results.ranges["exact"], results.ranges["sampled"]
    assert (exact["kernels"], exact["timed_kernels"], exact["estimated"]) == (2000, 2000, "false")
    assert sampled["kernels"] == 40_000 and sampled["timed_kernels"] < 30_000


@pytest.mark.timed
def test_a_run_that_starts_paused_holds_only_what_was_resumed(rig, each_cupti):
    results = rig.run(rig.program("pauses"), flags=["--start-paused"], env=each_cupti)

    assert results.kernel_counts() == {"between": 5, "between > layer": 5}
    assert results.ranges["between"]["gpu_ns"] == rig.near(1000, kernels=10)
    assert results.counts["skipped_launches"] == 20


@pytest.mark.parametrize("budget", [[], ["--budget", "1%"]], ids=str)
@pytest.mark.timed
def test_whole_graphs_are_timed_as_one_and_always(rig, each_cupti, budget):
    flags = ["--graphs", "whole", *budget]
    results = rig.run(rig.program("switching"), 1, 0, 3000, flags=flags, env=each_cupti)

    if float(results.run["processes"][0]["cupti"]["version"]) < 13:
        assert "each node is timed" in results.process.stderr
        assert results.kernel_counts()["replay > layer"] == 4 * 3000
        return
    (row,) = (row for row in results.table("kernels.csv") if row["path"].startswith("replay"))
    assert (row["kernel"], row["count"], row["timed_kernels"]) == ("(whole graph)", 3000, 3000)
    assert row["p50_ns"] == pytest.approx(80_000, rel=0.1)
    assert "timed whole" in results.process.stderr
    (plain,) = parse_csv(rig.report("out", "--by", "name", "--filter", "plain", "--format", "csv"))
    assert plain["kernels"] == 6000
