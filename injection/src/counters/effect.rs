//! Whether a kernel that is being replayed has had its effect on memory just now.
//!
//! The launch call that waits for the replay needs to know that, however the replay ends.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const UNDONE: u64 = 1;
const ABANDONED: u64 = 2;
const STEP: u64 = 4;

pub const STALLED: &str = "CUPTI stopped answering while it read counters";

/// What the worker and the launch call share: the number of steps begun, over those two flags.
#[derive(Default)]
pub struct KernelEffect(AtomicU64);

/// One value of an [`KernelEffect`], which changes with each step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EffectStep(u64);

impl KernelEffect {
    /// For the worker, before each step that changes memory or uses the launch's arguments, and
    /// once the kernel has been launched again. It fails if the launch call has stopped waiting.
    pub fn step(&self, is_undone: bool) -> Result<(), &'static str> {
        let flag = if is_undone { UNDONE } else { 0 };
        let next = |state: u64| (state & ABANDONED == 0).then_some((state & !UNDONE) + STEP + flag);
        self.0.fetch_update(SeqCst, SeqCst, next).map(drop).or(Err(STALLED))
    }

    pub fn progress(&self) -> EffectStep {
        EffectStep(self.0.load(SeqCst))
    }

    /// Forbids further steps, unless one has begun `since`.
    pub fn abandon(&self, since: EffectStep) -> bool {
        self.0.compare_exchange(since.0, since.0 | ABANDONED, SeqCst, SeqCst).is_ok()
    }

    /// Whether memory may differ from what one run of the kernel leaves.
    pub fn is_undone(&self) -> bool {
        self.0.load(SeqCst) & UNDONE != 0
    }
}
