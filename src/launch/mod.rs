//! Runs a program with the library injected, and gathers its results.

mod folder;
mod supervise;

pub use supervise::StartError;

use crate::flags::Flags;
use crate::results::{self, Results};
use crate::{library, say};
use anyhow::{Context, Result};
use folder::Folder;
use kerntally_collector::event::Nanos;
use kerntally_collector::output::{ExitStatus, write_results};
use kerntally_collector::settings::{INJECTION_VARIABLES, Settings};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use supervise::Supervisor;

/// How long after the program's end its descendants get to write their results, on top of the
/// time for their last kernels.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(3);
/// How long descendants that have no profile yet get to start one.
const DESCENDANTS_START: Duration = Duration::from_millis(300);

pub struct Outcome {
    pub status: ExitStatus,
    pub folder: PathBuf,
    pub results: Results,
}

impl Outcome {
    /// The status that a shell would give.
    pub fn exit_code(&self) -> u8 {
        self.status.code.or(self.status.signal.map(|signal| 128 + signal)).unwrap_or(0) as u8
    }
}

/// The variables that make the driver and NVTX load `library`. Replacing another tool's is said.
pub fn injection_variables(library: &Path) -> [(String, OsString); 2] {
    INJECTION_VARIABLES.map(|variable| {
        if let Some(other) = std::env::var_os(variable).filter(|value| !value.is_empty())
            && Path::new(&other).file_name() != library.file_name()
        {
            say(format!("replacing {variable}={other:?}, so that tool will not be loaded"));
        }
        (variable.into(), library.into())
    })
}

/// Everything that can be refused is refused before the program starts. After that, a failure of
/// ours is only said, so that the program's own status comes through.
pub fn profile(mut command: Command, flags: &Flags, mut settings: Settings) -> Result<Outcome> {
    let folder = Folder::prepare(settings.output.as_deref())?;
    settings.output = Some(folder.path.clone());
    command.envs(injection_variables(&library::path(Some(&folder.path))?));
    command.envs(flags.variables(&settings)?);
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = words.map(|word| word.to_string_lossy().into()).collect();

    let (start, began) = (SystemTime::now(), Instant::now());
    let mut supervisor = Supervisor::start(command)?;
    let folder = folder.keep();
    let status = supervisor.wait_for_program().context("lost track of the program")?;
    let (ended, duration) = (Instant::now(), began.elapsed());
    supervisor.wait_for_descendants(|| {
        let waited = ended.elapsed();
        waited < DESCENDANTS_START
            || (waited < settings.exit_timeout + DESCENDANTS_GRACE && is_unfinished(&folder))
    });

    let mut results = results::load(&results::files_in(&folder).unwrap_or_default(), |_| ());
    results.run.command = words;
    results.run.start =
        Nanos(start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64);
    results.run.duration_ns = duration.as_nanos() as u64;
    results.run.exit_status = Some(status);
    results.run.settings = settings.spelled;
    let written = std::fs::create_dir_all(&folder)
        .and_then(|()| write_results(&folder, &results.profile, &results.run));
    if let Err(error) = written {
        say(format!("cannot write the merged files in {}: {error}", folder.display()));
    }
    Ok(Outcome { status, folder, results })
}

/// A process writes its own `run.json` last.
fn is_unfinished(folder: &Path) -> bool {
    let profiles = results::files_in(folder).unwrap_or_default();
    profiles.iter().any(|profile| !profile.with_file_name("run.json").exists())
}
