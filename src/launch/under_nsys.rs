//! `run --nsys`: puts `nsys profile` between us and the program.
//!
//! ```text
//! kerntally run ─► nsys profile ─► kerntally inject ─(exec)─► program
//! ```
//!
//! `nsys` would pipe the program's output through itself, mix its own into it, and end the program
//! at the first Ctrl-C. So the program gets our three streams and our signals directly.

use super::folder::Folder;
use super::processes::{self, HostProcess};
use super::supervise::{Supervisor, send, was_sigpipe_ignored};
use super::{nsys_helpers, pid_file};
use crate::errors::say;
use crate::import::OpenReport;
use crate::nsys;
use anyhow::{Context, Result, bail, ensure};
use kerntally_collector::base::unique::unique_suffix;
use kerntally_collector::environment::ranks;
use kerntally_collector::output::ExitStatus;
use kerntally_collector::settings::Settings;
use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, c_int};
use nix::unistd::{Pid, dup};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{stderr, stdin, stdout};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use tempfile::NamedTempFile;

/// A program that runs under `nsys profile`.
pub struct UnderNsys {
    report: PathBuf,
    /// `kerntally inject` writes the program's pid here.
    pid_file: NamedTempFile,
    /// By the clock of the folder's file system.
    began: Option<SystemTime>,
    was_asked_to_stop: Cell<bool>,
    /// The signals that were sent on to the program, or to `nsys` before that had started.
    relayed: RefCell<BTreeSet<c_int>>,
    _streams: [OwnedFd; 3],
}

/// `nsys` refuses an option that is given twice.
fn has_option(words: &[String], long: &str, short: Option<&str>) -> bool {
    let is_it = |word: &String| {
        word.split('=').next() == Some(long) || short.is_some_and(|short| word.starts_with(short))
    };
    words.iter().any(is_it)
}

/// `report.nsys-rep`, with whatever tells it from the others in the folder.
fn report_name(settings: &Settings, attempt: u32) -> String {
    let launcher = match ranks::rank() {
        Some((rank, _)) => format!("-rank-{rank}"),
        None => settings.job.as_ref().map(|_| format!("-{}", unique_suffix())).unwrap_or_default(),
    };
    let attempt = if attempt > 1 { format!("-attempt-{attempt}") } else { String::new() };
    format!("report{launcher}{attempt}.nsys-rep")
}

impl UnderNsys {
    /// Refuses what can be refused before the folder is touched, and returns the command.
    pub fn check(settings: &Settings) -> Result<PathBuf> {
        ensure!(
            !has_option(&settings.nsys_arguments, "--output", Some("-o")),
            "--nsys-args cannot name the output; the report goes into kerntally's folder"
        );
        let words = settings.nsys_arguments.join("=");
        ensure!(
            !words.contains("--kill=none"),
            "--nsys-args cannot have --kill=none, since the program would outlast the run"
        );
        nsys::find(settings)
    }

    /// Returns the command to run in place of `program`.
    pub fn wrap(
        nsys: &Path,
        program: &Command,
        library: &Path,
        settings: &Settings,
        folder: &Folder,
    ) -> Result<(Command, Self)> {
        let report =
            std::path::absolute(folder.path.join(report_name(settings, folder.member.attempt)))?;
        let first = report.with_extension("1.nsys-rep");
        // `--force` has hidden those that the replaced results came from.
        if let Some(old) =
            [&report, &first].into_iter().find(|path| path.symlink_metadata().is_ok())
        {
            bail!(
                "{} exists, and is not from a run that --force replaces; move it, or choose another folder with -o",
                old.display()
            );
        }
        let pid_file = tempfile::Builder::new().prefix(".pid-").tempfile_in(&folder.path)?;
        let streams = [dup(stdin())?, dup(stdout())?, dup(stderr())?];

        let mut command = Command::new(nsys);
        command.arg("profile").args(&settings.nsys_arguments);
        if !has_option(&settings.nsys_arguments, "--cuda-graph-trace", None) {
            command.arg("--cuda-graph-trace=node");
        }
        // To `nsys`, a percent sign starts a pattern.
        command.arg("--output").arg(report.to_string_lossy().replace('%', "%%"));
        command.arg(std::env::current_exe()?).arg("inject").arg(library).arg(pid_file.path());
        command.args(streams.iter().map(|stream| stream.as_raw_fd().to_string()));
        command.args(was_sigpipe_ignored().then_some("--ignore-sigpipe"));
        command.arg("--").arg(program.get_program()).args(program.get_args());
        for (name, value) in program.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.env(nsys_helpers::MARK, pid_file.path());
        command.stdin(Stdio::null()).stdout(stderr()).process_group(0);
        let (began, was_asked_to_stop) = (modified(pid_file.path()), Cell::new(false));
        Ok((
            command,
            Self {
                report,
                pid_file,
                began,
                was_asked_to_stop,
                relayed: RefCell::default(),
                _streams: streams,
            },
        ))
    }

