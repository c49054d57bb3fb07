//! Makes a model's forward and backward passes the units of [`crate::repeats`]. Inside a repeat,
//! nothing is done for a module.

use super::places::Name;
use super::{autograd, ranges};
use crate::os::hints::rarely;
use crate::os::thread;
use crate::repeats::{self, Wish};
use crate::thread_state::with_either_shortcut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// The thread whose pass began as a repeat, or 0.
#[unsafe(link_section = ".data.hot")]
static REPEATER: AtomicUsize = AtomicUsize::new(0);
#[unsafe(link_section = ".data.hot")]
static REPEATS_BACKWARD: AtomicBool = AtomicBool::new(false);
/// A step's forward pass was a repeat. The modules of its nodes are unknown, so only a repeat can
/// give their backward pass its ranges.
static OWES_REPEAT: AtomicBool = AtomicBool::new(false);
/// A step begins at a forward pass that follows a backward one. This is a hash of the names of its
/// passes that made nodes.
static STEP_NAME: AtomicU64 = AtomicU64::new(0);
static BACKWARDS_IN_STEP: AtomicU32 = AtomicU32::new(0);
/// The thread and the number of the step's first node.
#[unsafe(link_section = ".data.hot")]
static FIRST_NODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];
/// For how many more steps no forward pass is a repeat.
static TANGLED_STEPS: AtomicU32 = AtomicU32::new(0);

/// With more backward passes than this, the step's forward one is taken to be long past.
const MAX_BACKWARDS: u32 = 8;
const STEPS_AFTER_TANGLE: u32 = 4096;

/// A pass that is a unit.
pub struct Pass {
    name: u64,
    is_repeat: bool,
    first_node: u64,
}

fn begin_step() {
    OWES_REPEAT.store(false, Relaxed);
    STEP_NAME.store(0, Relaxed);
    BACKWARDS_IN_STEP.store(0, Relaxed);
    FIRST_NODE[0].store(autograd::thread_id(), Relaxed);
    FIRST_NODE[1].store(autograd::next_number(), Relaxed);
    TANGLED_STEPS.store(TANGLED_STEPS.load(Relaxed).saturating_sub(1), Relaxed);
}

/// For a node that is running. In a GAN or a pipeline it can be from an earlier step, whose forward
/// pass must then not be a repeat.
#[inline(always)]
pub fn check_node(thread: u64, number: u64) {
    if rarely(number < FIRST_NODE[1].load(Relaxed) && thread == FIRST_NODE[0].load(Relaxed)) {
        TANGLED_STEPS.store(STEPS_AFTER_TANGLE, Relaxed);
        repeats::stop();
    }
}

impl Pass {
    /// For the outermost module, whose ranges have just opened.
    pub fn forward(name: Name) -> Option<Self> {
        if BACKWARDS_IN_STEP.load(Relaxed) > 0 {
            begin_step();
        }
        let name = name.as_ptr().addr() as u64;
        let is_tangled = TANGLED_STEPS.load(Relaxed) > 0;
        Self::begin(name, if is_tangled { Wish::Recorded } else { Wish::Either })
    }

    pub fn backward() -> Option<Self> {
        if BACKWARDS_IN_STEP.fetch_add(1, Relaxed) == MAX_BACKWARDS {
            begin_step();
        }
        let wish = if owe_a_repeat() { Wish::Repeat } else { Wish::Recorded };
        let pass = Self::begin(!STEP_NAME.load(Relaxed), wish)?;
        REPEATS_BACKWARD.store(pass.is_repeat, Relaxed);
        Some(pass)
    }

    fn begin(name: u64, wish: Wish) -> Option<Self> {
        // Another tool would miss the modules.
        ranges::are_only_ours().then_some(())?;
        let is_repeat = with_either_shortcut(|state| repeats::begin_pass(state, name, wish))?;
        if is_repeat {
            REPEATER.store(thread::pointer(), Relaxed);
        }
        Some(Self { name, is_repeat, first_node: autograd::next_number() })
    }

    /// Its ranges have just closed.
    pub fn end(self) {
        if autograd::next_number() != self.first_node {
            STEP_NAME.store(STEP_NAME.load(Relaxed).rotate_left(7) ^ self.name, Relaxed);
            OWES_REPEAT.fetch_or(self.is_repeat, Relaxed);
        }
        if self.is_repeat {
            REPEATER.store(0, Relaxed);
            REPEATS_BACKWARD.store(false, Relaxed);
        }
        with_either_shortcut(repeats::end);
    }
}

/// Whether the calling thread works for a pass that began as a repeat, even if that was cut.
#[inline(always)]
pub fn skips_modules() -> bool {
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
