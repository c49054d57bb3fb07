//! Ends the launcher as the program ended, whatever happens to the launcher's own work.

use crate::errors::say;
use kerntally_collector::output::ExitStatus;
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work` in a child process, so that running out of memory ends only that. Returns whether it
/// came to its end.
pub fn apart(work: impl FnOnce()) -> bool {
    // SAFETY: any other thread is the CUDA driver's, and the child uses neither the driver nor its
    // locks.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
            // Of all the processes under a memory limit, this is the one to kill.
            let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
            let has_failed = catch_unwind(AssertUnwindSafe(work)).is_err();
            // SAFETY: takes any status. The driver's exit handlers are the parent's.
            unsafe { libc::_exit(has_failed.into()) }
        }
        Ok(ForkResult::Parent { child }) => loop {
            match waitpid(child, None) {
                Err(nix::Error::EINTR) => {}
                outcome => break matches!(outcome, Ok(WaitStatus::Exited(_, 0))),
            }
        },
        Err(error) => {
            say(format!("cannot start a process: {error}"));
            false
        }
    }
}

/// The status that a shell would give.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code.or(status.signal.map(|signal| 128 + signal)).unwrap_or(0) as u8
}

/// Dies of the signal that ended the program, if one did: only then does a shell stop its loop at
/// Ctrl-C. Returns the status to exit with otherwise, and as pid 1, which no such signal kills.
pub fn end_as(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal {
        // Our core would replace the program's.
        let _ = prctl::set_dumpable(false);
        // SAFETY: no handler is installed. `nix` cannot name a real-time signal.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        let _ = SigSet::all().thread_unblock();
    }
    exit_code(status)
}
