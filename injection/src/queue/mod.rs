//! The way of a host event from the thread that made it to the drain thread.
//!
//! ```text
//! hook ─► EventProducer ─┬─► the thread's ring ──┬─► RingMerger ─► drain thread
//!                        └─► the overflow queue ─┘
//! ```

mod floods;
pub mod freeze;
pub mod host_queues;
pub mod losses;
pub mod merge;
pub mod producer;
pub mod record;
mod ring;
pub mod strings;
#[cfg(test)]
mod tests;
