//! The profiles that our library wrote while Nsight Systems ran. They know what a report does not,
//! such as ranks, commands and settings, and they cover forked workers, which it does not trace.

use super::samples::StoredSamples;
use super::session::{Session, is_cut_off};
use crate::results;
use anyhow::Result;
use kerntally_collector::files::profile_file;
use kerntally_collector::files::timeline_file::SAMPLES_NAME;
use kerntally_collector::profile::{Process, Tracing};
use kerntally_collector::settings::{self, Settings};
use std::path::{Path, PathBuf};

const ONLY_PART: &str =
    "Nsight Systems recorded only part of the run, and these results are of that part";

/// Our own profile of a process that ran under Nsight Systems.
pub struct Companion {
    pub file: PathBuf,
    pub process: Process,
    /// It belongs to another report, as when a capture range repeats, and stays as it is.
    pub is_taken: bool,
}

/// Those in `folder` that ran on the report's host in its time, or came from another report of it.
pub fn find(folder: &Path, session: &Session) -> Result<Vec<Companion>> {
    let zero = session.report.start_unix_ns;
    let is_taken =
        |process: &Process| process.nsys_report.as_ref().is_some_and(|r| r.start_unix_ns != zero);
    let could_be_in_it = |process: &Process| {
        process.nsys_session.is_some()
            && session.host.as_ref().is_none_or(|host| *host == process.host)
            && (is_taken(process) || (process.start <= session.end && process.end >= zero))
    };
    let companion = |file: PathBuf| {
        let process = profile_file::read(&file).ok()?.processes.pop().filter(could_be_in_it)?;
        Some(Companion { file, is_taken: is_taken(&process), process })
    };
    let mut found: Vec<_> = results::files_in(folder)?.into_iter().filter_map(companion).collect();
    // Of one pid's, the last is then the program that it ended as.
    found.sort_by_key(|companion| (!companion.is_taken, companion.process.end));
    Ok(found)
}

impl Companion {
    /// It timed its own kernels, because Nsight Systems left CUDA alone, or there were none.
    pub fn outranks(&self, session: &Session) -> bool {
        !session.has_cuda || (self.process.tracing == Tracing::On && self.process.cupti.is_some())
    }

    /// The settings of the run, under those that were given now.
    pub fn settings(&self, given: &Settings) -> Settings {
        let mut merged = given.clone();
        for setting in settings::ALL.iter().filter(|s| !given.spelled.contains_key(s.name)) {
            if let Some(value) = self.process.settings.get(setting.name) {
                // Only a path can have gone bad since, and importing uses none.
                let _ = setting.apply(&mut merged, value.as_ref());
            }
        }
        merged
    }

    /// `completed` is from [`Self::complete`].
    pub fn samples(&self, completed: &Process) -> StoredSamples {
        let is_whole = !completed.warnings.iter().any(|warning| warning == ONLY_PART);
        StoredSamples::open(&self.file.with_file_name(SAMPLES_NAME), is_whole)
    }

    /// Whether the process ran before Nsight Systems began to record.
    fn began_unseen(&self, session: &Session) -> bool {
        /// Even the earliest capture range opens later than this after the launch.
        const LAUNCH_SLACK_NS: i64 = 5_000_000;
        /// The shortest delay.
        const SETUP_NS: u64 = 1_000_000_000;
        // Its start alone does not tell: nsys forks the process, sets itself up, begins to record,
        // and only then lets it become the program.
        let head_start = session.report.start_unix_ns.since(self.process.start);
        match session.launch {
            Some(launch) => launch < -LAUNCH_SLACK_NS && head_start > 0,
            None => head_start > SETUP_NS,
        }
    }

    pub fn complete(&self, mut imported: Process, session: &Session) -> Process {
        /// For the two clocks.
        const SLACK_NS: u64 = 100_000_000;
        let ours = self.process.clone();
        let is_part = self.is_taken
            || self.began_unseen(session)
            || ours.end.since(session.end) > SLACK_NS
            || ours.warnings.iter().any(|warning| warning == ONLY_PART);
        if is_part {
            // Nsight Systems never sees such a process end, and says so each time.
            imported.warnings.retain(|warning| !is_cut_off(warning));
            imported.warnings.push(ONLY_PART.into());
        }
        imported.counts.missed_samples = ours.counts.missed_samples;
        imported.counts.unwritten_samples = ours.counts.unwritten_samples;
        Process {
            hardware: ours.hardware,
            id: if self.is_taken { imported.id } else { ours.id },
            rank: ours.rank,
            ranks: ours.ranks,
            attempt: ours.attempt,
            command: ours.command,
            start: if is_part {
                imported.start
            } else {
                ours.start.max(session.report.start_unix_ns).min(imported.start)
            },
            finished: ours.finished && (imported.finished || is_part),
            nsys_session: ours.nsys_session,
            helper_threads: ours.helper_threads,
            ..imported
        }
    }
}
