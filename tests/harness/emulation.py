"""The tests that cannot run where only kerntally and the test programs are for aarch64."""

FOREIGN_PROGRAM = "it needs the library in one of the machine's own programs, such as sh or Python"

# By a fixture that the test uses.
FIXTURES = {
    "each_python": FOREIGN_PROGRAM,
    "interpreters": FOREIGN_PROGRAM,
    "nsys": "the machine's nsys cannot trace a program for another processor",
}
# By how the test's name begins, after `test_`.
NAMES = {
    "a_preload_is_idle_in_a_process_without_cuda": FOREIGN_PROGRAM,
    "a_program_that_cannot_load_the_library_runs": FOREIGN_PROGRAM,
    "a_worker_keeps_what_its_parent_chose": FOREIGN_PROGRAM,
    "inside_a_program_a_bad_setting": FOREIGN_PROGRAM,
    "python_keeps_its_interrupt": FOREIGN_PROGRAM,
    "skip_does_not_warn_of_a_helper": FOREIGN_PROGRAM,
    "so_is_one_with_an_allow_list": FOREIGN_PROGRAM,
    "a_kernel_that_starts_early_is_charged": "the time between launches is over its tolerance",
    "a_merge_that_runs_out_of_memory": "QEMU itself needs more memory than the limit",
    "a_signal_arrives_once[launcher-34]": "QEMU renumbers real-time signals",
    "a_signal_arrives_once[group it has left-34]": "QEMU renumbers real-time signals",
    "an_ignored_signal_stays_ignored": "QEMU does not pass on an ignored SIGQUIT",
    "numbered_steps_fold": "the emulated drain thread can fall behind, and events are dropped",
    "our_threads_do_not_keep_a_process_alive": "QEMU has a thread of its own in the process",
    "real_chips_are_listed": "the installed libcupti is for the machine's processor",
}


def obstacle(test):
    """Why it cannot run, or `None`."""
    reasons = [why for name, why in FIXTURES.items() if name in test.fixturenames]
    reasons += [why for name, why in NAMES.items() if test.name.startswith(f"test_{name}")]
    return next(iter(reasons), None)
