"""Programs that are particular about what is loaded into them, or about their signals."""

import os
import signal
import sys

import pytest
from harness.rig import Results


def test_a_preload_is_idle_in_a_process_without_cuda_and_follows_the_users_own(rig):
    theirs = str(rig.program("libfailures"))
    script = "echo $LD_PRELOAD; ls /proc/$$/task | wc -l"
    results = rig.run("sh", "-c", script, env={"LD_PRELOAD": theirs})

    preloads, threads = results.process.stdout.split()
    assert preloads.startswith(f"{theirs}:") and preloads.endswith("libkerntally.so")
    assert (threads, results.run["processes"]) == ("1", [])


def test_a_program_with_address_sanitizer_runs(rig):
    program = rig.program("steps", "-fsanitize=address")
    # The real driver maps memory where AddressSanitizer keeps its gap.
    env = {"ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0"}

    assert rig.run(program, 3, env=env).ranges["step"]["kernels"] == 9


PYTHON = """
import ctypes, multiprocessing, os, signal, sys

def work():
    ctypes.CDLL(sys.argv[1])

if __name__ == "__main__":
    for method in ["fork", "forkserver", "spawn"]:
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start()
        worker.join()
    work()
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        os.execvp("true", ["true"])
"""


def test_python_keeps_its_interrupt_and_its_workers_are_whole(rig):
    def with_default_action():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    (rig.folder / "main.py").write_text(PYTHON)
    words = [sys.executable, "main.py", rig.program("libplugin")]

    assert rig.run(*words, preexec_fn=with_default_action).column("calls") == {"constructor": 4}
    # Here NVTX is used before the interpreter starts.
    early = ["sh", "-c", 'LD_PRELOAD="$2 $LD_PRELOAD" exec "$0" -c "$3"', *words]
    check = "import signal; assert signal.getsignal(2) is signal.default_int_handler"
    rig.run(*early, check, out="early", preexec_fn=with_default_action)


@pytest.fixture
def as_pid_1(rig):
    words = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if rig.execute(*words, "true", status=None).returncode:
        pytest.skip("this machine allows no pid namespace")
    return words


def test_a_profiled_pid_1_ignores_sigterm_as_before_and_equal_pids_do_not_collide(rig, as_pid_1):
    container = " ".join([*as_pid_1, str(rig.program("own_handler")), "'pid 1'"])
    results = rig.run("sh", "-c", f"{container} && {container}")

    assert [process["pid"] for process in results.run["processes"]] == [1, 1]
    assert results.kernel_counts() == {"survived": 2}


def test_as_pid_1_run_forwards_once_reaps_orphans_and_waits_for_their_profiles(rig, as_pid_1):
    script = f"""(true &); trap 'echo signalled; done=1' TERM; echo ready
        until [ "$done" ]; do sleep 0.1; done; sleep 0.3
        grep -l '^State:.Z' /proc/[0-9]*/status; {rig.program("steps")} 300 &"""
    outer = rig.start(*as_pid_1, rig.command, "run", "-o", "out", "sh", "-c", script)
    assert outer.stdout.readline() == "ready\n"
    with open(f"/proc/{outer.pid}/task/{outer.pid}/children") as children:
        os.kill(int(children.read()), signal.SIGTERM)

    assert outer.communicate(timeout=60)[0] == "signalled\n"
    assert Results(rig.folder / "out", None).ranges["step"]["calls"] == 300
