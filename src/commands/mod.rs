//! Each subcommand has its `Arguments` and a `run` that returns the exit status.

pub mod completions;
pub mod ctl;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod env;
pub mod html;
pub mod import;
pub mod inject;
pub mod metrics;
pub mod report;
pub mod run;
pub mod serve;
pub mod timeline;
pub mod top;
pub mod workload;
