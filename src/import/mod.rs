//! Makes profiles from a report of Nsight Systems, through the same attribution as live capture.
//!
//! ```text
//! export ─► a table each ─► ranges, calls, operations ─► reader ─► a collector for each process
//! ```

mod calls;
mod companions;
mod export;
mod graphs;
mod operations;
mod process;
mod ranges;
mod reader;
mod samples;
mod session;
mod table;
mod unended;

use crate::nsys;
use anyhow::{Context, Result, ensure};
use companions::Companion;
use export::{Export, FileKind};
use kerntally_collector::files::{Staged, profile_file, timeline_file};
use kerntally_collector::output::{self, Run, write_results};
use kerntally_collector::profile::{Process, Profile, Tracing};
use kerntally_collector::settings::Settings;
use process::Imported;
use reader::ExportReader;
use samples::StoredSamples;
use session::Session;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A report that has been opened. Nothing in the output folder changes until [`Import::store`].
pub struct OpenReport {
    file: PathBuf,
    export: Export,
    session: Session,
    companions: Vec<Companion>,
    scratch: TempDir,
}

/// A report that has been read to its end.
pub struct Import {
    source: OpenReport,
    processes: Vec<Imported>,
}

fn cannot_import(file: &Path) -> String {
    format!("cannot import {}", file.display())
}

impl OpenReport {
    pub fn open(file: &Path, folder: &Path, settings: &Settings) -> Result<Self> {
        // An export can be larger than the temporary folder.
        let scratch = tempfile::Builder::new().prefix(".import-").tempdir_in(folder);
        let scratch = scratch.with_context(|| format!("cannot write in {}", folder.display()))?;
        let open = || {
            let mut export = match export::kind_of(file)? {
                FileKind::Export => Export::open(file)?,
                FileKind::Report => Export::open(&nsys::export(file, scratch.path(), settings)?)?,
            };
            let session = Session::read(&mut export, file)?;
            anyhow::Ok((export, session))
        };
        let (export, session) = open().with_context(|| cannot_import(file))?;
        let companions = companions::find(folder, &session)?;
        Ok(Self { file: file.into(), export, session, companions, scratch })
    }

    /// Whether the folder holds profiles that this report may complete.
    pub fn has_companions(&self) -> bool {
        !self.companions.is_empty()
    }

    pub fn read(mut self, settings: &Settings) -> Result<Import> {
        let companions = &self.companions;
        let identify =
            |process: Process| match companions.iter().rfind(|c| c.process.pid == process.pid) {
                Some(companion) => {
                    let process = companion.complete(process, &self.session);
                    let samples = companion.samples(&process);
                    (process, companion.settings(settings), samples)
                }
                None => (process, settings.clone(), StoredSamples::default()),
            };
        let with_configs = settings.by_launch_config
            || companions.iter().any(|companion| companion.settings(settings).by_launch_config);
        let scratch = self.scratch.path();
        let reader =
            ExportReader { session: &self.session, identify: &identify, with_configs, scratch };
        let read = reader.run(&mut self.export).and_then(|processes| {
            ensure!(!processes.is_empty(), "it has neither NVTX nor CUDA events");
            Ok(processes)
        });
        Ok(Import { processes: read.with_context(|| cannot_import(&self.file))?, source: self })
    }
}

impl Import {
    fn described(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().flat_map(|imported| &imported.profile.processes)
    }

    /// Whether it belongs to the run whose results are in the folder.
    pub fn completes_a_run(&self) -> bool {
        self.described().any(|process| process.nsys_session.is_some())
    }

    /// Writes each process's folder. `attempt` is for those that no run of ours knew. Returns the
    /// warnings of what it took from the report, which do not hold where a profile of ours is kept.
    pub fn store(self, folder: &Path, attempt: Option<u32>) -> Result<BTreeSet<String>> {
        let OpenReport { session, companions, .. } = &self.source;
        let mut kept = Vec::new();
        for companion in companions.iter().filter(|companion| !companion.is_taken) {
            let ours = &companion.process;
            // A report can lack what a process did before an `exec`.
            let covers_it = |imported: &&Imported| {
                let process = &imported.profile.processes[0];
                process.pid == ours.pid
                    && (process.id == ours.id || imported.first_event < ours.end)
            };
            let imported = self.processes.iter().find(covers_it);
            let is_of_session = self.described().any(|p| p.nsys_session == ours.nsys_session);
            if is_of_session && (imported.is_none() || companion.outranks(session)) {
                link_to_report(companion, session)?;
                kept.push(ours.id.clone());
            } else if imported.is_some_and(|imported| imported.profile.processes[0].id != ours.id) {
                output::remove_results(companion.file.parent().unwrap_or(folder))?;
            }
        }

        let mut warnings = BTreeSet::new();
        for Imported { mut profile, timeline, .. } in self.processes {
            let process = &mut profile.processes[0];
            if !kept.contains(&process.id) {
                warnings.extend(process.warnings.iter().cloned());
                process.attempt = process.attempt.or(attempt);
                let own_folder =
                    folder.join(kerntally_collector::base::text::file_name_part(&process.id));
                write_process(&own_folder, profile)?;
                let place = own_folder.join(timeline_file::FILE_NAME);
                match timeline.exists() {
                    true => std::fs::rename(timeline, place)?,
                    false => output::remove_if_there(&place)?,
                }
            }
        }
        Ok(warnings)
    }
}

/// Keeps a profile of ours, which now knows the report's time axis.
fn link_to_report(companion: &Companion, session: &Session) -> Result<()> {
    let mut profile = profile_file::read(&companion.file)?;
    for process in &mut profile.processes {
        process.nsys_report = Some(session.report.clone());
        if process.tracing == Tracing::Unavailable && session.has_cuda {
            process.tracing = Tracing::Unused;
            process.warnings.push(
                "what Nsight Systems did not trace, such as a forked worker or a program before its exec, has host times only".into(),
            );
        }
    }
    write_process(companion.file.parent().unwrap_or(Path::new(".")), profile)
}

fn write_process(folder: &Path, profile: Profile) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(folder)?;
        let bytes = profile_file::encode(&profile)?;
        Staged::write(folder.join(profile_file::FILE_NAME), |file| file.write_all(&bytes))?
            .commit()?;
        let profile = Profile::from_iter([profile]);
        write_results(folder, &profile, &Run::of(&profile))
    };
    write().with_context(|| format!("cannot write in {}", folder.display()))
}
