//! Why a device had nothing to run.

use super::Line;
use crate::base::stats::{Merge, merge_fields};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What kept a device from computing. `docs/reports.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Synchronization,
    PageableCopy,
    DataLoading,
    GarbageCollection,
    Compilation,
    Allocation,
    LaunchBound,
    Dependency,
    HostWork,
    Profiler,
    // The device is not idle in these, so only a step's findings have them.
    Copy,
    Communication,
    SlowLayer,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Synchronization => "synchronization",
            Self::PageableCopy => "pageable_copy",
            Self::DataLoading => "data_loading",
            Self::GarbageCollection => "garbage_collection",
            Self::Compilation => "compilation",
            Self::Allocation => "allocation",
            Self::LaunchBound => "launch_bound",
            Self::Dependency => "dependency",
            Self::HostWork => "host_work",
            Self::Profiler => "profiler",
            Self::Copy => "copy",
            Self::Communication => "communication",
            Self::SlowLayer => "slow_layer",
        }
    }

    /// What the host does in a range of that name, where the name says.
    pub fn of_range(name: &str) -> Option<Self> {
        let mentions_loader =
            name.as_bytes().windows(10).any(|it| it.eq_ignore_ascii_case(b"dataloader"));
        match name {
            "compile" => Some(Self::Compilation),
            _ if mentions_loader || name == "data loading" => Some(Self::DataLoading),
            _ => None,
        }
    }
}

/// What tells one row's idle times apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdleKey {
    pub device: u32,
    pub cause: Cause,
    pub line: Option<Arc<Line>>,
}

/// Idle time, and how many gaps had a part in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdleSum {
    pub ns: u64,
    pub gaps: u64,
}
merge_fields!(IdleSum: ns gaps);

/// The idle time that is charged to one path.
pub type IdleTimes = HashMap<IdleKey, IdleSum>;
