"""The thermal guard and the locking of clocks, which only the stand-in NVML may be asked for."""

import signal
import time

import pytest
from portable.test_benchmarks import bench

WORK = """
    import os, time

    def work():
        with annotate("a"):
            spin()

    start()
    slept, time.sleep = [], lambda seconds: slept.append(seconds)
"""


def logged(rig):
    log = rig.folder / "nvml.log"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def guarded(python, program, margins="", **env):
    env |= {"SIM_NVML_MARGINS": margins, "SIM_NVML_LOG": "nvml.log"}
    return python.alone(bench(WORK + program), env=env)


def thresholds(done):
    return [int(line.split()[-2]) for line in done.stderr.splitlines() if "waiting for" in line]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("thermal_mode='manual'", [20, 20, 20, 20]),
        ("thermal_mode='auto'", [20, 24, 28, 24]),
        ("thermal_mode='manual', thermal_wait=9, thermal_cont=15", [15, 15, 15, 15]),
        ("thermal_mode='off'", []),
    ],
)
def test_it_pauses_at_one_margin_and_resumes_at_the_other(rig, python, options, expected):
    margins = "11 10 14 9 30 9 30 12 8 30" + " 12" * 150 + " 7 30 12"
    done = guarded(python, f"    kernel(runs=200, {options})(work)(); print(set(slept))", margins)

    assert thresholds(done) == expected
    assert done.stdout == ("{0.5}\n" if expected else "set()\n")
    assert bool(logged(rig)) == bool(expected)


def test_a_gpu_that_does_not_cool_ends_the_benchmark(python):
    done = guarded(python, "    print(error_of(kernel(thermal_timeout=0.05)(work)))", "5 19")

    assert done.stdout.startswith("CoolingTimeoutError: GPU 0 is still 19 °C from throttling")


def test_without_a_margin_there_is_one_warning(python):
    done = guarded(
        python, "    [kernel(runs=3)(work)() for _ in range(2)]", SIM_NVML_LACKS="margin"
    )

    assert done.stderr.count("gives no thermal margin") == 1


@pytest.mark.parametrize(("pinned", "numbers"), [(None, ["2", "1", "1"]), (0, ["2"] * 3)])
def test_it_follows_the_current_device_by_uuid_unless_pinned(rig, python, pinned, numbers):
    program = f"""
    assert "must be below 2" in error_of(kernel(thermal_device=2)(work))
    kernel(runs=2, thermal_device={pinned})(lambda: library.use_device(1) * 0 or work())()
    """
    guarded(python, program, "12", SIM_DEVICES=3, CUDA_VISIBLE_DEVICES="2,1")

    assert [number for _, number, _ in logged(rig)] == numbers


@pytest.mark.parametrize(
    ("ending", "status"),
    [("None", 0), ("1 / 0", 1), ("os.kill(os.getpid(), 2)", -2), ("os.kill(os.getpid(), 9)", -9)],
)
def test_locked_clocks_are_always_restored(rig, python, ending, status):
    program = f"    kernel(clock_control='base', thermal_mode='off')(lambda: work() or {ending})()"
    python.alone(bench(WORK + program), env={"SIM_NVML_LOG": "nvml.log"}, status=status)

    deadline = time.monotonic() + 30
    while status == -signal.SIGKILL and len(logged(rig)) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert logged(rig) == [["lock", "0", "1"], ["reset", "0", "0"]]


def test_clocks_stay_locked_while_counters_are_read(rig, python):
    program = """
    def watched():
        work()
        print(*(line.split()[0] for line in open("nvml.log")))

    options = {"runs": 1, "warmup": 0, "thermal_mode": "off", "verbosity": 0}
    kernel(clock_control="base", metrics=["sm__ctas_launched.sum"], **options)(watched)()
    """
    done = guarded(python, program)

    # One call is for the durations, and one for the counters.
    assert done.stdout.splitlines() == ["lock", "lock"]
    assert [verb for verb, *_ in logged(rig)] == ["lock", "reset"]


def test_clocks_that_may_not_be_locked_are_an_error(rig, python):
    program = "    print(error_of(kernel(clock_control='base', thermal_mode='off')(work)))"
    done = guarded(python, program, SIM_NVML_LACKS="permission")

    assert "cannot lock the clocks: that needs root" in done.stdout and logged(rig) == []


def test_times_that_come_late_are_not_lost(rig, python):
    program = """
        import pathlib, threading
        from kerntally import _library

        call, slow, delays = _library.call_with_json, pathlib.Path("slow drain"), []

        def call_slowly(function, *arguments):
            if function.endswith("take_work") and delays:
                slow.touch()
                threading.Timer(delays.pop(), slow.unlink).start()
            return call(function, *arguments)

        @kernel(warmup=0, runs=1)
        def work():
            with annotate("a"):
                spin()
            delays.append(11)

        _library.call_with_json = call_slowly
        show(means(work()))
    """
    env = {"LD_PRELOAD": rig.program("libfailures")}
    assert python.printed(bench(program), env=env) == {"a": [10000]}


@pytest.mark.parametrize("is_gone", [False, True])
def test_the_caches_buffer_is_freed_only_in_its_own_context(python, is_gone):
    program = f"""
        import ctypes, os
        from kerntally._bench.gpu import cache, driver

        def free_bytes():
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            driver.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
            return free.value

        start()
        flusher = cache.Flusher()
        with driver.context() as context:
            flusher.flush(context)
        before = free_bytes()
        driver.call("cuCtxSetCurrent", None)
        os.putenv("SIM_CONTEXT_IS_GONE", "{int(is_gone)}")
        flusher.close()
        show(free_bytes() > before)
    """

    assert python.printed(bench(program)) == (not is_gone)
