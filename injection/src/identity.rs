//! Which process this is.

use crate::recorder::Recorder;
use kerntally_collector::event::Nanos;
use kerntally_collector::output::unique_suffix;
use kerntally_collector::profile::Process;
use std::ffi::CStr;

/// torchrun, Open MPI, MPICH and Slurm, innermost launcher first.
const RANK_VARIABLES: [&str; 5] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
const COMMAND_BYTES: usize = 32 << 10;

pub fn describe(recorder: &Recorder) -> Process {
    let (host, pid) = (host_name(), std::process::id());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    Process {
        // Containers can share both host name and pid.
        id: format!("{}-{pid}-{}", host.replace(|c| !is_plain(c), "_"), unique_suffix()),
        host,
        pid,
        rank: RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()),
        command: command(),
        start: age_ns().map_or(recorder.start.time, |age| {
            Nanos(recorder.clock.now().0.saturating_sub(age)).min(recorder.start.time)
        }),
        settings: recorder.settings.spelled.clone(),
        has_memory: !recorder.settings.no_memory,
        has_api: recorder.settings.api,
        ..Process::default()
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the last byte is left out, so the name always ends in a zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}

fn command() -> Vec<String> {
    let mut line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    line.truncate(COMMAND_BYTES);
    String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect()
}

/// How long the process has run. Python can spend seconds on imports before our first event.
fn age_ns() -> Option<u64> {
    /// Counted from the field after the command's name, which may itself hold spaces.
    const START_FIELD: usize = 19;
    let stat = String::from_utf8_lossy(&std::fs::read("/proc/self/stat").ok()?).into_owned();
    let started: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(START_FIELD)?.parse().ok()?;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: one call fills `now`, and the other takes no pointer.
    let ticks_per_second = unsafe {
        libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now);
        libc::sysconf(libc::_SC_CLK_TCK)
    };
    let tick_ns = 1_000_000_000u64.checked_div(ticks_per_second.try_into().ok()?)?;
    (now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64).checked_sub(started * tick_ns)
}
