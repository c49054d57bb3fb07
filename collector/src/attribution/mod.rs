//! Ties each GPU operation to the ranges that launched it. `docs/ranges.md` has the rules.
//!
//! ```text
//! host events ─► naming ─► threads ─► a RangeContext ─► launches, or graphs
//! operations ─────────────────────────────────────────► launches ─► tally
//! ```

mod benchmark;
mod budget;
mod busy;
mod code;
mod collector;
mod fences;
mod graphs;
mod idle;
mod launches;
mod migrations;
mod naming;
mod overlap;
mod ranges;
mod readings;
mod recording_period;
mod tally;
mod timeline_writer;
mod tree;
mod xla;

pub use collector::Collector;
