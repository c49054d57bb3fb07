//! What `run --nsys` has `nsys` start. It sees the variables that `nsys` has set, adds ours, and
//! becomes the program.

use crate::launch::{StartError, ignore_sigpipe_in, inject, nsys_helpers, pid_file};
use anyhow::{Context, Result};
use kerntally_collector::settings::Settings;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use std::ffi::OsString;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    ignore_sigpipe: bool,
    library: PathBuf,
    pid_file: PathBuf,
    stdin: RawFd,
    stdout: RawFd,
    stderr: RawFd,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

/// `None` if `nsys` closed it, and then its own stream has to do.
fn inherited(number: RawFd) -> Option<OwnedFd> {
    std::fs::symlink_metadata(format!("/proc/self/fd/{number}")).ok()?;
    // SAFETY: it is open, and the launcher made it for this process alone.
    let stream = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl(&stream, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok().map(|_| stream)
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).env_remove(nsys_helpers::MARK);
    inherited(arguments.stdin).map(|stream| command.stdin(stream));
    inherited(arguments.stdout).map(|stream| command.stdout(stream));
    inherited(arguments.stderr).map(|stream| command.stderr(stream));
    let (settings, _) = Settings::from_variables(|name| std::env::var_os(name));
    inject::load_into(&mut command, &arguments.library, !settings.no_preload);
    if arguments.ignore_sigpipe {
        ignore_sigpipe_in(&mut command);
    }
    let pid_file = pid_file::write(&arguments.pid_file)
        .with_context(|| format!("cannot write {}", arguments.pid_file.display()))?;
    let cause = command.exec();
    let _ = pid_file.set_len(0);
    Err(StartError::new(&command, cause).into())
}
