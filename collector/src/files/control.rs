//! How `kerntally ctl` talks to a job: one request file in its folder, which every process reads,
//! and an answer file in each process's own.

use super::replace::Destination;
use crate::base::text::file_name_part;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fs, io};

pub const REQUEST_NAME: &str = "control.json";
pub const ANSWER_NAME: &str = "answer.json";
const MAX_BYTES: u64 = 64 << 10;

/// The content of a job's request file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlRequest {
    /// Tells it from the last one, and names a snapshot's folder.
    pub id: String,
    pub action: ControlAction,
    /// What the latest pause or resume asked for, which a process that starts later follows.
    pub paused: Option<bool>,
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlAction {
    Pause,
    Resume,
    Snapshot { reset: bool },
}

/// What one process says once it has served a request.
#[derive(Serialize, Deserialize)]
pub struct ControlAnswer {
    pub id: String,
    pub problem: Option<String>,
}

impl ControlRequest {
    /// Whatever the file says, this is inside the job's folder.
    pub fn snapshot_folder(&self, job: &Path) -> PathBuf {
        job.join("snapshots").join(file_name_part(&self.id).replace('.', "_"))
    }
}

/// `None` if there is no such file, or it holds something else.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    // Opening a pipe would wait for a writer.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Whether a file that begins so is a request or an answer.
pub fn is_message(head: &[u8]) -> bool {
    let has = |field: &[u8]| head.windows(field.len()).any(|text| text == field);
    head.starts_with(b"{\"id\":\"") && (has(b"\",\"action\":") || has(b"\",\"problem\":"))
}

pub fn write(path: PathBuf, message: &impl Serialize) -> io::Result<()> {
    Destination::check_file(&path, &is_message)?
        .write(|file| Ok(serde_json::to_writer(file, message)?))
}
