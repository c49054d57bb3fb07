//! What `--timeline` stores of one process: a stream of entries, in no order of time.

use crate::base::time::Nanos;
use crate::event::Transfer;
use crate::event::hardware::SamplerEvent;
use serde::{Deserialize, Serialize};

/// Counts the [`TimelineEntry::Text`]s since the start or the last [`TimelineEntry::ForgetTexts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextId(pub u32);

/// One item of a stored timeline. These are stored with postcard, so a variant or a field is never
/// changed, only added at the end. Threads are the system's ids.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TimelineEntry<'a> {
    Text(&'a str),
    ForgetTexts,
    /// What to add to the host times that follow to get the wall clock, which the GPU's times are
    /// on.
    WallOffset(i64),
    Thread {
        thread: u32,
        name: TextId,
    },
    /// `stack` is the domain of a push/pop range, and `None` for a start/end range.
    Begin {
        serial: u64,
        thread: u32,
        at: Nanos,
        name: TextId,
        stack: Option<TextId>,
    },
    /// The moment is `None` if it was lost.
    End {
        serial: u64,
        at: Option<Nanos>,
    },
    Mark {
        thread: u32,
        at: Nanos,
        name: TextId,
    },
    Operation {
        work: StoredWork,
        path: TextId,
        stream: u32,
        on: OnDevice,
        launch: Option<StoredLaunch>,
    },
    /// One call of a range, from its first operation on a device to its last. Top-level depth is 0.
    Projection {
        name: TextId,
        depth: u32,
        on: OnDevice,
    },
    Hardware(SamplerEvent),
    Gauge {
        thread: u32,
        at: Nanos,
        name: TextId,
        value: f64,
    },
    /// A part of a gap between a device's operations.
    Idle {
        cause: TextId,
        path: TextId,
        on: OnDevice,
    },
    /// Which range is the step shows only at the end, so there are several series. The profile
    /// names one.
    Step {
        series: u64,
        number: u64,
        on: OnDevice,
    },
}

/// What an operation did, with its name as a [`TextId`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StoredWork {
    /// The name is mangled.
    Kernel(TextId),
    /// With its bytes.
    Transfer(Transfer, u64),
}

/// Where and when something ran.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OnDevice {
    pub device: u32,
    pub start: u64,
    pub length: u64,
}

/// Which thread launched an operation, and when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredLaunch {
    pub thread: u32,
    pub at: Nanos,
    /// A graph launch has many operations, and this is true for one of them.
    pub is_first: bool,
}

/// Encoded entries on their way to the file.
#[derive(Default)]
pub struct Chunk {
    pub(crate) bytes: Vec<u8>,
    /// How many of them are ranges, marks, operations and projections.
    pub slices: u64,
}

impl Chunk {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}
