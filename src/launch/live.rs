//! Whether a process still writes into a folder, with or without a launcher.

use super::processes::HostProcess;
use super::survivors::this_host;
use crate::results;
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::Process;
use std::path::Path;
use std::time::Duration;

/// A living process saves its profile more often, unless it was told not to.
const SILENCE: Duration = Duration::from_secs(90);

/// Whether the process that saved an unfinished profile in `file` is known to have ended.
pub fn has_died(file: &Path, process: &Process) -> bool {
    let interval = process.settings.get("flush-interval");
    let interval =
        interval.and_then(|it| kerntally_collector::settings::parse::duration(it.as_ref()).ok());
    let age = file.metadata().and_then(|file| file.modified()).ok().map(|at| at.elapsed());
    (process.host == this_host() && HostProcess::read(process.pid).is_none())
        || age.is_none_or(|age| age.unwrap_or_default() > SILENCE + interval.unwrap_or_default())
}

/// A process writes its own `run.json` last.
fn unfinished_profiles(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> {
    let profiles = results::files_in(folder).unwrap_or_default();
    profiles.into_iter().filter(|profile| !profile.with_file_name("run.json").exists())
}

pub fn has_unfinished_profile(folder: &Path) -> bool {
    unfinished_profiles(folder).next().is_some()
}

/// One on another host cannot be told from one that was killed, so its launcher must speak for it.
pub fn has_process_on_this_host(folder: &Path) -> bool {
    unfinished_profiles(folder).any(|path| {
        let is_alive =
            |it: &Process| !it.finished && it.host == this_host() && !has_died(&path, it);
        profile_file::read(&path).is_ok_and(|profile| profile.processes.iter().any(is_alive))
    })
}
