//! The results that `--force` replaces. They are only hidden until the new run has proved to be
//! one.

use crate::results;
use kerntally_collector::files::profile_file;
use kerntally_collector::output::hardware::is_samples_file;
use kerntally_collector::output::{RESULT_FILES, RUN, own_files};
use kerntally_collector::settings::{Settings, parse};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The files, each absolute or inside the output folder.
#[derive(Serialize, Deserialize)]
pub struct Replaced(BTreeSet<PathBuf>);

fn hidden(file: &Path) -> PathBuf {
    file.with_file_name(format!(".{}.replaced", file.file_name().unwrap_or_default().display()))
}

/// A report that could not be imported is named by no profile, but was written during the run.
fn reports_of_last_run(folder: &Path) -> Option<Vec<PathBuf>> {
    let path = RUN.find(folder)?;
    let run: serde_json::Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
    parse::switch(run["settings"]["nsys"].as_str()?.as_ref()).filter(|&is_on| is_on)?;
    let during = humantime::parse_rfc3339(run["start"].as_str()?).ok()?
        ..=path.metadata().ok()?.modified().ok()?;
    let is_its = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let written = entry.metadata().and_then(|file| file.modified());
        name.starts_with("report")
            && name.ends_with(".nsys-rep")
            && written.is_ok_and(|at| during.contains(&at))
    };
    Some(folder.read_dir().ok()?.flatten().filter(is_its).map(|it| it.file_name().into()).collect())
}

impl Replaced {
    /// The files that kerntally wrote for the run in `folder`.
    pub fn find(folder: &Path, settings: &Settings) -> io::Result<Self> {
        let profiles = results::files_in(folder)?;
        let mut files = own_files(folder);
        for own in profiles.iter().filter_map(|it| it.parent()).filter(|it| !it.is_symlink()) {
            files.extend(own_files(own));
            let entries = own.read_dir()?.flatten().map(|entry| entry.path());
            files.extend(entries.filter(|file| is_samples_file(file, None)));
        }
        let mut files: BTreeSet<PathBuf> =
            files.iter().filter_map(|file| Some(file.strip_prefix(folder).ok()?.into())).collect();

        // Only the profiles say which of these are the run's, and only the same flags need their
        // names.
        let asked = settings.hardware_path.as_deref();
        let needed = profiles.iter().filter(|_| settings.nsys || asked.is_some());
        for process in needed.flat_map(|it| profile_file::read(it)).flat_map(|it| it.processes) {
            let samples = process.hardware.and_then(|it| it.samples_file).map(PathBuf::from);
            let is_in_the_way = |file: &PathBuf| {
                asked.is_some_and(|it| it.parent() == file.parent()) && is_samples_file(file, asked)
            };
            files.extend(samples.filter(is_in_the_way));
            let report =
                process.nsys_report.filter(|_| settings.nsys && process.nsys_session.is_some());
            let name = report.and_then(|it| Some(PathBuf::from(Path::new(&it.file).file_name()?)));
            files.extend(name.filter(|name| folder.join(name).is_file()));
        }
        if settings.nsys {
            files.extend(reports_of_last_run(folder).unwrap_or_default());
        }
        Ok(Self(files))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn files(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(move |file| folder.join(file))
    }

    pub fn hide(&self, folder: &Path) -> io::Result<()> {
        self.files(folder).try_for_each(|file| fs::rename(&file, hidden(&file)))
    }

    /// A file that has taken one's place is the program's and stays, but for the report of `nsys`.
    pub fn restore(&self, folder: &Path) {
        let is_free = |file: &PathBuf| {
            file.symlink_metadata().is_err() || file.extension().is_some_and(|it| it == "nsys-rep")
        };
        for file in self.files(folder).filter(is_free) {
            let _ = fs::rename(hidden(&file), file);
        }
    }

    /// Removes them around `merge`. For that, each merged file leaves its link, or an empty file
    /// with its mode, to be written over.
    pub fn remove_for<R>(&self, folder: &Path, merge: impl FnOnce() -> R) -> R {
        let mut empty = Vec::new();
        for file in RESULT_FILES.iter().filter(|it| self.0.contains(Path::new(it.name))) {
            let file = folder.join(file.name);
            let old = hidden(&file).symlink_metadata();
            let Some(old) = old.ok().filter(|_| file.symlink_metadata().is_err()) else { continue };
            if old.is_symlink() {
                let _ = fs::rename(hidden(&file), &file);
            } else if File::create_new(&file)
                .and_then(|it| it.set_permissions(old.permissions()))
                .is_ok()
            {
                empty.push(file);
            }
        }
        self.remove(folder);
        let merged = merge();
        for file in empty.iter().filter(|file| file.metadata().is_ok_and(|it| it.len() == 0)) {
            let _ = fs::remove_file(file);
        }
        merged
    }

    pub fn remove(&self, folder: &Path) {
        for (name, file) in self.0.iter().zip(self.files(folder)) {
            let _ = fs::remove_file(hidden(&file));
            if name.is_relative() && name.components().count() > 1 {
                let _ = file.parent().map(fs::remove_dir);
            }
        }
    }
}
