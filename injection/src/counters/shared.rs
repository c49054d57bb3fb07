//! What the engine and the parts below it all use.

use super::availability::Availability;
use super::exclusive::GpuLock;
use super::hazards::Hazards;
use crate::cupti::CuptiParts;
use crate::cupti::library::Library;
use crate::os::leak;
use crate::process::Context;
use crate::queue::host_queues::HostQueues;
use cupti_sys::counters::{Api, Error};
use cupti_sys::driver::Driver;
use std::sync::OnceLock;

/// NVIDIA's libraries, and the guards against spoiling the program.
pub struct Shared {
    pub context: &'static Context,
    pub queues: &'static HostQueues,
    pub library: &'static Library,
    pub driver: Driver,
    /// Loaded at the first launch that is wanted.
    api: OnceLock<Result<&'static Api, Error>>,
    pub hazards: &'static Hazards,
    pub availability: &'static Availability,
    pub lock: GpuLock,
}

impl Shared {
    pub fn new(cupti: &CuptiParts, driver: Driver) -> Self {
        let CuptiParts { context, queues, library, calls, .. } = *cupti;
        let hazards = leak(Hazards::classify(&library.cupti, calls));
        let availability =
            leak(Availability::new(&context.lifecycle, context.settings.metrics_timeout));
        let lock = GpuLock::new(cupti, hazards, availability);
        Self { context, queues, library, driver, api: OnceLock::new(), hazards, availability, lock }
    }

    pub fn api(&self) -> Result<&'static Api, Error> {
        self.api.get_or_init(|| Api::open(&self.library.cupti)).clone()
    }
}
