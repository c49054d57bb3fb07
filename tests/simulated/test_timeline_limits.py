import shutil

from harness import trace
from harness.exports import copy_of, edit
from harness.rig import Results


def test_without_the_flag_nothing_is_stored(rig):
    rig.run(rig.program("steps"), 1)

    assert not list(rig.folder.glob("out/*/timeline.tally"))
    assert "--timeline" in rig.kerntally("timeline", "out", status=2).stderr


def test_the_size_cap_ends_the_timeline_and_counts_the_rest(rig):
    flags = ["--timeline", "--timeline-size", "200kB"]
    results = rig.run(rig.program("counters"), 20_000, 0, 101, flags=flags)
    whole = rig.run(rig.program("counters"), 20_000, 0, 101, flags=flags[:1], out="whole")

    (file,) = rig.folder.glob("out/*/timeline.tally")
    assert 100_000 < file.stat().st_size <= 200_000
    assert results.process.stderr.count("--timeline-size") == 1
    assert results.column("calls") == whole.column("calls")
    kept, everything = (
        [s.name for s in trace.convert(rig, folder) if s.category not in ["launch", "idle", "step"]]
        for folder in ["out", "whole"]
    )
    assert len(kept) + results.counts["unwritten_slices"] == len(everything)
    # A range keeps its own name when its row folds.
    assert "step 19999" in everything


def test_kernels_that_overlap_in_one_stream_all_stay_visible(rig):
    export = copy_of(rig, "backward")
    edit(export, "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET streamId = 7, end = end + rowid % 5 * 9000")
    rig.kerntally("import", export, "--timeline", "-o", "out")
    slices = trace.convert(rig)

    trace.check_against_csv(slices, Results(rig.folder / "out", None))
    kernels = [s for s in slices if s.category == "kernel"]
    assert {(s.shelf[-1], s.depth) for s in kernels} == {("stream 7", 0)}
    assert 1 < len({s.track for s in kernels}) < 20


def test_ranks_share_one_clock_and_stay_apart(rig):
    ranks = f"for rank in 0 1; do RANK=$rank WORLD_SIZE=2 {rig.program('steps')} 2; done"
    results = rig.run("sh", "-c", ranks, flags=["--timeline"])
    slices = trace.convert(rig)

    trace.check_against_csv(slices, results)
    order = [s.shelf[0][:6] for s in slices]
    assert order == sorted(order) and set(order) == {"rank 0", "rank 1"}


def test_a_range_that_is_open_at_an_exec_ends_there(rig):
    results = rig.run(rig.program("ending"), "execv", flags=["--timeline"], status=None)
    trace.check_against_csv(trace.convert(rig), results)


def test_only_the_recorded_time_is_on_the_timeline(rig):
    results = rig.run(rig.program("steps"), 9, flags=["--timeline", "--skip", "step=5"])
    trace.check_against_csv(trace.convert(rig), results)


def test_a_damaged_timeline_is_named_and_the_others_convert(rig):
    rig.run("sh", "-c", f"{rig.program('steps')} 1; {rig.program('steps')} 1", flags=["--timeline"])
    damaged, _ = rig.folder.glob("out/*/timeline.tally")
    content = bytearray(damaged.read_bytes())
    content[40] ^= 1
    damaged.write_bytes(content)

    assert damaged.parent.name in rig.kerntally("timeline", "out", status=2).stderr
    ranges = [s for s in trace.read(rig.folder / "trace.pftrace") if s.category == "range"]
    assert [s.name for s in ranges].count("step") == 1


def test_force_removes_old_timelines(rig):
    rig.run(rig.program("steps"), 1, flags=["--timeline"])
    rig.run(rig.program("steps"), 1, flags=["--force"])
    shutil.rmtree(rig.folder / "out" / ".kerntally")

    assert sum(path.is_dir() for path in (rig.folder / "out").iterdir()) == 1
