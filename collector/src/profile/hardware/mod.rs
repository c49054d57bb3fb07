//! What readings of the GPUs and the host add up to.

mod board;
mod presence;
mod usage;

pub use board::Board;
pub(crate) use board::Sharing;
pub use usage::{Basis, Sensor, TimeMean, Usage, WholeRun};

use crate::event::hardware::Uuid;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a process says about its latest collection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collection {
    pub interval_ns: u64,
    pub samples_file: Option<String>,
    pub gpus: Vec<Gpu>,
    /// Why `nvml`, or a column of the host's, could not be read.
    pub unavailable: BTreeMap<String, String>,
}

/// A GPU that a process sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// The CUDA ordinal in this process.
    pub id: u32,
    pub name: String,
    pub uuid: String,
    /// The GPU that a MIG instance is part of, and otherwise `uuid`.
    pub board_uuid: String,
    pub nvml_index: Option<u32>,
    /// Why a column could not be read.
    pub unavailable: BTreeMap<String, String>,
}

impl Gpu {
    /// Its own and its board's.
    pub fn uuids(&self) -> Option<(Uuid, Uuid)> {
        Uuid::parse(&self.uuid).zip(Uuid::parse(&self.board_uuid))
    }
}
