//! The results that a command reads when it is given no folder.

use crate::errors::say;
use crate::launch::was_launched_in;
use crate::results;
use kerntally_collector::settings::DEFAULT_OUTPUT;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// `named`, or else the folder here whose profiles were saved last.
pub fn or_newest(named: Vec<PathBuf>) -> Vec<PathBuf> {
    if !named.is_empty() {
        return named;
    }
    let entries = Path::new(".").read_dir().into_iter().flatten().flatten();
    let folders = entries.map(|entry| PathBuf::from(entry.file_name())).chain([".".into()]);
    // Any other folder may be a data set with millions of files.
    let may_hold_results = |folder: &PathBuf| {
        folder.to_string_lossy().starts_with("kerntally-") || was_launched_in(folder)
    };
    let dated = folders.filter(may_hold_results).filter_map(|it| Some((last_save(&it)?, it)));
    let newest = dated.max().map_or(DEFAULT_OUTPUT.into(), |(_, folder)| folder);
    if newest != Path::new(DEFAULT_OUTPUT) {
        say(format!("reading {}, the newest results here", newest.display()));
    }
    vec![newest]
}

fn last_save(folder: &Path) -> Option<SystemTime> {
    let profiles = results::files_in(folder).ok().filter(|_| folder.is_dir())?;
    profiles.iter().filter_map(|profile| profile.metadata().ok()?.modified().ok()).max()
}
