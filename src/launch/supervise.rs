//! Stands between the program and whoever started us: passes signals down and the status up, and
//! adopts the program's orphans so that their results can be waited for.

use super::processes::{self, HostProcess};
use super::witness::Witness;
use anyhow::Result;
use kerntally_collector::base::secrets::Masker;
use kerntally_collector::output::ExitStatus;
use nix::libc::{self, c_int};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getppid, getsid};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

/// These act on the launcher as they do on the program. Any other is passed on.
const JOB_CONTROL: [Signal; 4] =
    [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGCONT];
/// How long a sender may take to reach the rest of the job after the launcher.
const SENDING_TIME: Duration = Duration::from_millis(50);
const FROM_TERMINAL: [c_int; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGWINCH];
const MAX_AT_ONCE: usize = 1024;
const DESCENDANTS_POLL_MS: u8 = 20;

/// The error for a program that could not be started.
#[derive(Debug)]
pub struct StartError {
    program: OsString,
    cause: io::Error,
}

impl StartError {
    pub fn new(command: &Command, cause: io::Error) -> Self {
        Self { program: command.get_program().into(), cause }
    }

    /// As a shell would give.
    pub fn exit_status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It may be a whole command in quotes, or a variable that was meant for the shell.
        let program = Masker::default().text(&self.program.to_string_lossy());
        write!(f, "cannot run {program:?}: {}", self.cause)
    }
}

impl std::error::Error for StartError {}

fn watched() -> SigSet {
    let mut signals = SigSet::all();
    for signal in JOB_CONTROL {
        signals.remove(signal);
    }
    signals
}

/// A negative `target` is a process group.
pub fn send(target: Pid, signal: c_int) {
    // SAFETY: takes no pointer. `nix` cannot name a real-time signal.
    unsafe { libc::kill(target.as_raw(), signal) };
}

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

// Rust ignores SIGPIPE before `main`, and gives every child the default.
ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn note_sigpipe() {
        // SAFETY: all zeros is a valid action, and the call only fills it.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action
        };
        WAS_SIGPIPE_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
    }
}

pub fn was_sigpipe_ignored() -> bool {
    WAS_SIGPIPE_IGNORED.load(Relaxed)
}

pub fn ignore_sigpipe_in(command: &mut Command) {
    let ignore = || {
        // SAFETY: no handler is installed.
        unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
        Ok(())
    };
    // SAFETY: that call is async-signal-safe.
    unsafe { command.pre_exec(ignore) };
}

/// For calls that may start threads before a program is supervised, as the CUDA driver's do. Such a
/// thread would take the SIGCHLD that says the program has ended, and we would wait for ever.
pub fn with_signals_blocked<R>(body: impl FnOnce() -> R) -> R {
    let before = watched().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = body();
    let _ = before.and_then(|before| before.thread_set_mask());
    result
}

fn spawn(command: &mut Command, pid_file: Option<&Path>) -> Result<(Pid, Option<Witness>)> {
    let child = command.spawn().map_err(|cause| StartError::new(command, cause))?;
    // After the program, so that it has no signal that the program has not.
    Ok((Pid::from_raw(child.id().cast_signed()), Witness::start(pid_file).ok()))
}

/// Gets a signal, and whether it went to the whole process group. Returns false to leave it to what
/// was started.
pub type Relay<'a> = dyn Fn(c_int, bool) -> bool + 'a;

/// Waits for the program, and passes signals on to it.
pub struct Supervisor {
    command: Command,
    program: Pid,
    signals: SignalFd,
    status: Option<ExitStatus>,
    mask_before: SigSet,
    /// Without one, a signal that no terminal sent is taken to be for the launcher alone.
    witness: Option<Witness>,
    /// Descendants that are not the program's, such as the `tee` of `kerntally run … > >(tee log)`.
    strangers: Vec<HostProcess>,
    has_reaped_orphan: bool,
}

