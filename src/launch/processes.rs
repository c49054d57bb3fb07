//! The processes of this host, as `/proc` shows them.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

/// A process that had not ended when it was read.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostProcess {
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    /// In clock ticks since boot. It tells the process from a later one with its pid.
    started: u64,
}

impl HostProcess {
    pub fn read(pid: u32) -> Option<Self> {
        // Of the fields after the name, which may itself hold spaces and brackets.
        const STATE: usize = 0;
        const PARENT: usize = 1;
        const THREADS: usize = 17;
        const STARTED: usize = 19;
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        // A process whose main thread alone has ended shows as a zombie too.
        if *fields.get(STATE)? == "Z" && *fields.get(THREADS)? == "1" {
            return None;
        }
        Some(Self {
            pid,
            parent: fields.get(PARENT)?.parse().ok()?,
            name: name.into(),
            started: fields.get(STARTED)?.parse().ok()?,
        })
    }

    /// Empty once it has ended.
    pub fn arguments(&self) -> Vec<String> {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect()
    }

    /// Whether it was started with that in its environment.
    pub fn has_variable(&self, name: &str, value: &OsStr) -> bool {
        let wanted = [name.as_bytes(), b"=", value.as_bytes()].concat();
        let entries = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        entries.split(|&byte| byte == 0).any(|entry| entry == wanted)
    }

    /// Returns false if it has ended, or if its pid may mean another process to us.
    pub fn kill(&self) -> bool {
        this_process().is_some_and(|it| it.pid == std::process::id())
            && self.is_alive()
            && kill(Pid::from_raw(self.pid.cast_signed()), Signal::SIGKILL).is_ok()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }

    pub fn is_alive(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.is_same(self))
    }
}

/// Its pid in `/proc` is not its own where that was mounted for an outer pid namespace.
fn this_process() -> Option<HostProcess> {
    HostProcess::read(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?)
}

pub fn all() -> Vec<HostProcess> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(HostProcess::read).collect()
}

/// Those of this process, from its parent upward.
pub fn ancestors() -> impl Iterator<Item = HostProcess> {
    std::iter::successors(this_process(), |process| HostProcess::read(process.parent)).skip(1)
}

/// Those of this process, parents first, but for `strangers` and what is below them.
pub fn descendants(strangers: &[HostProcess]) -> Vec<HostProcess> {
    // A large host has thousands of processes, and most launchers have no child to look for.
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    if waitid(Id::All, only_look) == Err(Errno::ECHILD) {
        return Vec::new();
    }
    let mut others = all();
    others.retain(|process| !strangers.iter().any(|stranger| stranger.is_same(process)));

    let (mut found, mut parents) = (Vec::new(), Vec::from_iter(this_process().map(|it| it.pid)));
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |process| process.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
