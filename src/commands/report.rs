use crate::views::{self, Options, Screen, nsight};
use crate::{FAILURE, is_closed_pipe, results, say};
use anyhow::Result;
use std::io::{BufWriter, stdout};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of runs or of single processes, or profile.tally files
    #[arg(value_name = "DIR", default_value = kerntally_collector::settings::DEFAULT_OUTPUT)]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let options = &arguments.options;
    let mut per_thread = nsight::PerThread::default();
    let results = results::load(&results::find(&arguments.folders)?, |profile| {
        if options.report == Some(nsight::Report::NvtxKernSum) {
            per_thread.add(profile);
        }
    });
    results.unreadable.iter().for_each(say);
    if !results.profile.processes.is_empty() {
        let out = BufWriter::new(stdout().lock());
        options.check_collected(&results.profile)?;
        let screen = Screen::of(stdout());
        let shown = match options.report {
            Some(report) => nsight::show(&results, report, &per_thread, options, screen, out),
            None => views::show(&results, options, screen, out),
        };
        match shown {
            Err(error) if !is_closed_pipe(&error) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(if results.unreadable.is_empty() { 0 } else { FAILURE })
}
