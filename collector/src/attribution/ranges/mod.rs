//! The ranges that are open on each thread, and their calls.

pub mod call;
mod open_range;
pub mod stack;
pub mod start;
pub mod threads;
