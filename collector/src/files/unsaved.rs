//! A process that cannot save its profile says so in the name of an empty file, which even a full
//! disk has room for. It is in the run's folder, since a new folder would need room.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const PREFIX: &str = ".unsaved-";

/// A process whose last save failed.
pub struct Unsaved {
    pub id: String,
    pub error: io::Error,
}

/// Returns the file, which the next save that succeeds must remove.
pub fn mark(run_folder: &Path, id: &str, error: &io::Error) -> Option<PathBuf> {
    let path = run_folder.join(format!("{PREFIX}{}-{id}", error.raw_os_error().unwrap_or(0)));
    File::create(&path).ok().map(|_| path)
}

pub fn files_in(run_folder: &Path) -> impl Iterator<Item = (PathBuf, Unsaved)> {
    fs::read_dir(run_folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let (code, id) = name.to_str()?.strip_prefix(PREFIX)?.split_once('-')?;
        let error = match code.parse().ok()? {
            0 => io::Error::other("see its warning"),
            code => io::Error::from_raw_os_error(code),
        };
        Some((entry.path(), Unsaved { id: id.into(), error }))
    })
}
