//! How far the process has come on its way to the exit.

use crate::os::thread::Waker;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// One step of that way, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The program is ending, and its last kernels are being waited for.
    Ending = 1,
    Writing,
    Done,
}

/// The stage that has been reached, and the drain thread, which takes the process through the rest.
#[derive(Default)]
pub struct Lifecycle {
    /// 0 while the program runs.
    stage: AtomicU8,
    pub drain: Waker,
}

impl Lifecycle {
    pub fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) >= stage as u8
    }

    pub fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, AcqRel);
    }

    pub fn begin_ending(&self) {
        self.advance(Stage::Ending);
        self.drain.wake();
    }
}
