//! Which process this is.

use crate::os::procfs;
use crate::process::Context;
use kerntally_collector::base::secrets::Masker;
use kerntally_collector::base::text::file_name_part;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::base::unique::unique_suffix;
use kerntally_collector::environment::{other_tools, ranks};
use kerntally_collector::profile::{Process, Tracing};

const COMMAND_BYTES: usize = 32 << 10;

pub fn describe(context: &Context) -> Process {
    let (host, pid) = (
        nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        std::process::id(),
    );
    let rank = ranks::rank();
    Process {
        // Containers can share both host name and pid.
        id: format!("{}-{pid}-{}", file_name_part(&host), unique_suffix()),
        host,
        pid,
        rank: rank.map(|(rank, _)| rank),
        ranks: rank.and_then(|(_, ranks)| ranks),
        attempt: ranks::attempt(),
        run_id: ranks::variable(ranks::RUN_VARIABLE),
        command: Masker::default().command(&command()),
        start: procfs::age_ns().map_or(context.start.time, |age| {
            Nanos(context.clock.now().0.saturating_sub(age)).min(context.start.time)
        }),
        settings: context.settings.spelled.clone(),
        has_memory: !context.settings.no_memory,
        has_api: context.settings.api,
        nsys_session: other_tools::nsys_session(),
        // The driver will not call us, so whether CUDA is used stays unknown.
        tracing: if other_tools::nsys_has_cuda() { Tracing::Unavailable } else { Tracing::Unused },
        ..Process::default()
    }
}

fn command() -> Vec<String> {
    let mut line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    line.truncate(COMMAND_BYTES);
    String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect()
}