    fn started_as(&self) -> Option<Pid> {
        pid_file::read(self.pid_file.as_file())
    }

    pub fn pid_file(&self) -> &Path {
        self.pid_file.path()
    }

    pub fn has_started(&self) -> bool {
        self.started_as().is_some()
    }

    /// Returns the program's status, or that of `nsys` if the program never started.
    ///
    /// Now and then `nsys` fails to reach the agent that it has just started, which in a job of many
    /// ranks would be a common end. A bad option is refused before there is an agent.
    pub fn wait(&self, supervisor: &mut Supervisor) -> Result<ExitStatus> {
        let status = self.wait_once(supervisor)?;
        let has_failed = !self.has_started() && self.explained(status).is_none();
        if has_failed && supervisor.has_had_orphans() {
            say("nsys failed before it started the program; trying once more");
            self.discard_reports();
            if supervisor.start_again(Some(self.pid_file())).is_ok() {
                return self.wait_once(supervisor);
            }
        }
        Ok(status)
    }

    fn wait_once(&self, supervisor: &mut Supervisor) -> Result<ExitStatus> {
        let relay = |signal, is_for_group| self.relay(signal, is_for_group);
        let status = supervisor.wait_for_program(Some(&relay))?;
        if !self.has_started() {
            nsys_helpers::end(self.pid_file(), || processes::descendants(&[]));
        }
        Ok(self.programs_status(status))
    }

    /// Takes the helpers out of the processes that are `left` at the end. The agent stays until the
    /// program's last descendant has ended, and has no reason to stay longer.
    pub fn dismiss_helpers(&self, left: &mut Vec<HostProcess>) {
        left.retain(|process| !process.name.starts_with("nsys"));
        if left.is_empty() {
            let parts =
                || processes::descendants(&[]).into_iter().filter(nsys_helpers::is_part_of_nsys);
            nsys_helpers::end(self.pid_file(), || parts().collect());
        }
    }

    /// Sends `signal` to the program. After its end `nsys` gets only a second request to stop,
    /// since any signal would destroy the report that it is writing.
    fn relay(&self, signal: c_int, is_for_group: bool) -> bool {
        let Some(program) = self.started_as() else {
            self.relayed.borrow_mut().insert(signal);
            return false;
        };
        if pid_file::is_running(program) {
            self.relayed.borrow_mut().insert(signal);
            send(if is_for_group { Pid::from_raw(-program.as_raw()) } else { program }, signal);
        } else if matches!(signal, SIGINT | SIGTERM) {
            if self.was_asked_to_stop.replace(true) {
                return false;
            }
            say("waiting for Nsight Systems to write its report; a second signal gives it up");
        }
        true
    }

    /// `nsys` exits with 128 plus the signal that ended the program. Where we sent that signal, the
    /// code is taken to mean it.
    fn programs_status(&self, status: ExitStatus) -> ExitStatus {
        let signal =
            status.code.map(|code| code - 128).filter(|it| self.relayed.borrow().contains(it));
        if signal.is_some() { ExitStatus { code: None, signal } } else { status }
    }

    /// Those that this run wrote. With a repeated capture range, `nsys` numbers them.
    fn reports(&self) -> Vec<PathBuf> {
        let numbered = (1..).map(|number| self.report.with_extension(format!("{number}.nsys-rep")));
        let is_new = |path: &PathBuf| modified(path) >= self.began;
        let whole = Some(self.report.clone()).filter(is_new);
        whole.into_iter().chain(numbered.take_while(is_new)).collect()
    }

    /// How to end if the program never started, unless that was the fault of `nsys`. With 126 and
    /// 127, `kerntally inject` has said why.
    fn explained(&self, status: ExitStatus) -> Option<ExitStatus> {
        // `nsys` handles these four, and then exits as after a failure.
        let has_stopped_it = |signal: &c_int| {
            matches!(*signal, SIGHUP | SIGINT | SIGQUIT | SIGTERM) || status.signal == Some(*signal)
        };
        match self.relayed.borrow().iter().copied().find(has_stopped_it) {
            Some(signal) => Some(ExitStatus { code: None, signal: Some(signal) }),
            None => matches!(status.code, Some(126 | 127)).then_some(status),
        }
    }

    /// For a program that never started. Returns how to end.
    pub fn abandon(self, status: ExitStatus) -> Result<ExitStatus> {
        self.discard_reports();
        self.explained(status).context("nsys did not start the program")
    }

    fn discard_reports(&self) {
        for report in &self.reports() {
            drop(std::fs::remove_file(report));
        }
    }

    pub fn import(&self, folder: &Path, settings: &Settings, attempt: u32) -> Result<()> {
        let reports = self.reports();
        ensure!(!reports.is_empty(), "Nsight Systems left no report");
        reports.iter().try_for_each(|report| {
            let import = OpenReport::open(report, folder, settings)?.read(settings)?;
            import.store(folder, Some(attempt))?.iter().for_each(say);
            Ok(())
        })
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}
