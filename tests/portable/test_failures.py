"""Things fail around a program that has saved its first step."""

import shutil
import signal
import time
from pathlib import Path

import pytest
from harness.obeying import Obeying, eventually
from harness.rig import parse_csv


@pytest.fixture
def program(rig):
    with rig.turn():
        program = Obeying(rig, env={"LD_PRELOAD": rig.program("libfailures")})
        program.step()
        eventually(lambda: program.saved_steps() == 1)
        yield program
        program.launcher.kill()


def test_a_full_disk_warns_once_keeps_the_last_file_and_is_retried(rig, program):
    (rig.folder / "full").touch()
    program.step()
    assert "No space left" in program.launcher.stderr.readline()
    time.sleep(0.5)
    assert program.saved_steps() == 1

    (rig.folder / "full").unlink()
    eventually(lambda: program.saved_steps() == 2)
    results, errors = program.end()
    assert results.run["complete"] and "No space left" not in errors
    assert not list(results.folder.glob("*/*.tmp"))


def test_a_disk_that_stays_full_is_named_as_the_cause(rig, program):
    (rig.folder / "full").touch()
    program.step()
    results, errors = program.end()

    for shown in [errors, rig.report("out")]:
        verdict = shown.splitlines()[-1]
        assert "1 process could not write the last results: No space left" in verdict
        assert "killed" not in verdict
    assert not results.run["complete"]


def test_being_suspended_during_a_save_does_not_put_off_the_next(rig, program):
    (rig.folder / "suspended").touch()
    for steps in [2, 3]:
        program.step()
        eventually(lambda steps=steps: program.saved_steps() == steps)


def test_a_deleted_folder_is_made_again(rig, program):
    shutil.rmtree(rig.folder / "out", ignore_errors=True)
    program.step()

    assert program.end()[0].ranges["step"]["kernels"] == 2


@pytest.mark.parametrize("recovers", [True, False])
def test_a_write_that_never_returns_loses_no_event_and_lets_the_program_exit(
    rig, program, recovers
):
    (rig.folder / "stalled").touch()
    program.step()
    eventually((rig.folder / "a write is stuck").exists)
    for _ in range(5000):
        program.step()
    if recovers:
        (rig.folder / "stalled").unlink()

    results, _ = program.end()
    assert (results.run["complete"], results.counts["kernels"]) == (
        (True, 5002) if recovers else (False, 1)
    )


def test_a_panic_turns_profiling_off_and_the_program_goes_on(rig, program):
    (rig.folder / "no clock").touch()
    assert "internal error, so profiling is off" in program.launcher.stderr.readline()
    for _ in range(5000):
        program.step()

    results, errors = program.end()
    assert (results.run["complete"], results.counts["kernels"]) == (False, 1)
    assert "internal error" not in errors


def test_our_threads_block_all_signals(rig, program):
    pid = parse_csv(rig.report("out", "--by", "process", "--format", "csv"))[0]["pid"]

    def blocks_sigterm(task):
        fields = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        return fields["Name"], int(fields["SigBlk"], 16) >> (signal.SIGTERM - 1) & 1

    blocking = dict(map(blocks_sigterm, Path(f"/proc/{pid}/task").iterdir()))
    assert blocks_sigterm(Path(f"/proc/{pid}"))[1] == 0
    assert [blocking[f"kerntally-{name}"] for name in ["drain", "flush", "write"]] == [1, 1, 1]
    program.end()
