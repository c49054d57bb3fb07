//! Hardware counters for the launches that want them. None of this exists until some are asked for.
//!
//! ```text
//! launch call ─ entry ─► is it wanted? ─► worker: keep other threads out, let the GPU go idle,
//!      │                                          turn timing off, save memory
//!   the kernel runs, as the program launched it
//!      └───────── exit ──────────────────► worker: for each pass, restore memory, empty the
//!                                                  cache and launch it again
//! ```
//!
//! CUPTI's own replay cannot empty the cache between passes before 13.4, and its saving of memory
//! then doubles a small kernel's DRAM traffic. Where one pass is enough, the program's launch is
//! it.

mod arming;
mod availability;
pub mod benchmark;
mod checkpoint;
mod effect;
mod engine;
mod exclusive;
mod gpu_context;
mod hazards;
mod hooks;
pub mod l2_flush;
mod memory_reader;
mod pass_schedule;
mod pinned;
pub mod queries;
mod relaunch;
mod replay;
mod shared;
mod slot;
mod turn;
mod worker;

pub use slot::CountersSlot;
