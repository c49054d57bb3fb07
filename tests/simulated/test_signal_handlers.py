"""A program's own signal handlers behave as they do without kerntally."""

import signal

import pytest

FUNCTIONS = ["sigaction", "signal", "bsd_signal", "sysv_signal", "__sysv_signal", "sigset"]
TERMINATED = -signal.SIGTERM


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("way", ["dies", "restores", "resets"])
def test_going_back_to_the_default_ends_the_program_with_its_results(rig, way, function):
    program = [rig.program("chained"), way, function]
    rig.execute(*program, status=-signal.SIGTERM)
    results = rig.run(*program, status=TERMINATED)

    assert results.kernel_counts() == {"before": 1}
    assert results.run["exit_status"]["signal"] is not None


@pytest.mark.parametrize("function", ["sigaction", "signal"])
def test_a_handler_that_finds_the_default_can_go_on_living(rig, function):
    results = rig.run(rig.program("chained"), "lives", function)

    assert results.process.stdout == "found the default\n"
    assert results.kernel_counts() == {"before": 1, "survived": 1}


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitizer_that_also_stands_before_sigaction_changes_nothing(rig, sanitizer):
    program = [rig.program("chained", f"-fsanitize={sanitizer}"), "dies", "sigaction"]
    if rig.execute(*program, status=None).returncode != -signal.SIGTERM:
        pytest.skip("that sanitizer does not work on this machine")
    env = {"TSAN_OPTIONS": "report_bugs=0"}

    assert rig.run(*program, env=env, status=TERMINATED).kernel_counts() == {"before": 1}


def test_the_handler_leaves_errno_as_it_was(rig):
    env = {"SIM_SIGNAL_UNDER_LOCK": int(signal.SIGTERM), "LD_PRELOAD": rig.program("libfailures")}
    results = rig.run(rig.program("chained"), "waits", env=env, status=TERMINATED)

    assert results.kernel_counts() == {"before": 1}


@pytest.mark.parametrize(
    "setup",
    [
        "faulthandler.register(signal.SIGTERM, chain=True)",
        "signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))",
        "signal.signal(signal.SIGTERM, die)",
    ],
)
def test_python_dies_with_its_results(python, setup):
    program = f"""
        import faulthandler, os, signal, gpu

        def die(number, frame):
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

        gpu.spin()
        {setup}
        signal.raise_signal(signal.SIGTERM)
    """
    results = python.launched(program, status=TERMINATED)

    assert results.counts["kernels"] == 1
    assert ("most recent call first" in results.process.stderr) == ("faulthandler" in setup)


def test_python_finds_the_default_after_an_early_use_of_nvtx(rig, python):
    program = "import signal; print(repr(signal.getsignal(signal.SIGTERM)))"
    preload = f'LD_PRELOAD="{rig.program("libplugin")}:$LD_PRELOAD" exec "$@"'
    results = rig.run("sh", "-c", preload, "sh", *python.words(program))

    assert results.column("calls") == {"constructor": 1}
    assert "SIG_DFL" in results.process.stdout


def test_a_block_that_keeps_no_files_installs_no_handler(python):
    program = """
        import ctypes, signal, gpu, kerntally

        with kerntally.profile():
            gpu.spin()
            print(ctypes.CDLL(None).signal(signal.SIGTERM, None))
    """
    assert python.printed(program) == signal.SIG_DFL
