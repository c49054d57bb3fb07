//! Timing only some kernels, and knowing what timing costs. `docs/budget.md` has the method.

pub mod cost;
mod planner;

pub use planner::{Feedback, Planner, TimingPlan};
