//! Saves and restores the program's memory around the passes over a kernel.

use super::shared::Shared;
use crate::os::procfs::available_host_bytes;
use cupti_sys::counters::Checkpoint;
use cupti_sys::driver::CUcontext;
use std::time::{Duration, Instant};

/// The driver wipes freed memory in the background, and DRAM's counters see that. An H200 wipes
/// about 400 bytes a nanosecond.
const WIPED_BYTES_IN_NS: u64 = 150;
/// How long a thread that is filling pinned memory gets to finish, and the time between looks.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const SETTLE_STEP: Duration = Duration::from_millis(2);
/// That time before a trial restore, which has no run of the kernel before it to show a writer up.
const TRIAL_SETTLE_STEP: Duration = Duration::from_millis(250);

/// A restore that fails may be half done, and only a whole one mends that.
const RESTORE_TRIES: u32 = 3;

const PINNED_CHANGES: &str =
    "it or another thread writes pinned host memory, which a replay would undo";

/// A copy of a context's memory, and a fingerprint of the part that the host can write.
pub struct MemoryCheckpoint {
    shared: &'static Shared,
    checkpoint: Checkpoint,
    fingerprint: u64,
    bytes_on_device: u64,
}

impl MemoryCheckpoint {
    /// `context` must be current and idle, with other threads kept out until this is freed.
    pub fn new(
        shared: &'static Shared,
        context: CUcontext,
        has_trial: bool,
    ) -> Result<Self, String> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        let status = unsafe { shared.driver.cuMemGetInfo_v2(&mut free, &mut total) };
        shared.driver.check("cuMemGetInfo", status).map_err(|error| error.to_string())?;
        let (free, used) = (free as u64, total.saturating_sub(free) as u64);
        if used.saturating_sub(free) > available_host_bytes().unwrap_or(0) / 2 {
            return Err(
                "neither the GPU nor the host has room for a copy of the GPU's memory".into()
            );
        }
        // Only a benchmark comes late.
        if shared.context.settings.counted_range().is_none() {
            shared.hazards.pinned.find_earlier(&shared.driver)?;
        }
        let may_lose_writes = has_trial && !shared.hazards.pinned.is_empty();
        let step = if may_lose_writes { TRIAL_SETTLE_STEP } else { SETTLE_STEP };
        let (began, mut fingerprint) = (Instant::now(), shared.hazards.pinned.fingerprint()?);
        for looks in 1.. {
            std::thread::sleep(step);
            let last = std::mem::replace(&mut fingerprint, shared.hazards.pinned.fingerprint()?);
            if last == fingerprint {
                break;
            } else if looks > 1 && began.elapsed() > SETTLE_TIMEOUT {
                return Err(PINNED_CHANGES.into());
            }
        }
        let api = shared.api().map_err(|error| error.to_string())?;
        // SAFETY: `Replay` alone makes this, while the launch call that has that context current
        // waits and other threads are kept out.
        let checkpoint = unsafe { Checkpoint::save(api, context) };
        let checkpoint = checkpoint.map_err(|error| format!("memory cannot be saved: {error}"))?;
        Ok(Self { shared, checkpoint, fingerprint, bytes_on_device: used.min(free) })
    }

    /// It fails if a restore might lose a write to the host's memory.
    pub fn check_host_is_unchanged(&self) -> Result<(), String> {
        let is_unchanged = self.shared.hazards.pinned.fingerprint()? == self.fingerprint;
        if is_unchanged { Ok(()) } else { Err(PINNED_CHANGES.into()) }
    }

    /// After a failure, any part of memory may be as it was saved.
    pub fn restore(&mut self) -> Result<(), String> {
        let mut restored = self.checkpoint.restore();
        for _ in 1..RESTORE_TRIES {
            restored = restored.or_else(|_| self.checkpoint.restore());
        }
        restored.map_err(|error| format!("memory cannot be restored: {error}"))
    }

    /// Returns when the GPU will be quiet again.
    pub fn free(self) -> Instant {
        drop(self.checkpoint);
        Instant::now() + Duration::from_nanos(self.bytes_on_device / WIPED_BYTES_IN_NS)
    }
}
