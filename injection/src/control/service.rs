//! The thread that writes snapshots and follows `kerntally ctl`. It keeps slow disks away from the
//! drain thread, and deep recursion off the program's stacks.

use super::remote::Remote;
use super::requests::POLL;
use super::snapshots::Snapshots;
use crate::os::{panics, stderr, thread};
use crate::process::{Context, Stage, Status, choices};
use crate::profiler::Profiler;

/// `id` is the process's.
pub fn start(profiler: &'static Profiler, id: &str) {
    let Context { output, lifecycle, mailbox, warnings, .. } = profiler.context;
    let mut remote = Remote::new(profiler, output, id);
    let work = move || {
        let mut snapshots = Snapshots::new(profiler);
        while !lifecycle.has_reached(Stage::Ending) && !panics::has_panicked() {
            if !choices::is_unsaved() {
                remote.follow(&mut snapshots);
            }
            if let Ok(asked) = mailbox.snapshots.1.recv_timeout(POLL) {
                let status = match snapshots.take(asked.folder.as_deref(), asked.should_reset) {
                    Some((status, message)) => {
                        stderr::eprint_line(&message);
                        status
                    }
                    None => Status::Ok,
                };
                let _ = asked.reply.send(status);
            }
        }
    };
    if let Err(error) = thread::spawn("kerntally-ctl", work) {
        warnings
            .warn(format!("cannot start a thread, so there are no snapshots and no ctl: {error}"));
    }
}
