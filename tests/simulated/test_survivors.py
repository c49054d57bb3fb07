"""Processes that outlive the program, and results that are read while they live or afterwards."""

import ctypes
import json
import os
import re
import select
import subprocess

import pytest
from harness.python import needs

# The system call's number. conda-forge's Python has no `os.pidfd_open`.
PIDFD_OPEN = 434

LOAD = """
    import json, kerntally

    results = kerntally.load("out")
    calls = results.ranges().set_index("path").calls
    print(json.dumps([results.run, {path: int(count) for path, count in calls.items()}]))
"""


class Worker:
    """A daemon that waits for `finish`, and then runs two steps."""

    def __init__(self, rig):
        self.rig = rig
        os.mkfifo(rig.folder / "gate")
        # With this end open, the worker opens the other at once, and ends if the test does.
        self.gate = os.open(rig.folder / "gate", os.O_RDWR)
        work = f"echo $$ >pid; read go && exec {rig.program('steps')} 2"
        self.start = f"setsid --fork sh -c '{work}' <gate >/dev/null 2>&1"

    @property
    def pid(self):
        return int((self.rig.folder / "pid").read_text())

    def finish(self):
        ended = ctypes.CDLL(None).syscall(PIDFD_OPEN, self.pid, 0)
        os.write(self.gate, b"\n")
        assert select.select([ended], [], [], 120)[0]
        os.close(ended)


@pytest.fixture
def worker(rig):
    worker = Worker(rig)
    yield worker
    os.close(worker.gate)


def test_a_daemon_without_a_profile_makes_the_run_incomplete_until_it_ends(rig, python, worker):
    needs("pandas")
    script = f"{rig.program('steps')} 1; {worker.start}; exit 3"
    results = rig.run("sh", "-c", script, complete=False, status=3)

    (reason,) = results.run["warnings"]
    expected = (
        rf"1 process still running after the program ended \(sh with pid {worker.pid} on .+\)"
    )
    assert re.fullmatch(expected, reason)
    assert f"INCOMPLETE: {reason}." in results.process.stderr
    assert f"INCOMPLETE: {reason}." in rig.report("out")
    (rig.folder / "latest").symlink_to("out")
    assert rig.report("out", "latest") == rig.report("out")
    assert reason in rig.kerntally("html", "out", "-o", "-").stdout
    rig.run(rig.program("steps"), 1, out="other")
    assert reason in rig.kerntally("diff", "other", "out", status=None).stdout
    assert not python.printed(LOAD)[0]["complete"]

    worker.finish()
    assert "Complete" in rig.report("out")
    run, calls = python.printed(LOAD)
    assert (run["complete"], calls["step"]) == (True, 3)
    assert (run["exit_status"]["code"], run["command"]) == (3, ["sh", "-c", script])


def test_a_survivor_of_one_rank_is_in_the_table_that_another_prints(rig, worker):
    steps = f"{rig.program('steps')} 1"
    for script in [f"{steps}; {worker.start}", steps]:
        results = rig.run("sh", "-c", script, flags=["--job", "a"], complete=False)

    assert f"pid {worker.pid}" in results.run["warnings"][0]


def test_a_survivor_is_named_even_if_nothing_was_recorded(rig, worker):
    results = rig.run("sh", "-c", worker.start, complete=False)

    assert f"pid {worker.pid}" in results.process.stderr


def test_a_helper_that_ends_soon_after_the_program_is_waited_for(rig):
    results = rig.run("sh", "-c", f"(sleep 0.6; {rig.program('steps')} 2) >/dev/null 2>&1 &")

    assert results.ranges["step"]["calls"] == 2


def test_a_child_that_the_shell_gave_the_launcher_is_not_the_programs(rig):
    launcher = f"exec {rig.command} run -o out {rig.program('steps')} 1 2> >(cat)"

    assert "Complete" in rig.execute("bash", "-c", launcher).stdout


def test_a_run_that_is_between_two_processes_is_incomplete_and_load_sees_each(rig, python):
    needs("pandas")
    rig.run(rig.program("steps"), 1)
    script = f"{rig.program('steps')} 2; echo saved; read go; exit 0"
    words = [rig.command, "run", "-o", "out", "--append", "sh", "-c", script]
    with rig.start(*words, stdin=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == "saved\n"

        assert "INCOMPLETE: 1 launcher still running." in rig.report("out")
        assert "Complete" in rig.report("out", "--attempt", 1)
        run, calls = python.printed(LOAD)
        assert (run["complete"], run["exit_status"], calls["step"]) == (False, None, 3)
        launcher.communicate()


@pytest.mark.parametrize("clue", ["newer", "more", "unfinished"])
def test_load_merges_again_on_any_sign_that_the_profiles_hold_more(rig, python, clue):
    needs("pandas")
    results = rig.run(rig.program("steps"), 1)
    (own,) = results.folder.glob("*/profile.tally")
    (longer,) = rig.run(rig.program("steps"), 4, out="longer").folder.glob("*/profile.tally")
    if clue == "more":
        longer.parent.rename(results.folder / "late")
    else:
        longer.replace(own)
    if clue != "newer":
        run = results.run
        run["processes"][0]["finished"] = clue != "unfinished"
        (results.folder / "run.json").write_text(json.dumps(run))

    assert python.printed(LOAD)[1]["step"] == (5 if clue == "more" else 4)


def test_load_reads_the_profiles_and_not_what_a_spreadsheet_has_saved(rig, python):
    needs("pandas")
    results = rig.run(rig.program("steps"), 1)
    expected = python.printed(LOAD)
    table = results.folder / "ranges.csv"
    table.write_text(table.read_text().replace(",", ";"), encoding="utf-8-sig")

    assert python.printed(LOAD) == expected and expected[1]["step"] == 1
