"""The real Nsight Systems goes wrong, or is stopped, before it has started the program, or leaves
processes behind.

Its helpers inherit the launcher's streams, so `communicate` returns only once they have ended.
"""

import os
import signal
import subprocess

import pytest
from harness.obeying import eventually

OPTIONS = "--sample=none --cpuctxsw=none"
LEAVE_AN_AGENT = f'"$NSYS" start --session-new=left {OPTIONS} >&2'
# `kerntally inject` is the sixth word after `profile`.
START_LATE = (
    """a=("$@"); set -- "${a[@]:0:6}" sh -c ': >waiting; sleep 100; exec "$@"' sh "${a[@]:6}" """
)
AGAIN = "trying once more"


@pytest.fixture
def launch(rig, nsys):
    """Runs `script` before each `nsys profile`."""
    rig.env |= {"TMPDIR": rig.folder, "NSYS": nsys}
    # It would misread the stand-in.
    del rig.env["LD_LIBRARY_PATH"]

    def launch(script, options="", program="cat; exit 3"):
        wrapper = rig.folder / "wrapper"
        wrapper.write_text(f'#!/bin/bash\n[ $1 = profile ] && {{ {script}\n}}\nexec "$NSYS" "$@"')
        wrapper.chmod(0o755)
        flags = ["--nsys", "--nsys-path", wrapper, f"--nsys-args={OPTIONS} {options}"]
        words = [rig.command, "run", "-o", "out", *flags, "sh", "-c", program]
        return rig.start(*words, stdin=subprocess.PIPE)

    return launch


def test_a_start_that_fails_once_is_tried_again_and_the_program_runs_once(rig, launch):
    launcher = launch(f"mkdir tried && export LD_PRELOAD={rig.program('libunconnected')}")
    output, errors = launcher.communicate("input\n", timeout=60)

    assert (output, launcher.returncode) == ("input\n", 3)
    assert errors.count("Local Endpoint is not available") == errors.count(AGAIN) == 1
    assert (rig.folder / "out" / "report.nsys-rep").exists()


def test_a_start_that_fails_twice_leaves_nothing(rig, launch):
    launcher = launch(f"{LEAVE_AN_AGENT} && echo >>agents; exit 1")
    output, errors = launcher.communicate("input\n", timeout=60)

    assert (output, launcher.returncode) == ("", 2) and not (rig.folder / "out").exists()
    assert errors.endswith("nsys did not start the program\n")
    assert (rig.folder / "agents").read_text() == "\n\n"


def test_a_bad_option_is_said_once(launch):
    _, errors = launch("true", "--no-such-option").communicate(timeout=60)

    assert errors.count("no-such-option") == 1 and AGAIN not in errors


def test_an_agent_that_stays_after_a_good_run_is_ended(launch):
    launcher = launch(f"{LEAVE_AN_AGENT} || exit")

    assert (launcher.communicate("input\n", timeout=60)[0], launcher.returncode) == ("input\n", 3)


def test_a_callback_that_goes_on_in_the_background_is_not_ended(rig, launch):
    callback = rig.folder / "nsys-upload"
    # It starts no process with another name.
    callback.write_text(f"#!/bin/sh\ncd {rig.folder}; {{ read line <go; : >uploaded; }} &")
    os.mkfifo(rig.folder / "go")
    callback.chmod(0o755)
    assert launch("true", f"--after-report-ready={callback}", "true").wait(60) == 0

    with open(rig.folder / "go", "r+b", buffering=0) as go:
        go.write(b"\n")
        eventually((rig.folder / "uploaded").exists)


def test_a_program_that_clears_the_folder_has_still_started(rig, launch):
    launcher = launch("true", program="rm -r out; mkdir out; echo ran; exit 3")

    assert (launcher.communicate(timeout=60)[0], launcher.returncode) == ("ran\n", 3)
    assert (rig.folder / "out" / "report.nsys-rep").exists()


def test_and_is_still_killed_with_its_launcher(launch):
    launcher = launch("true", program="rm -r out; echo ran; exec sleep 100")
    assert launcher.stdout.readline() == "ran\n"
    launcher.kill()

    assert launcher.communicate(timeout=60)[0] == ""


def test_a_program_whose_start_could_not_be_seen_is_not_started(launch):
    launcher = launch("rm -f out/.pid-*")

    assert (launcher.communicate("input\n", timeout=60)[0], launcher.returncode) == ("", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_ends_the_launcher_and_the_program_never_starts(rig, launch, number):
    launcher = launch(f"{LEAVE_AN_AGENT}; {START_LATE}")
    eventually((rig.folder / "waiting").exists)
    launcher.send_signal(number)
    output, errors = launcher.communicate("input\n", timeout=60)

    assert (output, launcher.returncode) == ("", -number) and AGAIN not in errors
