import pytest
from harness.rig import parse_csv

BYSTANDERS = {"prefetch": 100, "(no range)": 100}


@pytest.mark.parametrize("how", ["eager", "captured"])
def test_each_backward_pass_goes_to_the_thread_that_asked_for_it(rig, how):
    results = rig.run(rig.program("backward"), how)

    assert results.kernel_counts() == BYSTANDERS | {
        f"{trainer} > {path}": count
        for trainer in ["first", "second"]
        for path, count in {"forward": 50, "backward > MulBackward0": 200}.items()
    }
    assert results.ranges["first > backward"]["calls"] == 50
    assert results.ranges["first"]["inferred_kernels"] == (200 if how == "eager" else 0)


def test_inherit_none_leaves_the_pass_on_its_own_thread(rig):
    results = rig.run(rig.program("backward"), flags=["--inherit", "none"])

    assert results.kernel_counts()["MulBackward0"] == 400


@pytest.mark.timed
def test_replays_count_under_the_ranges_of_their_capture(rig):
    results = rig.run(rig.program("decode"))

    ranges = results.ranges
    assert {path: (row["calls"], row["self_kernels"]) for path, row in ranges.items()} == {
        "warmup": (1, 0),
        "warmup > layer0": (1, 0),
        "warmup > layer0 > head": (1, 0),
        "warmup > layer1": (1, 0),
        "warmup > layer1 > head": (2, 0),
        "decode": (100, 0),
        "decode > layer0": (100, 100),
        "decode > layer0 > head": (100, 100),
        "decode > layer1": (100, 100),
        "decode > layer1 > head": (200, 200),
    }
    assert ranges["decode > layer1"]["host_ns"] is None
    assert ranges["decode > layer1"]["gpu_min_ns"] == rig.near(200, kernels=3)
    assert results.counts["unlabelled_graph_kernels"] == 0
    memory = {(r["path"], r["operation"]): r["bytes"] for r in results.table("memory.csv")}
    assert memory == {
        ("decode", "memcpy Device-to-Device"): 200 * 512,
        ("decode > layer0", "memset"): 100 * 1024,
        ("decode > layer1", "memset"): 100 * 1024,
    }


def test_a_graph_captured_in_a_skipped_warm_up_keeps_its_labels(rig):
    results = rig.run(rig.program("decode"), flags=["--skip", "decode=90"])

    assert results.ranges["decode > layer1"]["kernels"] == 30
    assert "warmup" not in results.ranges


def check_graph_cases(results):
    assert results.kernel_counts() == {
        "explicit": 1,
        "explicit > a": 1,
        "instances > a": 2,
        "instances > b": 2,
        "(no range)": 1,
        "clone > a": 1,
        "clone > b": 1,
        "before update > a": 1,
        "before update > b": 1,
        "after update > a": 1,
        "after update > c": 1,
        "child > a": 1,
        "child > b": 1,
        "child > c": 1,
        "conditional > a": 3,
        "conditional > b": 3,
    }
    assert results.counts["unlabelled_graph_kernels"] == 0


def test_graphs_keep_their_labels_through_their_whole_life(rig, each_cupti):
    results = rig.run(rig.program("graphs"), env=each_cupti, complete=None)

    check_graph_cases(results)
    assert results.run["complete"] == results.has_cupti(12, 8)


def test_copies_have_their_own_file_and_stay_out_of_the_kernel_columns(rig):
    results = rig.run(rig.program("details"))

    upload, download = results.table("memory.csv")
    assert list(upload.values())[1:5] == ["upload", "memcpy Host-to-Device", 3, 3 << 20]
    assert list(download.values())[1:5] == ["download", "memcpy Device-to-Host", 1, 4096]
    assert upload["bytes_per_second"] == upload["bytes"] * 10**9 // upload["gpu_ns"]
    assert (results.ranges["upload"]["kernels"], results.ranges["upload"]["gpu_ns"]) == (0, 0)
    assert "memcpy Host-to-Device in upload" in rig.report("out", "--by", "memory")
    assert not (results.folder / "api.csv").exists()


def test_api_time_shows_where_the_host_waits(rig):
    results = rig.run(rig.program("details"), flags=["--api", "--no-memory"])

    api = {(row["path"], row["function"]): row for row in results.table("api.csv")}
    waited = api["wait", "cuCtxSynchronize"]["host_ns"]
    assert 50_000_000 < waited <= results.ranges["wait"]["host_ns"]
    assert api["upload", "cuMemcpyHtoD"]["count"] == 3
    assert ("(no range)", "cuDeviceGetCount") not in api, "that call is the profiler's own"
    assert not (results.folder / "memory.csv").exists()


def test_marks_and_payloads(rig):
    results = rig.run(rig.program("details"))

    (mark,) = results.table("marks.csv")
    assert (mark["path"], mark["mark"], mark["count"]) == ("batch", "token", 4)
    for row in [mark, results.ranges["batch"]]:
        figures = [float(row[f"payload_{name}"]) for name in ["count", "min", "mean", "max"]]
        assert figures == [3, -4, 1.5, 8]


def test_launch_configurations_are_told_apart_on_request(rig):
    def variants(out, *flags):
        rows = rig.run(rig.program("details"), flags=flags, out=out).table("kernels.csv")
        columns = ["grid", "block", "shared_bytes", "count"]
        return {tuple(row[name] for name in columns) for row in rows if row["path"] == "tune"}

    assert variants("plain") == {(None, None, None, 3)}
    assert variants("split", "--by-launch-config") == {
        ("2x1x1", "32x1x1", 16, 1),
        ("2x1x1", "64x1x1", 16, 2),
    }
    rows = parse_csv(rig.report("split", "--by", "kernel", "--format", "csv"))
    assert len(rows) == 3 and all(row["registers"] for row in rows)


def test_the_capture_range_obeys_the_profiler_calls(rig):
    results = rig.run(rig.program("details"), flags=["--capture-range", "cuda-profiler"])

    assert results.column("kernels") == {"wait": 1}
    assert results.table("memory.csv") == results.table("marks.csv") == []


@pytest.mark.parametrize(("steps", "paths"), [(1_000_000, 0), (10_000, 300)])
def test_numbered_steps_fold_with_exact_totals(rig, steps, paths):
    results = rig.run(rig.program("counters"), steps, paths, 101, "gently")
    print("resident kB at each quarter:", results.process.stdout.split())

    assert len(results.ranges) == 1 + paths
    assert results.ranges["step #"]["calls"] == steps
    assert results.ranges["step #"]["kernels"] == steps * max(paths, 1) // 101
    assert set(results.column("calls").values()) == {steps}


def test_a_launch_is_not_given_up_between_its_start_and_its_capture(rig):
    results = rig.run(rig.program("captures"))

    assert results.counts["launches"] == results.counts["untimed"] == 0
