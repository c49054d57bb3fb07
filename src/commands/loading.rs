//! Reads the folders that a command was given, which a job may still be writing to.

use crate::errors::say;
use crate::launch;
use crate::results::{self, Results};
use anyhow::Result;
use kerntally_collector::profile::Profile;
use std::path::{Path, PathBuf};

/// Merges their profiles as [`results::load`] does, notes what is missing, and names the files that
/// cannot be read. Only the processes of `attempt`, if it is given, count as still running.
pub fn load(
    folders: &[PathBuf],
    attempt: Option<u32>,
    inspect: impl FnMut(&Path, &Profile) -> bool + Send,
) -> Result<Results> {
    // First, or a process that ends meanwhile would be missed.
    let still_running = launch::still_running(folders, attempt);
    let files = results::find(folders).inspect_err(|_| {
        if folders.iter().any(|folder| launch::has_hidden_results(folder)) {
            say("a run with --force has hidden the earlier results; if it was killed, the next run there without --force brings them back");
        }
    })?;
    let mut results = results::load(&files, inspect);
    results.run.missing.extend(still_running);
    results.note_unsaved(folders);
    results.unreadable.iter().for_each(say);
    Ok(results)
}
