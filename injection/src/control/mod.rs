//! Control of a running profile, by the program or from outside.

mod activation;
mod api;
mod python;
mod remote;
mod service;
mod toggle;

pub use activation::{apply_choices, is_deactivated, is_left_to_parent, is_unsaved};
pub use service::{Control, start};
pub use toggle::RequestedFlag;

use crate::deadline::{Deadline, wait_until};
use crate::recorder::{Recorder, Stage};
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

/// As `include/kerntally.h` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    Ok,
    Off,
    TimedOut,
    Invalid,
    Failed,
}

impl Status {
    fn in_time(is_done: bool) -> Self {
        if is_done { Self::Ok } else { Self::TimedOut }
    }

    /// This, unless all is well.
    fn and(self, next: Self) -> Self {
        if self == Self::Ok { next } else { self }
    }
}

/// Waits until the kernels that have been launched are in the totals, without synchronising
/// anything. Returns false if some were still running at the timeout.
fn wait_for_kernels(recorder: &Recorder, timeout: Duration) -> bool {
    /// Even with no time to wait for kernels, there is time to collect those that have ended.
    const MIN_LOOKS: u32 = 3;
    const LOOK_TIMEOUT: Duration = Duration::from_secs(1);
    const MAX_REST: Duration = Duration::from_millis(20);
    let (moment, began) = (recorder.clock.now(), Instant::now());
    let wait = |is_done: &dyn Fn() -> bool| {
        wait_until(LOOK_TIMEOUT, || is_done() || recorder.has_reached(Stage::Ending)) && is_done()
    };
    let mut deadline = Deadline::after(timeout);
    for looks in 1.. {
        let has_flushed = recorder.tracer().is_none_or(|tracer| {
            let ticket = tracer.flusher.ask();
            wait(&|| tracer.flusher.has_served(ticket))
        });
        let flushed = recorder.clock.now();
        recorder.wake_drain();
        let has_drained = wait(&|| recorder.control.drained.load(Acquire) >= flushed.0);
        if has_flushed && has_drained && recorder.control.settled.load(Acquire) >= moment.0 {
            return true;
        }
        let is_over = recorder.has_reached(Stage::Ending) || crate::guard::has_panicked();
        if is_over || (deadline.has_passed() && looks >= MIN_LOOKS) {
            break;
        }
        std::thread::sleep(MAX_REST.min(began.elapsed() / 10));
    }
    false
}
