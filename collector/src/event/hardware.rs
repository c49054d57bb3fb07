//! What a sampler reads of the GPUs and the host.

use crate::base::time::Nanos;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The value of a share that is whole.
pub const WHOLE: u64 = 10_000;

/// A quantity that the sampler reads. These are stored by position, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HardwareMetric {
    MemoryUsed,
    MemoryFree,
    MemoryTotal,
    Utilization,
    Power,
    /// Since the collection began.
    Energy,
    Temperature,
    SmClock,
    MemoryClock,
    Throttled,
    SmActivity,
    TensorActivity,
    HostCpu,
    HostMemoryUsed,
    HostMemoryAvailable,
    Resident,
    /// Shares of the most that the GPU can do, as the two kinds of activity are.
    Occupancy,
    DramActivity,
    Fp64Activity,
    Fp32Activity,
    Fp16Activity,
}

impl HardwareMetric {
    /// Its column among the raw samples, and how many stored units make one of that column's.
    pub fn column(self) -> (&'static str, u64) {
        const PERCENT: u64 = WHOLE / 100;
        match self {
            Self::MemoryUsed => ("memory_used_bytes", 1),
            Self::MemoryFree => ("memory_free_bytes", 1),
            Self::MemoryTotal => ("memory_total_bytes", 1),
            Self::Utilization => ("utilization_percent", PERCENT),
            Self::Power => ("power_w", 1000),
            Self::Energy => ("energy_j", 1000),
            Self::Temperature => ("temperature_c", 1),
            Self::SmClock => ("sm_clock_mhz", 1),
            Self::MemoryClock => ("memory_clock_mhz", 1),
            Self::Throttled => ("throttled_percent", PERCENT),
            Self::SmActivity => ("sm_activity_percent", PERCENT),
            Self::TensorActivity => ("tensor_activity_percent", PERCENT),
            Self::HostCpu => ("host_cpu_percent", PERCENT),
            Self::HostMemoryUsed => ("host_memory_used_bytes", 1),
            Self::HostMemoryAvailable => ("host_memory_available_bytes", 1),
            Self::Resident => ("resident_bytes", 1),
            Self::Occupancy => ("occupancy_percent", PERCENT),
            Self::DramActivity => ("dram_activity_percent", PERCENT),
            Self::Fp64Activity => ("fp64_activity_percent", PERCENT),
            Self::Fp32Activity => ("fp32_activity_percent", PERCENT),
            Self::Fp16Activity => ("fp16_activity_percent", PERCENT),
        }
    }

    /// In the unit of its column.
    pub fn scaled(self, value: f64) -> f64 {
        value / self.column().1 as f64
    }

    /// Whether ranges keep a mean and a peak of it.
    pub fn is_attributed(self) -> bool {
        use HardwareMetric::*;
        !matches!(self, MemoryFree | MemoryTotal | Energy | MemoryClock | HostMemoryAvailable)
    }
}

/// What a sampler says, in order with the host's events. Timelines store these, so a variant or a
/// field is never changed, only added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SamplerEvent {
    /// A new collection begins, and the last one's figures go.
    Started {
        at: Nanos,
        interval_ns: u64,
    },
    /// Which GPU an ordinal is, before its first reading. `board` differs for a MIG instance.
    Gpu {
        device: u32,
        uuid: Uuid,
        board: Uuid,
    },
    /// It stands for the time since that metric's last one. The host has no `device`.
    Reading {
        device: Option<u32>,
        metric: HardwareMetric,
        at: Nanos,
        value: u64,
    },
    /// It follows one sample's readings.
    Sampled {
        at: Nanos,
    },
    Stopped,
}

impl SamplerEvent {
    pub fn moment(&mut self) -> Option<&mut Nanos> {
        match self {
            Self::Started { at, .. } | Self::Reading { at, .. } | Self::Sampled { at } => Some(at),
            Self::Gpu { .. } | Self::Stopped => None,
        }
    }
}

/// The identity of a GPU or a MIG instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uuid([u64; 2]);

impl Uuid {
    /// From NVML's `GPU-…` or `MIG-…`.
    pub fn parse(text: &str) -> Option<Self> {
        let (_, digits) = text.split_once('-')?;
        Some(Self(uuid::Uuid::try_parse(digits).ok()?.as_u64_pair().into()))
    }
}

/// Everything that was read at one moment.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Nanos,
    pub host: Values,
    pub gpus: Vec<GpuSample>,
}

/// One value for each metric that could be read.
pub type Values = BTreeMap<HardwareMetric, u64>;

/// What was read of one GPU at one moment.
#[derive(Clone, Debug, Default)]
pub struct GpuSample {
    pub device: u32,
    pub uuid: String,
    pub values: Values,
    pub throttle_reasons: Option<String>,
}

/// What the program was doing at a sample.
pub struct ProgramState<'a> {
    pub range: Option<String>,
    pub gauges: &'a BTreeMap<String, f64>,
}
