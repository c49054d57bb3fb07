//! Makes the output folder and checks it, before the program starts.

use super::identity::{Identity, Job};
use super::job::{FolderTaken, Member};
use anyhow::{Context, Result, anyhow, ensure};
use kerntally_collector::base::text::{file_name_part, time_stamp};
use kerntally_collector::output::{self, ResultFile};
use kerntally_collector::settings::Settings;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The output folder, which this launcher has joined.
pub struct Folder {
    pub path: PathBuf,
    pub member: Member,
    is_new: bool,
}

impl Folder {
    pub fn prepare(settings: &Settings) -> Result<Self> {
        ensure!(!(settings.append && settings.force), "--append and --force exclude each other");
        check_samples_path(settings)?;
        let identity = Identity::new(settings);
        if let Some(path) = &settings.output {
            return Self::join(path.clone(), &identity, settings);
        }
        let Some(Job { name: Some(name), may_share_name, .. }) = &identity.job else {
            let folder = Self::join(new_time_stamped()?, &identity, settings)?;
            return Ok(Self { is_new: true, ..folder });
        };
        // Every rank passes over the same folders, so all arrive in one.
        let name = format!("kerntally-{}", file_name_part(name));
        let (mut path, mut number) = (PathBuf::from(&name), 1);
        loop {
            match Self::join(path, &identity, settings) {
                Err(error) if *may_share_name && error.is::<FolderTaken>() => number += 1,
                outcome => return outcome,
            }
            path = format!("{name}-{number}").into();
        }
    }

    fn join(path: PathBuf, identity: &Identity, settings: &Settings) -> Result<Self> {
        let is_new = !path.exists();
        for file in files_to_write(settings) {
            let checked = file.check(&path).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => anyhow!("{error}; choose another folder with -o"),
                _ => error.into(),
            });
            checked.with_context(|| Self::cannot_use(&path))?;
        }
        // Joining writes files, which proves that the program can too.
        let member = Member::join(&path, identity, settings);
        Ok(Self { member: member.with_context(|| Self::cannot_use(&path))?, path, is_new })
    }

    /// Whether other launchers of a job may have results in it already.
    pub fn is_shared(settings: &Settings) -> bool {
        Identity::new(settings).job.is_some()
    }

    pub fn cannot_use(path: &Path) -> String {
        format!("cannot use the output folder {}", path.display())
    }

    /// Leaves nothing behind of a program that never started.
    pub fn abandon(self) {
        if self.member.withdraw().is_ok() && self.is_new {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

/// One inside the output folder is checked with that.
fn check_samples_path(settings: &Settings) -> Result<()> {
    let output = settings.output.as_ref().map(std::path::absolute).transpose()?;
    let is_outside =
        |path: &&PathBuf| output.as_ref().is_none_or(|output| !path.starts_with(output));
    let Some(path) = settings.hardware_path.as_ref().filter(is_outside) else { return Ok(()) };
    let folder = path.parent().unwrap_or(path);
    let probe = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    probe.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// The merged files that a run is sure to write.
fn files_to_write(settings: &Settings) -> impl Iterator<Item = ResultFile> {
    let optional = [
        (output::MEMORY, !settings.no_memory),
        (output::API, settings.api),
        (output::HARDWARE, settings.hardware),
        (output::METRICS, !settings.metrics.is_empty()),
    ];
    let wanted = optional.into_iter().filter_map(|(file, is_wanted)| is_wanted.then_some(file));
    [output::RANGES, output::KERNELS, output::MARKS, output::RUN].into_iter().chain(wanted)
}

/// `kerntally-20250131-235959` in UTC, with a number after it if that is taken.
fn new_time_stamped() -> Result<PathBuf> {
    let time = time_stamp(humantime::format_rfc3339_seconds(SystemTime::now()), "-");
    let name = format!("kerntally-{time}");
    let mut path = PathBuf::from(&name);
    for number in 2.. {
        match std::fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = format!("{name}-{number}").into()
            }
            other => {
                other.with_context(|| Folder::cannot_use(&path))?;
                break;
            }
        }
    }
    Ok(path)
}
