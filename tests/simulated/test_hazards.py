"""Hazards that a real GPU cannot be made to show."""

import signal


def test_impossible_times_are_untimed(rig):
    results = rig.run(rig.program("bad_records"), env={"SIM_DEVICES": 2}, complete=False)

    assert results.counts["untimed"] == 4
    assert [(r["path"], r["device"], r["gpu_ns"]) for r in results.table("kernels.csv")] == [
        ("good", 1, 10_000)
    ]


def test_correlation_ids_wrap(rig):
    results = rig.run(rig.program("steps"), 100, env={"SIM_FIRST_CORRELATION": 2**32 - 150})

    assert results.ranges["step"]["gpu_min_ns"] == results.ranges["step"]["gpu_max_ns"] == 900_000


def test_a_signal_that_interrupts_the_holder_of_cuptis_lock_loses_nothing(rig):
    env = {"SIM_SIGNAL_UNDER_LOCK": int(signal.SIGTERM)}
    results = rig.run(rig.program("busy_exit"), "wait", env=env, status=-signal.SIGTERM)

    assert results.counts["kernels"] == results.counts["launches"] >= 20


def test_a_resume_waits_for_a_launch_call_that_began_in_the_pause(rig):
    results = rig.run(rig.program("slow_launch", "-fexceptions"), "resume")

    assert results.kernel_counts()["after"] == 1


def test_a_thread_that_is_cancelled_in_a_launch_call_runs_its_cleanups(rig):
    results = rig.run(rig.program("slow_launch", "-fexceptions"), "cancel")

    assert results.process.stdout == "left 1\n"
