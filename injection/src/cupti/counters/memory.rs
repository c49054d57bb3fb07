//! Saves and restores the program's memory around the passes over a kernel.

use super::Counters;
use crate::hardware::available_host_bytes;
use cupti_sys::counters::Checkpoint;
use cupti_sys::driver::CUcontext;
use std::time::{Duration, Instant};

/// The driver wipes freed memory in the background, and DRAM's counters see that. An H200 wipes
/// about 400 bytes a nanosecond.
const WIPED_BYTES_IN_NS: u64 = 150;
/// How long a thread that is filling pinned memory gets to finish, and the time between looks.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const SETTLE_STEP: Duration = Duration::from_millis(2);

pub const PINNED_CHANGES: &str =
    "it or another thread writes pinned host memory, which a replay would undo";

pub struct Saved {
    counters: &'static Counters,
    checkpoint: Checkpoint,
    fingerprint: u64,
    bytes_on_device: u64,
}

impl Saved {
    /// `context` must be current and idle, with other threads kept out until this is freed.
    pub fn new(counters: &'static Counters, context: CUcontext) -> Result<Self, String> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        unsafe { counters.driver.cuMemGetInfo_v2(&mut free, &mut total) };
        let (free, used) = (free as u64, total.saturating_sub(free) as u64);
        if used.saturating_sub(free) > available_host_bytes().unwrap_or(0) / 2 {
            return Err(
                "neither the GPU nor the host has room for a copy of the GPU's memory".into()
            );
        }
        let (began, mut fingerprint) = (Instant::now(), counters.hazards.pinned.fingerprint());
        for looks in 1.. {
            std::thread::sleep(SETTLE_STEP);
            let last = std::mem::replace(&mut fingerprint, counters.hazards.pinned.fingerprint());
            if last == fingerprint {
                break;
            } else if looks > 1 && began.elapsed() > SETTLE_TIMEOUT {
                return Err(PINNED_CHANGES.into());
            }
        }
        let api = counters.api().map_err(|error| error.to_string())?;
        // SAFETY: the caller's promise, which holds as long as the program's launch call waits.
        let checkpoint = unsafe { Checkpoint::save(api, context) };
        let checkpoint = checkpoint.map_err(|error| format!("memory cannot be saved: {error}"))?;
        Ok(Self { counters, checkpoint, fingerprint, bytes_on_device: used.min(free) })
    }

    /// Whether a restore would lose no write to the host's memory.
    pub fn is_host_unchanged(&self) -> bool {
        self.counters.hazards.pinned.fingerprint() == self.fingerprint
    }

    pub fn restore(&mut self) -> Result<(), String> {
        self.checkpoint.restore().map_err(|error| format!("memory cannot be restored: {error}"))
    }

    /// Returns when the GPU will be quiet again.
    pub fn free(self) -> Instant {
        drop(self.checkpoint);
        Instant::now() + Duration::from_nanos(self.bytes_on_device / WIPED_BYTES_IN_NS)
    }
}
