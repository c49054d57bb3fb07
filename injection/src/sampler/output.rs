//! What the sampler thread hands to the others.

use crate::os::clock::ClockReading;
use crossbeam::queue::SegQueue;
use kerntally_collector::event::hardware::{Sample, SamplerEvent};
use kerntally_collector::profile::hardware::Collection;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// One sample or change, for the drain thread to handle after the host events before `reading`.
pub struct SamplerMessage {
    pub reading: ClockReading,
    pub signals: Vec<SamplerEvent>,
    pub sample: Option<Sample>,
}

/// The sampler's queue of messages, and its description of what it samples.
#[derive(Default)]
pub struct SamplerOutput {
    pub messages: SegQueue<SamplerMessage>,
    collection: Mutex<Option<Collection>>,
}

impl SamplerOutput {
    /// The latest collection, for `run.json`.
    pub fn collection(&self) -> MutexGuard<'_, Option<Collection>> {
        self.collection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
