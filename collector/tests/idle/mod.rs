//! Idle time, steps and findings.

mod gaps;
mod program;
mod steps;
