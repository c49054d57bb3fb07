//! Spares a pause's ranges the clock, which is a third of their cost.
//!
//! A pause needs only their order, so that the right ones are open at its end. So the first thread
//! may stamp its pushes and pops with a moment that has been *frozen*. A record of any other thread
//! thaws it. A frozen stamp is therefore later than any record that came before it.

use crate::os::clock::Clock;
use crate::os::hints::rarely;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

const THAWED: u64 = 0;
/// The clock is being read.
const FREEZING: u64 = 1;

#[unsafe(link_section = ".data.hot")]
static TICKS: AtomicU64 = AtomicU64::new(THAWED);

/// Call it from one thread, and only while no launch is recorded.
pub fn freeze(clock: &Clock) {
    TICKS.store(FREEZING, SeqCst);
    let _ = TICKS.compare_exchange(FREEZING, clock.ticks(), SeqCst, Relaxed);
}

/// Call it after reading the clock for a record.
#[inline(always)]
pub fn thaw() {
    if rarely(TICKS.load(Relaxed) != THAWED) {
        TICKS.store(THAWED, Relaxed);
    }
}

#[inline(always)]
pub fn frozen_ticks() -> Option<u64> {
    Some(TICKS.load(Relaxed)).filter(|&ticks| ticks > FREEZING)
}
