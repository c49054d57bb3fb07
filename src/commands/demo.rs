use super::workload::{self, Workload};
use crate::flags::Flags;
use crate::launch::with_signals_blocked;
use crate::results::Results;
use crate::views::{self, Options, Screen};
use anyhow::Result;
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::Profile;
use std::io::{Write, stdout};

/// The result of this demo on a real GPU, for machines that have none.
const RECORDED: &[u8] = include_bytes!("demo.tally");
const WORKLOAD: &str = "50 steps shaped like a training loop, with kernels that spin for set times";

#[derive(clap::Args)]
#[command(after_help = "The results are kept only if -o names a folder.")]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let settings = arguments.flags.resolve()?;
    let mut out = stdout().lock();
    let start_driver = || anyhow::Ok(crate::gpu::open_driver_unprofiled()?.initialise()?);
    let results = match with_signals_blocked(start_driver) {
        Ok(()) => {
            writeln!(out, "Profiling {WORKLOAD}.\n")?;
            workload::profile(Workload::Training, &arguments.flags, settings)?
        }
        Err(error) => {
            let results = Results::from(Profile::from_iter([profile_file::decode(RECORDED)?]));
            let device =
                results.profile.processes.iter().flat_map(|process| &process.devices).next();
            let gpu = device.and_then(|device| device.name.as_deref()).unwrap_or("GPU");
            writeln!(out, "No GPU can be used here: {error}.")?;
            writeln!(
                out,
                "This profile was NOT measured now. It was recorded on an {gpu}, from\n{WORKLOAD}.\n"
            )?;
            results
        }
    };
    views::show(&results, &Options::default(), Screen::of(stdout()), out)?;
    Ok(0)
}
