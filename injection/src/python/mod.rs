//! Finds out where in a Python program a launch comes from: its lines, its functions, PyTorch's
//! module, and the task that is running.
//!
//! All of it happens on the launching thread, which may not hold the GIL. So nothing here calls
//! into Python, and what it remembers of Python's objects is only ever compared.

pub mod files;
pub mod interpreter;
pub mod lines;
pub mod tasks;
pub mod torch;

use crate::thread_state::Connect;
use kerntally_collector::budget::Units;
use kerntally_collector::event::source::Source;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Something that is done at each launch, once Python has asked for it.
#[derive(Clone, Copy)]
pub enum Feature {
    /// These two also give kernels their lines.
    Functions = 1,
    Torch = 2,
    Tasks = 4,
}

#[unsafe(link_section = ".data.hot")]
pub static FEATURES: AtomicU8 = AtomicU8::new(0);

impl Feature {
    #[inline(always)]
    pub fn is_on(self) -> bool {
        FEATURES.load(Relaxed) & self as u8 != 0
    }

    pub fn turn_on(self) {
        FEATURES.fetch_or(self as u8, SeqCst);
    }

    pub fn turn_off(self) {
        FEATURES.fetch_and(!(self as u8), SeqCst);
    }
}

/// Whether launches must call [`before_launch`].
#[inline(always)]
pub fn is_on() -> bool {
    FEATURES.load(Relaxed) != 0
}

/// A repeat's launches never reach [`before_launch`], which only a pass makes up for.
pub fn allows(units: Units) -> bool {
    FEATURES.load(Relaxed) & !(u8::from(units == Units::Passes) * Feature::Torch as u8) == 0
}

/// Brings the thread's ranges up to date for a launch, and records where that comes from.
/// Lines matter only for one that `is_timed`.
#[inline(always)]
pub fn before_launch(connect: Connect, is_timed: bool) {
    if !is_timed && FEATURES.load(Relaxed) == Feature::Torch as u8 {
        torch::place_launch(connect, false);
    } else {
        follow_all(connect, is_timed);
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn follow_all(connect: Connect, is_timed: bool) {
    if Feature::Tasks.is_on() {
        tasks::follow(connect);
    }
    let source = if Feature::Torch.is_on() {
        torch::place_launch(connect, is_timed)
    } else if is_timed && Feature::Functions.is_on() {
        lines::read(connect, lines::Search::default(), std::iter::empty()).source
    } else {
        Source::default()
    };
    let functions = if Feature::Functions.is_on() { lines::functions(connect) } else { 0 };
    lines::record(connect, source, functions);
}

/// A range that the last launch has left open must not seem to be around the capture.
pub fn before_capture(connect: Connect) {
    if Feature::Torch.is_on() {
        torch::place_launch(connect, false);
    }
}

/// For when the interpreter begins to exit, after which it frees other threads' frames.
pub fn stop() {
    FEATURES.store(0, SeqCst);
    interpreter::stop();
}

pub fn after_fork() {
    interpreter::after_fork();
    lines::after_fork();
    tasks::after_fork();
    torch::passes::after_fork();
}
