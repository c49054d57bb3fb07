//! Finds profiles in folders and merges them.

use crate::views::Spread;
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};
use kerntally_collector::output::Run;
use kerntally_collector::profile::{Merger, Profile, file};
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

const FILES_FOR_A_BAR: usize = 64;

pub struct Results {
    pub profile: Profile,
    pub run: Run,
    /// Filled in only for `--by rank`.
    pub spread: Spread,
    /// One line for each file that could not be read. They are in `run.missing` too.
    pub unreadable: Vec<String>,
}

impl From<Profile> for Results {
    fn from(profile: Profile) -> Self {
        Self { run: Run::of(&profile), profile, spread: Spread::default(), unreadable: Vec::new() }
    }
}

/// The profile files of a run's folder, of one process's folder, or the file itself.
pub fn files_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = vec![path.join(file::FILE_NAME)];
    for entry in path.read_dir()? {
        files.push(entry?.path().join(file::FILE_NAME));
    }
    files.retain(|file| file.symlink_metadata().is_ok());
    files.sort();
    Ok(files)
}

/// Every one of `paths` must hold a profile.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let found = files_in(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            !found.is_empty(),
            "no {} in {} or its subfolders; a process writes one once it uses NVTX or CUDA",
            file::FILE_NAME,
            path.display()
        );
        files.extend(found);
    }
    Ok(files)
}

/// Merges the files that can be read. A process that is named twice counts once. `inspect`
/// sees each profile first, while it still has its per-thread figures, and may refuse it.
pub fn load(files: &[PathBuf], mut inspect: impl FnMut(&Profile) -> bool) -> Results {
    let (mut merger, mut seen, mut unreadable) = (Merger::default(), HashSet::new(), Vec::new());
    // It is drawn only on a terminal.
    let bar = if files.len() >= FILES_FOR_A_BAR {
        ProgressBar::new(files.len() as u64)
    } else {
        ProgressBar::hidden()
    };
    for path in files.iter().progress_with(bar.with_finish(ProgressFinish::AndClear)) {
        match file::read(path) {
            Ok(profile) => {
                let ids: Vec<_> =
                    profile.processes.iter().map(|process| process.id.clone()).collect();
                if seen.insert(ids) && inspect(&profile) {
                    merger.add(profile);
                }
            }
            Err(error) => unreadable.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    let mut results = Results::from(merger.finish());
    results.run.missing = [unreadable.clone(), results.profile.missing_ranks()].concat();
    results.unreadable = unreadable;
    results
}
