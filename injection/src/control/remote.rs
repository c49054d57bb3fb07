//! Carries out what `kerntally ctl` asks for.

use super::service::Service;
use super::{Status, activation};
use kerntally_collector::control::{self, ANSWER_NAME, Action, Answer, REQUEST_NAME, Request};
use kerntally_collector::ranks;
use std::path::{Path, PathBuf};

pub struct Remote {
    job: PathBuf,
    process: String,
    /// The id of the last request, once the file has been looked for.
    seen: Option<String>,
    has_launcher: bool,
}

impl Remote {
    pub fn new(job: &Path, process: &str) -> Self {
        let has_launcher = ranks::attempt().is_some();
        Self { job: job.into(), process: process.into(), seen: None, has_launcher }
    }

    pub fn follow(&mut self, service: &mut Service) {
        let is_first_look = self.seen.is_none();
        let seen = self.seen.get_or_insert_default();
        let request = control::read::<Request>(&self.job.join(REQUEST_NAME));
        let Some(request) = request.filter(|request| request.id != *seen) else { return };
        seen.clone_from(&request.id);
        // Only a launcher removes an earlier run's request.
        if is_first_look && !self.has_launcher {
            return;
        }

        let recorder = service.recorder;
        let set_paused = |is_paused| {
            let problem = "a long launch or copy call is holding up the switch, which will follow";
            (recorder.set_paused(is_paused) != Status::Ok).then(|| problem.into())
        };
        let problem = match request.action {
            _ if activation::is_deactivated() => {
                Some("the program has deactivated profiling".into())
            }
            Action::Pause => set_paused(true),
            Action::Resume => set_paused(false),
            // It was of a moment before this process began.
            Action::Snapshot { .. } if is_first_look => request.paused.and_then(set_paused),
            Action::Snapshot { reset } => {
                let folder = request.snapshot_folder(&self.job).join(&self.process);
                service.snapshot(Some(&folder), reset).map(|(_, message)| message)
            }
        };
        let (folder, answer) = (self.job.join(&self.process), Answer { id: request.id, problem });
        // If this fails, so do the saves, which say so.
        let _ = std::fs::create_dir_all(&folder)
            .and_then(|()| control::write(folder.join(ANSWER_NAME), &answer));
    }
}
