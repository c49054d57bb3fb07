//! Idle time, steps and findings.

mod gaps;
mod program;
mod steps;
#[path = "../support/mod.rs"]
mod support;
