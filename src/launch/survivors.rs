//! The processes that outlive the program. They may have no profile yet, or one that looks final.

use super::processes::HostProcess;
use kerntally_collector::base::text::counted;
use serde::{Deserialize, Serialize};

const MAX_NAMED: usize = 4;

/// A descendant that was alive when its launcher stopped waiting.
#[derive(Clone, Serialize, Deserialize)]
pub struct Survivor {
    host: String,
    process: HostProcess,
}

impl Survivor {
    pub fn new(process: HostProcess) -> Self {
        Self { host: this_host(), process }
    }

    pub fn is_alive_on_this_host(&self) -> bool {
        self.host == this_host() && self.process.is_alive()
    }

    /// One on another host cannot be seen to have ended.
    fn may_be_alive(&self) -> bool {
        self.host != this_host() || self.process.is_alive()
    }
}

pub fn this_host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

/// Why the results are incomplete, if any of `survivors` may be alive.
pub fn reason(survivors: &[Survivor]) -> Option<String> {
    let alive: Vec<_> = survivors.iter().filter(|survivor| survivor.may_be_alive()).collect();
    if alive.is_empty() {
        return None;
    }
    let mut named = Vec::new();
    for Survivor { host, process } in alive.iter().take(MAX_NAMED) {
        named.push(format!("{} with pid {} on {host}", process.name, process.pid));
    }
    if alive.len() > MAX_NAMED {
        named.push("…".into());
    }
    let count = counted(alive.len() as u64, "process");
    Some(format!("{count} still running after the program ended ({})", named.join(", ")))
}
