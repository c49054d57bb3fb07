//! Makes a model's forward and backward passes the units of [`crate::repeats`]. Inside a repeat,
//! nothing is done for a module.

use super::{autograd, ranges};
use crate::os::thread;
use crate::repeats::{self, Wish};
use crate::thread_state::OwnShortcut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The thread whose pass began as a repeat, or 0.
#[unsafe(link_section = ".data.hot")]
static REPEATER: AtomicUsize = AtomicUsize::new(0);
#[unsafe(link_section = ".data.hot")]
static REPEATS_BACKWARD: AtomicBool = AtomicBool::new(false);
/// This step's forward pass was a repeat. The modules of its nodes are unknown, so only a repeat
/// can give their backward pass its ranges.
static OWES_REPEAT: AtomicBool = AtomicBool::new(false);
static HAS_RUN_BACKWARD: AtomicBool = AtomicBool::new(false);

/// A pass that is a unit.
pub struct Pass {
    is_repeat: bool,
    first_node: u64,
}

impl Pass {
    /// For the outermost module, whose ranges have just opened.
    pub fn forward(module: usize) -> Option<Self> {
        if HAS_RUN_BACKWARD.swap(false, Relaxed) {
            OWES_REPEAT.store(false, Relaxed);
        }
        Self::begin(module, Wish::Either)
    }

    pub fn backward() -> Option<Self> {
        HAS_RUN_BACKWARD.store(true, Relaxed);
        let pass = Self::begin(0, if owe_a_repeat() { Wish::Repeat } else { Wish::Recorded })?;
        REPEATS_BACKWARD.store(pass.is_repeat, Relaxed);
        Some(pass)
    }

    fn begin(name: usize, wish: Wish) -> Option<Self> {
        // Another tool would miss the modules.
        let own = OwnShortcut::get().filter(|_| ranges::are_only_ours())?;
        let is_repeat = own.with(|state| repeats::begin_pass(state, name as u64, wish))?;
        if is_repeat {
            REPEATER.store(thread::pointer(), Relaxed);
        }
        Some(Self { is_repeat, first_node: autograd::next_number() })
    }

    /// Its ranges have just closed.
    pub fn end(self) {
        if self.is_repeat {
            REPEATER.store(0, Relaxed);
            REPEATS_BACKWARD.store(false, Relaxed);
            OWES_REPEAT.fetch_or(autograd::next_number() != self.first_node, Relaxed);
        }
        OwnShortcut::get().and_then(|own| own.with(repeats::end));
    }
}

/// Whether the calling thread works for a pass that began as a repeat.
#[inline(always)]
pub fn is_repeating() -> bool {
    let repeater = REPEATER.load(Relaxed);
    repeater != 0 && (repeater == thread::pointer() || is_helping())
}

#[inline(never)]
fn is_helping() -> bool {
    REPEATS_BACKWARD.load(Relaxed) && autograd::running_node().is_some()
}

pub fn owe_a_repeat() -> bool {
    OWES_REPEAT.load(Relaxed)
}

pub fn after_fork() {
    REPEATER.store(0, Relaxed);
}
