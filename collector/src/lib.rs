//! Events in, profile out.
//!
//! [`Collector`] is a deterministic function from a stream of [`event::Event`]s to a
//! [`profile::Profile`]. This crate knows nothing of CUDA, threads or the terminal.
//!
//! The modules are listed in layers. Each imports only from the layers before its own.

#![forbid(unsafe_code)]

pub mod base;

pub mod environment;

pub mod event;
pub mod settings;

pub mod budget;
pub mod metrics;
pub mod profile;

pub mod files;

mod attribution;
pub mod output;

pub use attribution::Collector;
