//! The files that a process or a run leaves behind. `docs/files.md` describes them.

pub mod details;
pub mod hardware;
pub mod hardware_lines;
pub mod idle;
pub mod kernels;
pub mod lines;
pub mod metrics;
pub mod ranges;
mod run_json;
pub mod snapshot;
mod table;

pub use run_json::{ExitStatus, Run};
pub use table::{Cell, FORMULA_STARTS, Table};

use crate::base::kernel_names;
use crate::files::replace::{Destination, is_recognised};
use crate::files::{control, profile_file, timeline_file, unsaved};
use crate::profile::Profile;
use std::fs::{self};
use std::io;
use std::path::{Path, PathBuf};

/// A file that [`write_results`] may write, and how it begins in every release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ResultFile {
    pub name: &'static str,
    beginning: &'static str,
}

pub const RANGES: ResultFile =
    ResultFile::new("ranges.csv", "id,parent_id,path,name,domain,depth,");
pub const KERNELS: ResultFile =
    ResultFile::new("kernels.csv", "range_id,path,kernel,full_name,device,count,");
pub const LINES: ResultFile = ResultFile::new("lines.csv", "range_id,path,file,line,function,");
pub const IDLE: ResultFile = ResultFile::new("idle.csv", "range_id,path,device,cause,location,");
pub const MARKS: ResultFile = ResultFile::new("marks.csv", "range_id,path,mark,count,");
pub const MEMORY: ResultFile = ResultFile::new("memory.csv", "range_id,path,operation,count,");
pub const API: ResultFile = ResultFile::new("api.csv", "range_id,path,function,count,");
pub const GAUGES: ResultFile = ResultFile::new("gauges.csv", "range_id,path,gauge,count,");
pub const HARDWARE: ResultFile = ResultFile::new("hardware.csv", "range_id,path,host,device,uuid,");
pub const METRICS: ResultFile =
    ResultFile::new("metrics.csv", "range_id,path,kernel,full_name,device,metric,");
pub const RUN: ResultFile =
    ResultFile::new("run.json", "{\n  \"schema_version\": 1,\n  \"kerntally_version\":");
pub const RESULT_FILES: [ResultFile; 11] =
    [RANGES, KERNELS, LINES, IDLE, MARKS, MEMORY, API, GAUGES, HARDWARE, METRICS, RUN];

impl ResultFile {
    const fn new(name: &'static str, beginning: &'static str) -> Self {
        Self { name, beginning }
    }

    fn is_ours(self, head: &[u8]) -> bool {
        head.starts_with(self.beginning.as_bytes())
    }

    /// Whether [`write_results`] writes it. Some files are only for what was collected.
    pub fn is_written_for(self, profile: &Profile) -> bool {
        match self {
            MEMORY => profile.processes.iter().any(|process| process.has_memory),
            API => profile.processes.iter().any(|process| process.has_api),
            LINES => profile.has_lines(),
            IDLE => profile.has_idle(),
            GAUGES => profile.has_gauges(),
            HARDWARE => profile.has_hardware(),
            METRICS => profile.has_metrics(),
            _ => true,
        }
    }

    /// Refuses what is in its place in `folder`, unless that may be replaced.
    pub fn check(self, folder: &Path) -> io::Result<Destination> {
        Destination::check_file(&folder.join(self.name), &|head| self.is_ours(head))
    }

    /// Its path, if kerntally has written one in `folder`.
    pub fn find(self, folder: &Path) -> Option<PathBuf> {
        Some(folder.join(self.name)).filter(|path| is_recognised(path, &|head| self.is_ours(head)))
    }
}

/// How the default name of a process's raw samples begins.
pub const SAMPLES_STEM: &str = "hardware_metrics";

/// Writes the CSV files and `run.json` of a merged profile into `folder`, and removes those of
/// earlier results that this one does not have. One that fails does not keep the others from being
/// written.
pub fn write_results(folder: &Path, profile: &Profile, run: &Run) -> io::Result<()> {
    let names = kernel_names::readable(&profile.names);
    let mut tables = vec![
        (RANGES, ranges::table(profile, profile.ids())),
        (KERNELS, kernels::table(profile, &names)),
        (MARKS, details::MARKS.table(profile)),
    ];
    tables.extend(LINES.is_written_for(profile).then(|| (LINES, lines::table(profile))));
    tables.extend(
        IDLE.is_written_for(profile).then(|| (IDLE, idle::table(profile, idle::rows(profile)))),
    );
    tables.extend(MEMORY.is_written_for(profile).then(|| (MEMORY, details::MEMORY.table(profile))));
    tables.extend(API.is_written_for(profile).then(|| (API, details::API.table(profile))));
    tables.extend(GAUGES.is_written_for(profile).then(|| (GAUGES, details::GAUGES.table(profile))));
    if HARDWARE.is_written_for(profile) {
        let lines = hardware_lines::lines(profile).into_iter();
        tables.push((HARDWARE, hardware::table(profile, lines)));
    }
    if METRICS.is_written_for(profile) {
        tables.push((METRICS, metrics::table(profile, metrics::kernels(profile, &names))));
    }
    let mut outcome = Ok(());
    for file in RESULT_FILES {
        let table = tables.iter().position(|table| table.0.name == file.name);
        let written = match table.map(|index| tables.swap_remove(index).1) {
            Some(table) => file.check(folder).and_then(|it| it.write(|out| table.write_csv(out))),
            None if file.name == RUN.name => {
                file.check(folder).and_then(|it| it.write(|out| run.write_json(profile, out)))
            }
            None => file.find(folder).map_or(Ok(()), |outdated| remove_if_there(&outdated)),
        };
        // Outdated figures must not stay beside new ones.
        if written.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
            let _ = file.find(folder).filter(|path| !path.is_symlink()).map(fs::remove_file);
        }
        outcome = outcome.and(written);
    }
    outcome
}

/// The files that a process or a run has written in `folder`.
pub fn own_files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = RESULT_FILES.iter().filter_map(|file| file.find(folder)).collect();
    // No other program gives a file these names, and a damaged one must go too.
    let stored = [timeline_file::FILE_NAME, timeline_file::SAMPLES_NAME, profile_file::FILE_NAME];
    files.extend(stored.map(|name| folder.join(name)).into_iter().filter(|path| path.is_file()));
    let answer = folder.join(control::ANSWER_NAME);
    files.extend(is_recognised(&answer, &control::is_message).then_some(answer));
    files.extend(unsaved::files_in(folder).map(|(path, _)| path));
    files
}

/// Removes those, and the folder too if that empties it.
pub fn remove_results(folder: &Path) -> io::Result<()> {
    own_files(folder).iter().try_for_each(|path| remove_if_there(path))?;
    let _ = fs::remove_dir(folder);
    Ok(())
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
