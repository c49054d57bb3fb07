"""A launched program gets the signals that it would get alone, and its ending comes through."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness.obeying import eventually

# It takes its signals one by one, so that a second is not merged with the first.
COUNTER = """
import os, signal, sys, time
number = int(sys.argv[1])
if "alone" in sys.argv:
    os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
if "own group" in sys.argv:
    os.killpg(0, number), signal.sigwait([number]), time.sleep(0.5)
print(os.getpid(), flush=True)
count = bool(signal.sigtimedwait([number], 30))
while signal.sigtimedwait([number], 1):
    count += 1
print(int(count))
"""


def start_counter(rig, number, *more, before=()):
    words = [*before, rig.command, "run", "-o", "out", sys.executable, "-c", COUNTER, int(number)]
    launcher = rig.start(*words, *more, start_new_session=True)
    return launcher, int(launcher.stdout.readline())


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(it for child in children for it in family(int(child)))]


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGXCPU, signal.SIGRTMIN]
)
@pytest.mark.parametrize("target", ["launcher", "group", "every process", "group it has left"])
def test_a_signal_arrives_once(rig, number, target):
    launcher, _ = start_counter(rig, number, *["alone"] * ("left" in target))
    if target.startswith("group"):
        os.killpg(launcher.pid, number)
    else:
        for pid in family(launcher.pid) if target == "every process" else [launcher.pid]:
            os.kill(pid, number)

    assert (launcher.communicate(timeout=60)[0], launcher.returncode) == ("1\n", 0)


def test_so_does_one_after_the_program_has_signalled_its_own_group(rig):
    launcher, _ = start_counter(rig, signal.SIGTERM, "own group")
    launcher.terminate()

    assert launcher.communicate(timeout=60)[0] == "1\n"


def test_so_does_that_of_timeout(rig):
    timeout, _ = start_counter(rig, signal.SIGTERM, before=["timeout", "60"])
    timeout.send_signal(signal.SIGALRM)

    assert timeout.communicate(timeout=60)[0] == "1\n"


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[1].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture(params=["alone", "under nsys"])
def flags(rig, request):
    if request.param == "alone":
        return []
    # It would misread the stand-in.
    del rig.env["LD_LIBRARY_PATH"]
    rig.env["TMPDIR"] = rig.folder
    nsys = request.getfixturevalue("nsys")
    return ["--nsys", "--nsys-path", nsys, "--nsys-args=--sample=none --cpuctxsw=none"]


def test_ctrl_c_stops_a_shells_loop(rig, flags):
    script = 'for n in 1 2; do "$0" run -o out$n "$@" sh -c "echo ready; exec sleep 5"; done'
    shell = rig.start("bash", "-c", script, rig.command, *flags, start_new_session=True)
    assert shell.stdout.readline() == "ready\n"
    os.killpg(shell.pid, signal.SIGINT)

    assert (shell.communicate(timeout=60)[0], shell.returncode) == ("", -signal.SIGINT)


def test_killing_the_launcher_kills_the_program(rig, flags):
    launcher = rig.start(rig.command, "run", *flags, "sh", "-c", "echo $$; exec sleep 100")
    program = int(launcher.stdout.readline())
    launcher.kill()

    eventually(lambda: is_gone(program))


@pytest.mark.parametrize("action", ['""', "-"])
def test_sigpipe_is_ignored_only_if_it_was(rig, flags, action):
    words = ["sh", "-c", f'trap {action} PIPE; exec "$@" grep SigIgn /proc/self/status', "sh"]
    ignored = int(rig.execute(*words, rig.command, "run", *flags).stdout.split()[1], 16)

    assert bool(ignored & 1 << signal.SIGPIPE - 1) == (action != "-")


def test_a_merge_that_runs_out_of_memory_leaves_the_programs_status(rig):
    # 98,000 paths, which take some 300 MB to merge.
    script = f"read go; ulimit -d unlimited; {rig.program('counters')} 328 300 1000; exit 3"
    launcher = rig.start(rig.command, "run", "-o", "out", "sh", "-c", script, stdin=subprocess.PIPE)
    resource.prlimit(launcher.pid, resource.RLIMIT_DATA, (64 << 20, resource.RLIM_INFINITY))
    _, errors = launcher.communicate("go\n", timeout=120)

    assert launcher.returncode == 3 and "merging failed" in errors
    assert "layer.299" in rig.report("out", "--format", "csv")
