"""`kerntally ctl`."""

import subprocess

import pytest
from harness.control import results_in, words
from harness.obeying import Obeying, eventually
from harness.rig import parse_csv


def started(rig, *flags):
    program = Obeying(rig, *flags)
    program.step("other")
    eventually(lambda: list(rig.folder.glob("out/*/profile.tally")))
    return program


def test_a_job_holds_only_the_work_between_resume_and_pause(rig):
    with rig.turn():
        program = started(rig, "--start-paused", "--hardware")
        assert "resumed 1 process" in rig.kerntally("ctl", "out", "resume").stderr
        for _ in range(3):
            program.step("spin")
        assert "paused 1 process" in rig.kerntally("ctl", "out", "pause").stderr
        program.step("other")
        results, _ = program.end()

    assert [(row["kernel"], row["count"]) for row in results.table("kernels.csv")] == [("spin", 3)]
    assert (results.column("calls"), results.run["complete"]) == ({"step": 3}, True)
    assert results.counts["skipped_launches"] == 2


def test_snapshots_of_a_running_job(rig):
    def snapshot(*flags):
        return results_in(rig, rig.kerntally("ctl", "out", "snapshot", *flags).stdout.strip())

    with rig.turn():
        program = started(rig)
        kept, reset = snapshot(), snapshot("--reset")
        program.step()
        program.step()
        later = snapshot()
        results, _ = program.end()

    counts = [part.ranges["step"]["kernels"] for part in [kept, reset, later, results]]
    assert counts == [1, 1, 2, 3] and later.run["complete"]
    assert parse_csv(rig.report(reset.folder, later.folder, "--format", "csv"))[0]["kernels"] == 3


def test_commands_that_overlap_are_all_carried_out(rig):
    with rig.turn():
        program = started(rig)
        verbs = ["snapshot", "pause", "snapshot", "snapshot"]
        commands = [rig.start(rig.command, "ctl", "out", verb) for verb in verbs]
        outcomes = [(command.wait(), command.communicate()) for command in commands]
        program.step()
        results, _ = program.end()

    assert [status for status, _ in outcomes] == [0] * 4, outcomes
    assert len(list(rig.folder.glob("out/snapshots/*/run.json"))) == 3
    assert results.ranges["step"]["calls"] == 1


def test_a_fork_does_not_repeat_a_request_that_its_parent_has_followed(rig):
    pause, rest = (
        f"system:{rig.command} ctl out pause",
        "resume fork flush sleep:600 push:child pop",
    )

    assert list(rig.run(*words(rig, "flush"), pause, *rest.split()).ranges) == ["child"]


def test_a_process_that_starts_later_follows_and_the_next_run_does_not(rig):
    program = " ".join(map(str, words(rig, "flush sleep:300 push:late pop")))
    script = f"{rig.command} ctl out resume && {program}"
    assert list(rig.run("sh", "-c", script, flags=["--start-paused"]).ranges) == ["late"]

    assert not rig.run("sh", "-c", program, flags=["--start-paused", "--force"]).ranges


def test_killed_processes_are_passed_over_and_stopped_ones_are_named(rig):
    script = f"""{rig.program("crash")} 9; {" ".join(map(str, words(rig, "flush sleep:60000")))} &
        read _; kill -STOP $!; echo; read _; kill -KILL $!"""
    with rig.turn():
        launcher = rig.start(
            rig.command, "run", "-o", "out", "sh", "-c", script, stdin=subprocess.PIPE
        )
        while launcher.stdout.readline() != "0\n":
            assert launcher.poll() is None
        assert "paused 1 process" in rig.kerntally("ctl", "out", "pause").stderr
        print(file=launcher.stdin, flush=True)
        launcher.stdout.readline()
        stopped = rig.kerntally("ctl", "out", "resume", "--timeout", "3s", status=2)
        launcher.communicate("\n")

    assert stopped.stderr.count("no answer within --timeout") == 1
    assert "done in only 0 of 1 process" in stopped.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out pause", "no profiled process is running in out"),
        ("missing pause", "cannot read missing"),
        ("out/ranges.csv pause", "is not a job's folder"),
        ("out pause --reset", "--reset is only for a snapshot"),
    ],
)
def test_mistakes_get_a_clear_error(rig, arguments, message):
    rig.run(rig.program("named_ranges"), "a")

    assert message in rig.kerntally("ctl", *arguments.split(), status=2).stderr
    assert not (rig.folder / "out" / "control.json").exists()
