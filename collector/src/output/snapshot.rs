//! A snapshot's folder, which the program chooses. It replaces an earlier snapshot, and nothing
//! else.

use super::{RESULT_FILES, Run, SAMPLES_STEM, write_results};
use crate::files::{Staged, profile_file};
use crate::profile::{Process, Profile};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A job's ranks all name the same folder, so each gets one inside it.
pub fn folder_of_rank(asked: &Path, rank: Option<(u32, Option<u32>)>) -> PathBuf {
    match rank {
        Some((rank, None | Some(2..))) => asked.join(format!("rank-{rank}")),
        _ => asked.into(),
    }
}

pub fn samples_path(folder: &Path) -> PathBuf {
    folder.join(format!("{SAMPLES_STEM}.csv"))
}

/// A file that a snapshot would replace, in a folder that holds no snapshot.
pub fn foreign_file(folder: &Path) -> Option<PathBuf> {
    let files = RESULT_FILES.iter().map(|file| folder.join(file.name));
    let mut files = files.chain([samples_path(folder)]);
    files.find(|path| path.is_file()).filter(|_| !folder.join(profile_file::SNAPSHOT_NAME).exists())
}

/// Whether another process took the snapshot in `folder` while `ours` was running.
pub fn has_rival(folder: &Path, ours: &Process) -> bool {
    let is_rival =
        |theirs: &Process| theirs.whole_id() != ours.whole_id() && theirs.end > ours.start;
    profile_file::read(&folder.join(profile_file::SNAPSHOT_NAME))
        .is_ok_and(|it| it.processes.iter().any(is_rival))
}

pub fn write(folder: &Path, profile: &Profile) -> io::Result<()> {
    let bytes = profile_file::encode(profile)?;
    let staged =
        Staged::write(folder.join(profile_file::SNAPSHOT_NAME), |file| file.write_all(&bytes))?;
    let profile = Profile::from_iter([profile.clone()]);
    write_results(folder, &profile, &Run::of(&profile))?;
    staged.commit()
}
