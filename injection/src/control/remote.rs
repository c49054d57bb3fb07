//! Carries out what `kerntally ctl` asks for.

use super::pause;
use super::snapshots::Snapshots;
use crate::process::{Status, choices};
use crate::profiler::Profiler;
use kerntally_collector::environment::ranks;
use kerntally_collector::files::control::{
    self, ANSWER_NAME, ControlAction, ControlAnswer, ControlRequest, REQUEST_NAME,
};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// A hash of the last request's id, or 0 before the first look. A forked child inherits it, along
/// with what came of that request.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// One process's reader of the job's request file.
pub struct Remote {
    profiler: &'static Profiler,
    job: PathBuf,
    process: String,
    has_looked: bool,
    has_launcher: bool,
}

impl Remote {
    pub fn new(profiler: &'static Profiler, job: &Path, process: &str) -> Self {
        let has_launcher = ranks::attempt().is_some();
        Self { profiler, job: job.into(), process: process.into(), has_looked: false, has_launcher }
    }

    pub fn follow(&mut self, snapshots: &mut Snapshots) {
        let (is_first_look, seen) =
            (!std::mem::replace(&mut self.has_looked, true), SEEN.load(SeqCst));
        let Some(request) = control::read::<ControlRequest>(&self.job.join(REQUEST_NAME)) else {
            return SEEN.store(seen.max(1), SeqCst);
        };
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(&request.id);
        // Only a launcher removes an earlier run's request.
        if id != seen && (seen != 0 || self.has_launcher) {
            self.carry_out(request, is_first_look, snapshots);
        }
        SEEN.store(id, SeqCst);
    }

    fn carry_out(&self, request: ControlRequest, is_first_look: bool, snapshots: &mut Snapshots) {
        let set_paused = |is_paused| {
            let problem = "a long launch or copy call is holding up the switch, which will follow";
            (pause::set_paused(self.profiler, is_paused) != Status::Ok).then(|| problem.into())
        };
        let problem = match request.action {
            _ if choices::is_deactivated() => Some("the program has deactivated profiling".into()),
            ControlAction::Pause => set_paused(true),
            ControlAction::Resume => set_paused(false),
            // It was of a moment before this process began.
            ControlAction::Snapshot { .. } if is_first_look => request.paused.and_then(set_paused),
            ControlAction::Snapshot { reset } => {
                let folder = request.snapshot_folder(&self.job).join(&self.process);
                snapshots.take(Some(&folder), reset).map(|(_, message)| message)
            }
        };
        let (folder, answer) =
            (self.job.join(&self.process), ControlAnswer { id: request.id, problem });
        // If this fails, so do the saves, which say so.
        let _ = std::fs::create_dir_all(&folder)
            .and_then(|()| control::write(folder.join(ANSWER_NAME), &answer));
    }
}
