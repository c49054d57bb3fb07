//! A small process beside the program, which tells a signal for the launcher from one for the job.
//!
//! `timeout`, a shell and Slurm signal a whole process group or job. The program then has the
//! signal already, and a second one would cut its checkpoint short. The kernel does not say to whom
//! else a signal went, but the witness is in that group and job too, so it has got the signal as
//! well.

use super::{nsys_helpers, pid_file, processes};
use nix::libc::{self, c_int};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// It is not ours, so that `pkill kerntally` signals the launcher alone.
const NAME: &str = "signal-witness";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The launcher's end.
pub struct Witness {
    process: Child,
    socket: UnixStream,
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

impl Witness {
    /// If the launcher is killed, the witness kills the process whose pid is in `pid_file`, or those
    /// that were to start it.
    pub fn start(pid_file: Option<&Path>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).arg("witness").env_clear().envs(pid_file.map(|it| ("PID_FILE", it)));
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: changing the mask is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        Ok(Self { process: command.spawn()?, socket })
    }

    /// Returns a test for the signals that it has got since it was last asked.
    pub fn ask(&mut self) -> io::Result<impl Fn(c_int) -> bool + use<>> {
        let mut answer = [0; 8];
        self.socket.write_all(b"?")?;
        self.socket.read_exact(&mut answer)?;
        Ok(move |signal| u64::from_ne_bytes(answer) & bit(signal) != 0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // One that has ended was reaped with the launcher's other children, and its pid is free.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// The witness itself. All its signals are blocked.
pub fn serve() -> io::Result<()> {
    let _ = nix::sys::prctl::set_name(c"signal-witness");
    // Rust ignores it, and an ignored signal may not be kept.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    let mut launcher = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let watched =
        std::env::var_os("PID_FILE").and_then(|path| Some((File::open(&path).ok()?, path)));
    while launcher.read_exact(&mut [0]).is_ok() {
        let mut got = 0;
        while let Some(info) = signals.read_signal()? {
            got |= bit(info.ssi_signo.cast_signed());
        }
        let _ = launcher.write_all(&got.to_ne_bytes());
    }
    let Some((file, path)) = watched else { return Ok(()) };
    if pid_file::read(&file).is_none() {
        nsys_helpers::end(path.as_ref(), processes::all);
    }
    if let Some(program) = pid_file::read(&file)
        && pid_file::is_running(program)
    {
        kill(program, Signal::SIGKILL)?;
    }
    Ok(())
}
