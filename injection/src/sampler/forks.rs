//! Keeps a `fork` from falling inside a sample. The child would inherit NVML's locks held, and
//! hang in its own first call to it.

use crate::os::panics;
use crate::os::wait::wait_until;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_millis(250);

static FORKS: AtomicU32 = AtomicU32::new(0);
static IS_SAMPLING: AtomicBool = AtomicBool::new(false);
/// A fork has waited in vain for the sample in progress, so later ones do not.
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// Waits a bounded time for the sample in progress.
pub fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    let may_go = || !IS_SAMPLING.load(SeqCst) || IS_STUCK.load(SeqCst);
    IS_STUCK.fetch_or(!panics::catch_panic(true, || wait_until(TIMEOUT, may_go)), SeqCst);
}

pub fn after_fork_in_parent() {
    let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

pub fn after_fork_in_child() {
    FORKS.store(0, SeqCst);
    IS_SAMPLING.store(false, SeqCst);
}

/// Returns `None` if the program did nothing but fork for a while.
pub fn between<R>(sample: impl FnOnce() -> R) -> Option<R> {
    let enter = || {
        IS_STUCK.store(false, SeqCst);
        IS_SAMPLING.store(true, SeqCst);
        let is_clear = FORKS.load(SeqCst) == 0;
        IS_SAMPLING.store(is_clear, SeqCst);
        is_clear
    };
    let result = wait_until(TIMEOUT, enter).then(sample);
    IS_SAMPLING.store(false, SeqCst);
    result
}
