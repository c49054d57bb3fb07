//! Gets the results written before the process ends, by an exit or by a signal.

pub mod exit;
pub mod fatal_signal;
pub mod signals;
