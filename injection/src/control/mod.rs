//! Carries out what the program or `kerntally ctl` asks of a running profile.

pub mod pause;
mod remote;
pub mod requests;
pub mod service;
pub mod snapshots;
