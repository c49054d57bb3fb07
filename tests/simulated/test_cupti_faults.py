"""The faults of particular CUPTI versions, which the stand-in imitates by aborting."""

import pytest
from harness.build import callback_id

UNKNOWN = 999
ALWAYS = f"1,1000000,{UNKNOWN}"


@pytest.mark.parametrize("version", [26, 130001])
def test_a_buffer_is_never_refused_where_that_crashes(rig, version):
    env = {"SIM_CUPTI_VERSION": version, "SIM_CUPTI_HOARDS": 3000}
    results = rig.run(rig.program("steps"), 3, env=env, complete=None)

    assert results.ranges["step"]["calls"] == 3
    assert ("refused" in results.process.stdout) == (version == 130001)


@pytest.mark.parametrize("flags", [["--budget", "0.1%"], ["--start-paused"]])
def test_timing_is_never_disabled_in_the_first_release_of_13_0(rig, flags):
    results = rig.run(rig.program("pauses"), flags=flags, env={"SIM_CUPTI_VERSION": 130000})

    assert results.counts["switches"] == 0 and results.counts["kernels"] > 0
    assert "13.0 update 1" in results.process.stderr


def test_counters_do_not_disable_it_either(rig):
    flags = ["--metrics", "dram__bytes.sum", "--metrics-range", "step"]
    results = rig.run(rig.program("steps"), 3, flags=flags, env={"SIM_CUPTI_VERSION": 130000})

    assert results.counts["replayed"] == 0 and results.counts["uncounted"] > 0
    assert results.ranges["step"]["kernels"] == 9


def test_a_fatal_error_makes_the_run_incomplete_and_cupti_is_left_alone(rig, python):
    env = {"SIM_CUPTI_FAILS_AT": 20}
    results = rig.run(rig.program("steps"), 100, env=env, complete=False)

    assert results.counts["cupti_failures"] == 1 and results.ranges["step"]["calls"] == 100
    assert "CUPTI has failed, and times nothing from now on (out of luck)" in results.process.stderr
    shown = python.alone("import kerntally; print(kerntally.load('out'))").stdout
    assert "1 fatal error in CUPTI" in shown


def test_migrations_that_cannot_be_recorded_make_the_run_incomplete(rig):
    env = {"SIM_NO_MIGRATIONS": 1}
    results = rig.run(rig.program("managed"), env=env, complete=False)

    assert results.counts["unseen_migrations"] == 1
    rig.run(rig.program("managed"), env=env, flags=["--no-memory"], out="without")


@pytest.mark.parametrize("function", ["FlushAll", "GetNumDroppedRecords", "GetNextRecord"])
def test_a_failed_call_that_may_hide_a_loss_makes_the_run_incomplete(rig, function):
    env = {f"SIM_FAIL_cuptiActivity{function}": ALWAYS}
    flags = ["--exit-timeout", "100ms"]
    results = rig.run(rig.program("steps"), 3, env=env, flags=flags, complete=False)

    assert "CUPTI failed to" in results.process.stderr and results.counts["cupti_errors"] > 0
    assert "to CUPTI failed" in rig.report("out").splitlines()[-1]


def test_a_refused_limit_or_callback_is_said(rig):
    env = {"SIM_FAIL_cuptiActivitySetAttribute": f"2,1,{UNKNOWN}"}
    env["SIM_REFUSED_CALL"] = callback_id("cuLaunchKernelEx")
    limit, callback = rig.run(rig.program("steps"), 3, env=env).run["warnings"]

    assert "refused to limit its timestamp buffers" in limit
    assert "refused to report calls of cuLaunchKernelEx" in callback


def test_a_flush_never_meets_a_launch_that_has_a_buffer_of_its_own(python, each_cupti):
    program = "import gpu; gpu.spin(); gpu.library.launch_slowly(300_000)"
    assert python.launched(program, env=each_cupti).counts["kernels"] == 2


def test_a_cupti_whose_threads_cannot_share_a_buffer_is_not_used(rig):
    env = {"SIM_FAIL_cuptiActivitySetAttribute": ALWAYS}
    results = rig.run(rig.program("steps"), 3, env=env, complete=False)

    assert "cannot share a buffer" in results.process.stderr
    assert results.ranges["step"]["calls"] == 3


def test_the_driver_is_asked_again_for_its_devices(rig):
    program = [rig.program("controlled"), "cuda", "spin:1", "flush:1000"]
    once = rig.run(*program, env={"SIM_FAIL_cuDeviceGetName": f"1,1,{UNKNOWN}"})
    always = rig.run(*program, env={"SIM_FAIL_cuDeviceGetName": ALWAYS}, out="always")

    assert once.run["processes"][0]["devices"][0]["name"] == "Stand-in GPU"
    assert once.run["warnings"] == [] and "the GPUs cannot be listed" in always.process.stderr


def test_a_cupti_that_is_newer_than_any_that_was_tried_stays_attached(rig):
    env = {"SIM_CUPTI_VERSION": 130600}
    results = rig.run(rig.program("pauses"), flags=["--start-paused"], env=env)

    (process,) = results.run["processes"]
    assert results.counts["detaches"] == 0 and "13.6 or later" in process["stayed_attached"]
    assert results.ranges["between"]["kernels"] == 10
