//! Runs a program with the library injected, and gathers its results.

mod folder;
mod identity;
pub mod inject;
mod job;
mod live;
mod lock;
pub mod nsys_helpers;
pub mod pid_file;
mod processes;
mod replaced;
pub mod status;
mod supervise;
pub mod survivors;
mod under_nsys;
pub mod witness;

pub use folder::Folder;
pub use job::{has_hidden_results, has_running_launcher, still_running, was_launched_in};
pub use live::has_died;
pub use lock::take_lock;
pub use supervise::{StartError, ignore_sigpipe_in, with_signals_blocked};

use crate::embedded::library;
use crate::errors::say;
use crate::flags::Flags;
use crate::results::{self, Results};
use anyhow::{Context, Result, ensure};
use job::Member;
use kerntally_collector::base::secrets::Masker;
use kerntally_collector::base::text::counted;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::environment::other_tools::nsys_session;
use kerntally_collector::environment::ranks::{ATTEMPT_VARIABLE, RUN_VARIABLE};
use kerntally_collector::output::{ExitStatus, Run, write_results};
use kerntally_collector::profile::Process;
use kerntally_collector::settings::{Settings, mistyped_variables};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use supervise::Supervisor;
use survivors::Survivor;
use under_nsys::UnderNsys;

/// How long after the program's end its descendants get to end too. Helpers such as Python's fork
/// server need some of it. One with an unfinished profile also gets the time for its last kernels.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(3);

/// A program that has ended.
pub struct Ended {
    pub status: ExitStatus,
    pub folder: PathBuf,
    /// `None` if `nsys` could not start it.
    unmerged: Option<Unmerged>,
}

/// What the launcher knows of a run that its profiles do not say.
struct Unmerged {
    member: Member,
    run: Run,
    settings: Settings,
    under_nsys: Option<UnderNsys>,
    survivors: Vec<Survivor>,
}

/// Everything that can be refused is refused before the program starts. After that, a failure of
/// ours is only said, so that the program's own status comes through.
pub fn profile(command: Command, flags: &Flags, mut settings: Settings) -> Result<Ended> {
    ensure!(settings.nsys || settings.nsys_arguments.is_empty(), "--nsys-args needs --nsys");
    mistyped_variables().iter().for_each(say);
    crate::gpu::check_metrics(&settings)?;
    let needs_nsys = settings.nsys && nsys_session().is_none();
    let nsys = needs_nsys.then(|| UnderNsys::check(&settings)).transpose()?;
    let folder = Folder::prepare(&settings)?;
    settings.output = Some(folder.path.clone());
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into()).collect();

    let (start_time, began) = (SystemTime::now(), Instant::now());
    let (mut supervisor, mut under_nsys) =
        match start(command, flags, &settings, &folder, nsys.as_deref()) {
            Ok(started) => started,
            Err(error) => {
                folder.abandon();
                return Err(error);
            }
        };
    let status = match &under_nsys {
        Some(nsys) => nsys.wait(&mut supervisor),
        None => supervisor.wait_for_program(None),
    };
    let status = status.context("lost track of the program")?;
    if let Some(nsys) = under_nsys.take_if(|nsys| !nsys.has_started()) {
        let (status, path) = (nsys.abandon(status), folder.path.clone());
        folder.abandon();
        return Ok(Ended { status: status?, folder: path, unmerged: None });
    }
    let Folder { path: folder, member, .. } = folder;
    let (ended, duration) = (Instant::now(), began.elapsed());
    let mut left = supervisor.wait_for_descendants(|| {
        let waited = ended.elapsed();
        waited < DESCENDANTS_GRACE
            || (waited < settings.exit_timeout + DESCENDANTS_GRACE
                && live::has_unfinished_profile(&folder))
    });
    if let Some(nsys) = &under_nsys {
        nsys.dismiss_helpers(&mut left);
    }
    let run = Run {
        command: Masker::default().command(&words),
        start: Nanos(start_time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64),
        duration_ns: duration.as_nanos() as u64,
        exit_status: Some(status),
        settings: settings.spelled.clone(),
        missing: Vec::new(),
    };
    let survivors = left.into_iter().map(Survivor::new).collect();
    Ok(Ended {
        status,
        folder,
        unmerged: Some(Unmerged { member, run, settings, under_nsys, survivors }),
    })
}

impl Ended {
    /// Writes the merged files. Returns `None` where there is nothing to show, or another launcher
    /// of the job shows it.
    pub fn merge(self) -> Option<Results> {
        let (folder, has_failed) = (&self.folder, self.status.code != Some(0));
        let Unmerged { member, run, settings, under_nsys, survivors } = self.unmerged?;
        if let Some(Err(error)) =
            under_nsys.map(|nsys| nsys.import(folder, &settings, member.attempt))
        {
            say(format!("{error:#}"));
        }
        let run_id = member.run_id.clone();
        member.finish(survivors, has_failed, |merge| {
            // Before the profiles are read, or one could save its work and end in between.
            let still_running = survivors::reason(&merge.survivors);
            let mut results = load_own(folder, &run_id, run.start);
            results.run = Run { missing: results.run.missing, ..run };
            results.note_unsaved(std::slice::from_ref(folder));
            let Results { profile, run, .. } = &mut results;
            let unfinished = counted(merge.unfinished as u64, "launcher");
            run.missing.extend(
                (merge.unfinished > 0).then(|| format!("{unfinished} killed or still running")),
            );
            run.missing.extend(still_running);
            let written = match merge.should_write {
                true => std::fs::create_dir_all(folder)
                    .and_then(|()| write_results(folder, profile, run)),
                false => Err(std::io::Error::other("another run has taken the folder")),
            };
            if let Err(error) = written {
                say(format!("cannot write the merged files in {}: {error}", folder.display()));
                run.missing.push("the merged files were not all written".into());
            }
            merge.should_show.then_some(results)
        })?
    }
}

/// Leaves out the processes of a run that went on here after its folder was deleted.
fn load_own(folder: &Path, run_id: &str, start: Nanos) -> Results {
    let mut strangers = 0;
    let results = results::load(&results::files_in(folder).unwrap_or_default(), |_, profile| {
        let is_stranger =
            |it: &Process| it.end > start && it.run_id.as_ref().is_some_and(|id| id != run_id);
        let has_stranger = profile.processes.iter().any(is_stranger);
        strangers += u64::from(has_stranger);
        !has_stranger
    });
    if strangers > 0 {
        say(format!(
            "left out {} of another run that also wrote in {}",
            counted(strangers, "process"),
            folder.display()
        ));
    }
    results
}

fn start(
    mut command: Command,
    flags: &Flags,
    settings: &Settings,
    folder: &Folder,
    nsys: Option<&Path>,
) -> Result<(Supervisor, Option<UnderNsys>)> {
    let library = library::path(Some(&folder.path))?;
    command.envs(flags.variables(settings)?);
    command.env(ATTEMPT_VARIABLE, folder.member.attempt.to_string());
    command.env(RUN_VARIABLE, &folder.member.run_id).env_remove("KERNTALLY_FORCE");
    let Some(nsys) = nsys else {
        inject::load_into(&mut command, &library, !settings.no_preload);
        return Ok((Supervisor::start(command, None)?, None));
    };
    let (command, under_nsys) = UnderNsys::wrap(nsys, &command, &library, settings, folder)?;
    Ok((Supervisor::start(command, Some(under_nsys.pid_file()))?, Some(under_nsys)))
}
