//! What all of one process's hooks and threads share, from its first event to its exit.

pub mod choices;
mod context;
mod flag;
mod lifecycle;
mod mailbox;
mod status;
mod warnings;

pub use context::{Context, after_fork, current, of_this_process, parent};
pub use flag::{FlagRequest, RequestedFlag};
pub use lifecycle::{Lifecycle, Stage};
pub use mailbox::{Mailbox, PartRequest, SnapshotRequest};
pub use status::Status;
pub use warnings::Warnings;

use std::sync::atomic::AtomicBool;

/// Whether the hooks must look at the name of each range, since one is to get counters.
#[unsafe(link_section = ".data.hot")]
pub static WATCHES_RANGES: AtomicBool = AtomicBool::new(false);
