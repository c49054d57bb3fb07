//! The functions of libc that end a process, start a program or set a signal's action. Ours take
//! their place only when the library is preloaded.
//!
//! Most may run after `vfork` or in a signal handler, and so neither lock nor allocate.

mod environment;
mod exec;
mod exit;

mod shell;
mod signal;

pub use environment::remember;
