//! Reads the folders that a command was given, which a job may still be writing to.

use crate::errors::say;
use crate::launch;
use crate::results::{self, Results};
use anyhow::Result;
use kerntally_collector::base::patterns::Fold;
use kerntally_collector::profile::Profile;
use kerntally_collector::settings::parse;
use std::path::{Path, PathBuf};

/// The flag that renames ranges after a run
#[derive(clap::Args)]
pub struct Folds {
    /// Rename each range that matches to NAME, which may use $1, and add up those that then have
    /// one path; repeatable
    #[arg(long = "fold", value_name = "REGEX=NAME", value_parser = parse::fold)]
    rules: Vec<Fold>,
}

/// Folds and merges their profiles as [`results::load`] does, notes what is missing, and names the
/// files that cannot be read. Only the processes of `attempt`, if it is given, count as still running.
pub fn load(
    folders: &[PathBuf],
    attempt: Option<u32>,
    folds: &Folds,
    mut inspect: impl FnMut(&Path, &Profile) -> bool + Send,
) -> Result<Results> {
    // First, or a process that ends meanwhile would be missed.
    let still_running = launch::still_running(folders, attempt);
    let files = results::find(folders).inspect_err(|_| {
        if folders.iter().any(|folder| launch::has_hidden_results(folder)) {
            say("a run with --force has hidden the earlier results; if it was killed, the next run there without --force brings them back");
        }
    })?;
    let mut results = results::load(&files, |file, profile| {
        profile.fold(&folds.rules);
        inspect(file, profile)
    });
    results.run.missing.extend(still_running);
    results.note_unsaved(folders);
    results.unreadable.iter().for_each(say);
    Ok(results)
}
