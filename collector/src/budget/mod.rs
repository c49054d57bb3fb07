//! Timing only some kernels, and knowing what timing costs. `docs/running.md` has the method.

pub mod cost;
pub mod pace;
mod planner;

pub use planner::{Feedback, Plan, Planner, Wanted};
