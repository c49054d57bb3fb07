//! The libcupti that is in use, and the calls into it that need no subscription.

use super::versions::Version;
use crate::process::Warnings;
use cupti_sys::DeviceInfo;
use cupti_sys::cupti::{CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, Cupti};
use cupti_sys::driver::Driver;
use kerntally_collector::profile;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// One loaded copy of CUPTI, what has gone wrong with it, and the driver beside it.
pub struct Library {
    pub cupti: Cupti,
    /// Asked once, since each call into CUPTI 13.2 is slow.
    pub version: Version,
    pub description: profile::Cupti,
    /// Listed by the flush thread, once the program has a context.
    pub devices: OnceLock<Vec<DeviceInfo>>,
    /// Calls to CUPTI that failed, so that records may be missing which no other count has.
    pub errors: AtomicU64,
    /// CUPTI has had a fatal error, and must not be called again.
    has_failed: AtomicBool,
    driver: OnceLock<Option<Driver>>,
    pub warnings: &'static Warnings,
}

impl Library {
    pub fn new(cupti: Cupti, path: &Path, warnings: &'static Warnings) -> Self {
        Self {
            version: Version(cupti.api_version()),
            description: profile::Cupti {
                library: path.display().to_string(),
                version: cupti.release(),
            },
            cupti,
            devices: OnceLock::new(),
            errors: 0.into(),
            has_failed: false.into(),
            driver: OnceLock::new(),
            warnings,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub fn give_up(&self) {
        self.has_failed.store(true, SeqCst);
    }

    pub fn count_error(&self, what: &str, reason: &str) {
        self.errors.fetch_add(1, SeqCst);
        self.warnings.warn(format!("CUPTI failed to {what} ({reason}), so some may be missing"));
    }

    pub fn driver(&self) -> Option<&Driver> {
        self.driver.get_or_init(|| Driver::open().ok()).as_ref()
    }

    /// The caller must have the flush thread's turn, and be inside no CUPTI callback.
    pub fn flush(&self, is_forced: bool) -> Result<(), String> {
        if self.has_failed() {
            return Ok(());
        }
        let flags = if is_forced { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED } else { 0 };
        // SAFETY: takes no pointer.
        self.cupti.check(unsafe { self.cupti.cuptiActivityFlushAll(flags) })
    }
}
