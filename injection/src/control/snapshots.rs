//! Snapshots: the totals so far, written to a folder while the program goes on.

use super::requests::{self, DISK_TIMEOUT, SAMPLE_TIMEOUT, wait_for_kernels};
use crate::os::wait;
use crate::process::{Context, SnapshotRequest, Stage, Status};
use crate::profiler::Profiler;
use crossbeam::channel::bounded;
use kerntally_collector::output::{remove_if_there, snapshot};
use kerntally_collector::profile::SnapshotParts;
use std::io;
use std::path::{Path, PathBuf};

/// What went wrong, for the caller and for the user.
pub type Problem = (Status, String);

/// Has the control thread take one. Without a folder, the totals are only reset.
pub fn request(context: &Context, folder: Option<PathBuf>, should_reset: bool) -> Status {
    if context.lifecycle.has_reached(Stage::Ending) {
        return Status::Off;
    }
    let (timeout, (reply, status)) = (context.settings.exit_timeout + DISK_TIMEOUT, bounded(1));
    let request = SnapshotRequest { folder, should_reset, reply };
    if !wait::send(&context.mailbox.snapshots.0, request, timeout) {
        return Status::TimedOut;
    }
    wait::receive(&status, timeout).unwrap_or(Status::TimedOut)
}

/// What the control thread keeps from one snapshot to the next.
pub struct Snapshots {
    profiler: &'static Profiler,
    parts: SnapshotParts,
    /// Where the last snapshot was begun, since one that failed can leave some of its files.
    last_folder: Option<PathBuf>,
}

impl Snapshots {
    pub fn new(profiler: &'static Profiler) -> Self {
        Self { profiler, parts: SnapshotParts::default(), last_folder: None }
    }

    pub fn take(&mut self, folder: Option<&Path>, should_reset: bool) -> Option<Problem> {
        let profiler = self.profiler;
        let failed = |error: io::Error| {
            let folder = folder.unwrap_or(Path::new("")).display();
            let message =
                format!("cannot write a snapshot in {folder}: {error}; the next one has it all");
            (Status::Failed, message)
        };
        if let Some(Err(error)) = folder.map(|folder| self.prepare(folder)) {
            return Some(failed(error));
        }
        let has_all = wait_for_kernels(profiler, profiler.context.settings.exit_timeout);
        if profiler.sampler.is_on() {
            profiler.sampler.sample();
            wait_for_kernels(profiler, SAMPLE_TIMEOUT);
        }
        let Some(mut part) = requests::take_part(profiler.context, should_reset) else {
            return Some((
                Status::Off,
                "no snapshot was taken, since the program is ending".into(),
            ));
        };
        for process in &mut part.processes {
            process.finished = has_all;
        }
        if folder.zip(part.processes.first()).is_some_and(|(at, us)| snapshot::has_rival(at, us)) {
            profiler.context.warnings.warn(
                "a snapshot replaced another running process's; give each process its own folder"
                    .into(),
            );
        }
        let saved = self.parts.save(part, should_reset, |profile| {
            let samples = folder.map(snapshot::samples_path);
            let samples_end = profiler.sampler.file.copy(samples.clone())?;
            samples.filter(|_| samples_end == 0).map_or(Ok(()), |it| remove_if_there(&it))?;
            folder.map_or(Ok(()), |folder| snapshot::write(folder, profile))?;
            if should_reset {
                profiler.sampler.file.reset_to(samples_end);
            }
            Ok(())
        });
        let late = "kernels were still running after --exit-timeout, so this snapshot lacks them";
        saved.err().map(failed).or((!has_all).then(|| (Status::TimedOut, late.into())))
    }

    fn prepare(&mut self, folder: &Path) -> io::Result<()> {
        let is_ours = self.last_folder.as_deref() == Some(folder);
        if let Some(file) = snapshot::foreign_file(folder).filter(|_| !is_ours) {
            return Err(io::Error::other(format!("{} is not from a snapshot", file.display())));
        }
        self.last_folder = Some(folder.into());
        std::fs::create_dir_all(folder)
    }
}
