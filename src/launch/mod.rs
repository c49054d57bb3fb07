//! Runs a program with the library injected, and gathers its results.

mod folder;
mod job;
mod supervise;

pub use supervise::StartError;

use crate::flags::Flags;
use crate::results::{self, Results};
use crate::{library, say};
use anyhow::{Context, Result};
use folder::Folder;
use kerntally_collector::event::Nanos;
use kerntally_collector::output::{ExitStatus, write_results};
use kerntally_collector::ranks::ATTEMPT_VARIABLE;
use kerntally_collector::settings::{self, INJECTION_VARIABLES, Settings};
use kerntally_collector::text::counted;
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
    /// `None` where another launcher of the job shows them.
    pub results: Option<Results>,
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
        if let Some(other) = settings::variable(variable)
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
    let folder = Folder::prepare(&settings)?;
    settings.output = Some(folder.path.clone());
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = words.map(|word| word.to_string_lossy().into()).collect();

    let (start, began) = (SystemTime::now(), Instant::now());
    let started =
        inject(&mut command, flags, &settings, &folder).and_then(|()| Supervisor::start(command));
    let mut supervisor = match started {
        Ok(supervisor) => supervisor,
        Err(error) => {
            folder.abandon();
            return Err(error);
        }
    };
    let Folder { path: folder, member, .. } = folder;
    let status = supervisor.wait_for_program().context("lost track of the program")?;
    let (ended, duration) = (Instant::now(), began.elapsed());
    supervisor.wait_for_descendants(|| {
        let waited = ended.elapsed();
        waited < DESCENDANTS_START
            || (waited < settings.exit_timeout + DESCENDANTS_GRACE && is_unfinished(&folder))
    });

    let merged = member.finish(|merge| {
        let mut results = results::load(&results::files_in(&folder).unwrap_or_default(), |_| true);
        let run = &mut results.run;
        run.command = words;
        run.start = Nanos(start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64);
        run.duration_ns = duration.as_nanos() as u64;
        run.exit_status = Some(status);
        run.settings = settings.spelled;
        let unfinished = counted(merge.unfinished as u64, "launcher");
        run.missing.extend(
            (merge.unfinished > 0).then(|| format!("{unfinished} killed or still running")),
        );
        let written = std::fs::create_dir_all(&folder)
            .and_then(|()| write_results(&folder, &results.profile, run));
        if let Err(error) = written {
            say(format!("cannot write the merged files in {}: {error}", folder.display()));
            run.missing.push("the merged files were not written".into());
        }
        merge.should_show.then_some(results)
    });
    Ok(Outcome { status, folder, results: merged.flatten() })
}

fn inject(
    command: &mut Command,
    flags: &Flags,
    settings: &Settings,
    folder: &Folder,
) -> Result<()> {
    let library = library::path(Some(&folder.path))?;
    command.envs(injection_variables(&library)).envs(flags.variables(settings)?);
    command.env(ATTEMPT_VARIABLE, folder.member.attempt.to_string());
    if settings.no_preload {
        return Ok(());
    }
    if library.as_os_str().as_encoded_bytes().iter().any(|byte| b": ".contains(byte)) {
        say(format!(
            "not preloading {}: LD_PRELOAD cannot hold a space or a colon",
            library.display()
        ));
        return Ok(());
    }
    let joined = |parts: [Option<OsString>; 2]| {
        parts.into_iter().flatten().collect::<Vec<_>>().join(":".as_ref())
    };
    command.env("LD_PRELOAD", joined([settings::variable("LD_PRELOAD"), Some(library.into())]));
    // AddressSanitizer refuses to start behind any preloaded library. Ours replaces nothing that it needs.
    command.env(
        "ASAN_OPTIONS",
        joined([Some("verify_asan_link_order=0".into()), settings::variable("ASAN_OPTIONS")]),
    );
    Ok(())
}

/// A process writes its own `run.json` last.
fn is_unfinished(folder: &Path) -> bool {
    let profiles = results::files_in(folder).unwrap_or_default();
    profiles.iter().any(|profile| !profile.with_file_name("run.json").exists())
}
