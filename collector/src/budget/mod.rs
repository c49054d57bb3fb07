//! Timing only some kernels, and knowing what timing costs. `docs/running.md` has the method.

pub mod cost;
pub mod pace;
mod planner;
pub mod units;

pub use planner::{Feedback, Plan, Planner, Wanted};
pub use units::{MIN_LAUNCHES_IN_UNIT, Units};
