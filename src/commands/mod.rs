//! Each subcommand has its `Arguments` and a `run` that returns the exit status.

mod completions;
mod ctl;
mod demo;
mod diff;
mod doctor;
mod env;
mod html;
mod import;
mod inject;
mod loading;
mod metrics;
mod report;
mod run;
mod serve;
mod timeline;
mod top;
mod workload;

use crate::launch;
use clap::{Parser, Subcommand};

/// GPU time per NVTX range of an unmodified CUDA program
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Profile a program, then show a table and write CSV files
    Run(run::Arguments),
    /// Merge and show the results in any number of folders
    Report(report::Arguments),
    /// Write an interactive report as one HTML file
    Html(html::Arguments),
    /// Watch a running job
    Top(top::Arguments),
    /// Compare runs, and fail if they got slower
    Diff(diff::Arguments),
    /// Give Prometheus the totals of a job as it runs
    Serve(serve::Arguments),
    /// Pause or resume a running job, or take a snapshot of it
    Ctl(ctl::Arguments),
    /// Make the same results from a report of Nsight Systems
    Import(import::Arguments),
    /// Write a Perfetto trace of a run that had --timeline
    Timeline(timeline::Arguments),
    /// List the hardware counters that a GPU offers
    Metrics(metrics::Arguments),
    /// Print shell commands that profile programs without a launcher
    Env(env::Arguments),
    /// Check the driver, GPUs, CUPTI and NVML, and profile one kernel
    Doctor(doctor::Arguments),
    /// Profile a small built-in workload
    Demo(demo::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
    /// What `demo` and `doctor` profile
    #[command(hide = true)]
    Workload(workload::Arguments),
    /// What `run --nsys` has nsys start
    #[command(hide = true)]
    Inject(inject::Arguments),
    /// What `run` starts beside the program, to learn where a signal went
    #[command(hide = true)]
    Witness,
}

impl Command {
    /// Returns the exit status.
    pub fn run(self) -> anyhow::Result<u8> {
        match self {
            Self::Run(arguments) => run::run(arguments),
            Self::Report(arguments) => report::run(arguments),
            Self::Html(arguments) => html::run(arguments),
            Self::Top(arguments) => top::run(arguments),
            Self::Diff(arguments) => diff::run(arguments),
            Self::Serve(arguments) => serve::run(arguments),
            Self::Ctl(arguments) => ctl::run(arguments),
            Self::Import(arguments) => import::run(arguments),
            Self::Timeline(arguments) => timeline::run(arguments),
            Self::Inject(arguments) => inject::run(arguments),
            Self::Witness => launch::witness::serve().map(|()| 0).map_err(Into::into),
            Self::Metrics(arguments) => metrics::run(arguments),
            Self::Env(arguments) => env::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Demo(arguments) => demo::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
            Self::Workload(arguments) => workload::run(arguments),
        }
    }
}
