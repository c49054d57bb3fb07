//! What Linux says of this process and its host.

use super::thread;
use kerntally_collector::event::HELPER_PREFIX;
use nix::time::{ClockId, clock_gettime};
use procfs::process::{Process, Stat};
use std::path::{Path, PathBuf};
use std::time::Duration;

fn stat() -> Option<Stat> {
    Process::myself().ok()?.stat().ok()
}

/// The system's ids of the autograd threads that exist now.
pub fn helper_threads() -> impl Iterator<Item = u32> {
    let threads = Process::myself().and_then(|us| us.tasks()).into_iter().flatten().flatten();
    threads
        .filter(|thread| thread.stat().is_ok_and(|stat| stat.comm.starts_with(HELPER_PREFIX)))
        .map(|thread| thread.tid.cast_unsigned())
}

/// After `pthread_exit` in `main`, a process ends with its last thread. Ours must not be that.
pub fn has_only_our_threads() -> bool {
    // The dead main thread still counts.
    stat().is_some_and(|stat| {
        stat.state == 'Z' && stat.num_threads == i64::from(thread::running()) + 1
    })
}

/// How long the process has run. Python can spend seconds on imports before our first event.
pub fn age_ns() -> Option<u64> {
    let started_ns = stat()?.starttime * 1_000_000_000u64.checked_div(procfs::ticks_per_second())?;
    let now = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    (now.as_nanos() as u64).checked_sub(started_ns)
}

/// What this process could take before the host or one of its control groups runs out.
pub fn available_host_bytes() -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let number = |path: PathBuf| read(&path)?.trim().parse::<u64>().ok();
    let groups = Process::myself().and_then(|us| us.cgroups()).into_iter().flatten();
    let rooms = groups.filter_map(|group| {
        let (root, limit, usage) = if group.controllers.is_empty() {
            ("/sys/fs/cgroup", "memory.max", "memory.current")
        } else if group.controllers == ["memory"] {
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes")
        } else {
            return None;
        };
        let folder = Path::new(root).join(group.pathname.trim_start_matches('/'));
        let room =
            |it: &Path| Some(number(it.join(limit))?.saturating_sub(number(it.join(usage))?));
        folder.ancestors().take_while(|it| it.starts_with(root)).filter_map(room).min()
    });
    rooms.chain([labelled_bytes(&read(Path::new("/proc/meminfo"))?, "MemAvailable:")?]).min()
}

/// One size from `/proc/meminfo` or a `status` file. The `procfs` crate refuses the whole of such a
/// file if any usual line is missing, as some are in a sandbox.
pub fn labelled_bytes(text: &str, label: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    Some(1024 * value.trim().strip_suffix(" kB")?.parse::<u64>().ok()?)
}
