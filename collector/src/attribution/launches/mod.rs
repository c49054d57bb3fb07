//! Launches, from their call until their last operation.

pub mod graph_launch;
pub mod late_work;
pub mod lost;
pub mod origin;
pub mod pending;
