//! `libkerntally.so`: the part of kerntally that lives inside the profiled program.
//!
//! ```text
//! program's threads              drain thread                     writer thread
//! NVTX hooks ───┐
//! launch hooks ─┴► a ring for each thread ─┐
//! CUPTI's thread ─► batches ───────────────┴► Collector ─► Profile ─► profile.tally
//!       ▲
//!   flush thread
//! ```
//!
//! The program comes first: no panic leaves an entry point, no wait is unbounded, and nothing is
//! written to standard output.
//!
//! The modules are listed in layers. Each imports only from the layers before its own.

mod os;

mod process;

mod queue;

mod thread_state;

mod repeats;

mod python;
mod shutdown;

mod cupti;

mod counters;
mod sampler;
mod save;

mod profiler;

mod control;
mod drain;

mod start;

mod entry;
