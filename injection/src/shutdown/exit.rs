//! Waits, on a thread of the program's, for the drain thread to write the results. The waits
//! neither lock nor allocate, so they may run in a signal handler or after `vfork`.

use super::fatal_signal;
use crate::os::panics;
use crate::os::wait::wait_until;
use crate::process::{self, Context, Stage, Status};
use std::time::Duration;

/// How long exit waits for the drain thread beyond the time allowed for running kernels, and then
/// again for the files to be written.
const GRACE: Duration = Duration::from_secs(3);

/// Writes the results, for a process that is about to end.
pub fn finish_current() {
    let Some(Context { lifecycle, settings, .. }) = process::of_this_process() else { return };
    lifecycle.begin_ending();
    if wait_until(settings.exit_timeout + GRACE, || lifecycle.has_reached(Stage::Writing)) {
        wait_until(GRACE, || lifecycle.has_reached(Stage::Done));
    }
    // The exit handler is registered more than once, and must not wait again.
    lifecycle.advance(Stage::Done);
    fatal_signal::die_if_due();
}

/// Exit handlers run newest first. Call this again after CUDA has added its own, so that ours
/// runs while CUDA still works.
pub fn finish_at_exit() {
    extern "C" fn at_exit() {
        panics::catch_panic((), finish_current);
    }
    // SAFETY: the handler stays mapped, since the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// Saves the results as if the process ended here, and goes on recording. It waits a bounded time.
pub fn checkpoint(context: &Context) -> Status {
    let (checkpoints, lifecycle) = (&context.mailbox.checkpoints, &context.lifecycle);
    let ticket = checkpoints.counter.ask();
    lifecycle.drain.wake();
    let was_tried = || checkpoints.counter.has_served(ticket) || lifecycle.has_reached(Stage::Done);
    wait_until(context.settings.exit_timeout + GRACE, was_tried);
    fatal_signal::die_if_due();
    Status::of(checkpoints.has_succeeded(ticket))
}
