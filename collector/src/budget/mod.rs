//! Timing only some kernels, and knowing what timing costs. `docs/budget.md` has the method.

pub mod cost;
pub mod pace;
mod planner;

pub use planner::{Feedback, Plan, Planner, Wanted};