impl Supervisor {
    /// Signals are blocked and read, not handled, so one that was ignored (as under `nohup`) stays
    /// ignored in the program. `pid_file` names the program, where `command` only starts it.
    pub fn start(mut command: Command, pid_file: Option<&Path>) -> Result<Self> {
        let watched = watched();
        let mask_before = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
        // Where this is refused, orphans are merely not waited for.
        let _ = nix::sys::prctl::set_child_subreaper(true);
        if was_sigpipe_ignored() {
            ignore_sigpipe_in(&mut command);
        }
        let launcher = getpid();
        // SAFETY: no handler is installed, and the child makes only async-signal-safe calls. With
        // SIGCHLD ignored there would be no status to read.
        unsafe {
            let on_child = signal::signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
            command.pre_exec(move || {
                signal::signal(Signal::SIGCHLD, on_child)?;
                // Whoever kills the launcher means the program.
                let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
                if getppid() != launcher {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                Ok(mask_before.thread_set_mask()?)
            });
        }
        let strangers = processes::descendants(&[]);
        let (program, witness) = spawn(&mut command, pid_file)?;
        Ok(Self {
            command,
            program,
            signals,
            status: None,
            mask_before,
            witness,
            strangers,
            has_reaped_orphan: false,
        })
    }

    /// Runs the command again once it has ended. It gets the signals that came in between.
    pub fn start_again(&mut self, pid_file: Option<&Path>) -> Result<()> {
        (self.program, self.witness) = spawn(&mut self.command, pid_file)?;
        self.status = None;
        Ok(())
    }

    /// Whether the command, which has ended, started a process that it did not wait for.
    pub fn has_had_orphans(&mut self) -> bool {
        !self.descendants().is_empty() || self.has_reaped_orphan
    }

    /// `relay` is for a program that what was started only runs, in a session of its own.
    pub fn wait_for_program(&mut self, relay: Option<&Relay>) -> Result<ExitStatus> {
        loop {
            self.reap();
            if let Some(status) = self.status {
                self.witness = None;
                return Ok(status);
            }
            match self.signals.read_signal() {
                // Also for the program's own, which the witness must forget.
                Ok(Some(info)) if info.ssi_signo != libc::SIGCHLD as u32 => {
                    self.forward(info, relay)
                }
                Ok(_) | Err(nix::Error::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_for_program(&self, info: &siginfo) -> bool {
        let sender = Pid::from_raw(info.ssi_pid.cast_signed());
        info.ssi_signo != libc::SIGCHLD as u32 && sender != self.program && sender != getpid()
    }

    /// Passes on `first` and any that follow it at once, unless the program has them already.
    fn forward(&mut self, first: siginfo, relay: Option<&Relay>) {
        let mut received = vec![first];
        if first.ssi_code != libc::SI_KERNEL {
            std::thread::sleep(SENDING_TIME);
        }
        let witnessed = self.witness.as_mut().and_then(|witness| witness.ask().ok());
        if witnessed.is_none() {
            self.witness = None;
        }
        // Only now, so that these include all that the witness has told of.
        received.extend(std::iter::from_fn(|| self.next_signal(0)).take(MAX_AT_ONCE));
        let is_in_our_group = getpgid(Some(self.program)) == Ok(getpgrp());
        let mut passed_for_group = Vec::new();
        for info in received.iter().filter(|info| self.is_for_program(info)) {
            let signal = info.ssi_signo.cast_signed();
            // A terminal signals the whole process group. Only its hang-up goes to the leader
            // alone.
            let hang_up_for_leader = signal == libc::SIGHUP && getsid(None) == Ok(getpid());
            let from_terminal = info.ssi_code == libc::SI_KERNEL
                && !hang_up_for_leader
                && FROM_TERMINAL.contains(&signal);
            let is_for_group = from_terminal || witnessed.as_ref().is_some_and(|has| has(signal));
            // `timeout` signals the launcher, and then its group.
            if is_for_group && passed_for_group.contains(&signal) {
                continue;
            }
            passed_for_group.extend(is_for_group.then_some(signal));
            if !relay.map_or(is_for_group && is_in_our_group, |relay| relay(signal, is_for_group)) {
                send(self.program, signal);
            }
        }
    }

    /// Collects every child that has ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let mut raw = 0;
            // SAFETY: writes one integer. `nix` cannot express death by a real-time signal.
            match unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) } {
                0 => return true,
                ..0 => return false,
                pid if pid == self.program.as_raw() => {
                    let status = std::process::ExitStatus::from_raw(raw);
                    self.status = Some(ExitStatus { code: status.code(), signal: status.signal() });
                }
                _ => self.has_reaped_orphan = true,
            }
        }
    }

    /// Waits while the program has descendants and `is_worth_it`, and returns those that are left.
    pub fn wait_for_descendants(mut self, is_worth_it: impl Fn() -> bool) -> Vec<HostProcess> {
        let mut left = self.descendants();
        while !left.is_empty() && is_worth_it() {
            self.next_signal(DESCENDANTS_POLL_MS);
            left = self.descendants();
        }
        // Those were meant for the program. From here on a signal ends us as usual.
        while self.next_signal(0).is_some() {}
        let _ = self.mask_before.thread_set_mask();
        left
    }

    fn descendants(&mut self) -> Vec<HostProcess> {
        // A listing misses a child that is forked meanwhile by a parent that then ends, as a daemon
        // is, and a daemon forks twice.
        for _ in 0..3 {
            if !self.reap() {
                break;
            }
            let found = processes::descendants(&self.strangers);
            if !found.is_empty() {
                return found;
            }
        }
        Vec::new()
    }

    fn next_signal(&self, timeout_ms: u8) -> Option<siginfo> {
        let mut readable = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        if poll(&mut readable, timeout_ms) == Ok(1) {
            self.signals.read_signal().ok()?
        } else {
            None
        }
    }
}
