//! The files that a process or a run leaves behind. `docs/output.md` describes them.

pub mod details;
pub mod hardware;
pub mod kernels;
pub mod metrics;
pub mod ranges;
mod run_json;
pub mod snapshot;
mod table;

pub use run_json::{ExitStatus, Run};
pub use table::{Cell, Table};

use crate::profile::{Process, Profile, file};
use crate::{kernel_names, timeline};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// All that [`write_results`] may write.
pub const RESULT_FILES: [&str; 9] = [
    "ranges.csv",
    "kernels.csv",
    "marks.csv",
    "memory.csv",
    "api.csv",
    "gauges.csv",
    "hardware.csv",
    "metrics.csv",
    "run.json",
];
/// How the default name of a process's raw samples begins.
pub const SAMPLES_STEM: &str = "hardware_metrics";

/// Writes the CSV files and `run.json` of a merged profile into `folder`.
pub fn write_results(folder: &Path, profile: &Profile, run: &Run) -> io::Result<()> {
    write_files(folder, profile, run).map(drop)
}

/// Returns their names.
fn write_files(folder: &Path, profile: &Profile, run: &Run) -> io::Result<Vec<&'static str>> {
    let names = kernel_names::readable(&profile.names);
    let has = |is_collected: fn(&Process) -> bool| profile.processes.iter().any(is_collected);
    let mut tables = vec![
        ("ranges.csv", ranges::table(profile, profile.ids())),
        ("kernels.csv", kernels::table(profile, &names)),
        ("marks.csv", details::MARKS.table(profile)),
    ];
    tables.extend(
        has(|process| process.has_memory).then(|| ("memory.csv", details::MEMORY.table(profile))),
    );
    tables.extend(has(|process| process.has_api).then(|| ("api.csv", details::API.table(profile))));
    tables.extend(profile.has_gauges().then(|| ("gauges.csv", details::GAUGES.table(profile))));
    if profile.has_hardware() {
        let lines = crate::hardware::lines(profile).into_iter();
        tables.push(("hardware.csv", hardware::table(profile, lines)));
    }
    if profile.has_metrics() {
        tables.push(("metrics.csv", metrics::table(profile, metrics::kernels(profile, &names))));
    }
    let written = tables.iter().map(|table| table.0).chain(["run.json"]).collect();
    for (name, table) in tables {
        Staged::write(folder.join(name), |file| table.write_csv(file))?.commit()?;
    }
    Staged::write(folder.join("run.json"), |file| run.write_json(profile, file))?.commit()?;
    Ok(written)
}

/// Removes what a process or a run wrote in `folder`, and the folder too if that empties it.
pub fn remove_results(folder: &Path) -> io::Result<()> {
    let others = [timeline::file::FILE_NAME, timeline::file::JOURNAL_NAME, file::FILE_NAME];
    let others = others.into_iter().chain([crate::control::ANSWER_NAME]);
    let names = RESULT_FILES.into_iter().chain(others);
    names.map(|name| folder.join(name)).try_for_each(|path| remove_if_there(&path))?;
    let _ = fs::remove_dir(folder);
    Ok(())
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// A file written under a temporary name, so that a reader sees the old one or the new one whole.
pub struct Staged {
    temporary: PathBuf,
    path: PathBuf,
}

impl Staged {
    pub fn write(
        path: PathBuf,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<Self> {
        let temporary = path.with_extension(format!("{}.tmp", unique_suffix()));
        let mut file = BufWriter::new(File::create_new(&temporary)?);
        let staged = Self { temporary, path };
        fill(&mut file)?;
        file.flush()?;
        Ok(staged)
    }

    pub fn commit(self) -> io::Result<()> {
        fs::rename(&self.temporary, &self.path)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // After a commit there is nothing to remove.
        let _ = fs::remove_file(&self.temporary);
    }
}

/// Twelve random hexadecimal digits. The time and the pid go in as well, because a forked child
/// inherits its parent's random keys.
pub fn unique_suffix() -> String {
    use std::hash::BuildHasher;
    let seed = (std::process::id(), std::time::SystemTime::now());
    format!("{:012x}", std::hash::RandomState::new().hash_one(seed) >> 16)
}
