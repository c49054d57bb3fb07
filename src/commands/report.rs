use super::loading::{Folds, load};
use crate::errors::{FAILURE, is_closed_pipe};
use crate::newest::or_newest;
use crate::results::{PerRank, Results};
use crate::views::{self, By, Options, Screen, nsight};
use anyhow::{Context, Result, bail, ensure};
use kerntally_collector::output::{RESULT_FILES, write_results};
use kerntally_collector::profile::Process;
use std::io::{BufWriter, stdout};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of runs or of single processes, or profile.tally files [default: the newest results
    /// here]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Only this attempt of a job that was run with --append [default: all; by rank, the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Also write the merged CSV files and run.json in this folder, which must not have any
    #[arg(short, long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    folds: Folds,
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    if let Some(folder) = &arguments.output {
        check_merged(folder)?;
    }
    arguments.folders = or_newest(arguments.folders);
    let options = &arguments.options;
    let (mut per_thread, mut per_rank) = (nsight::PerThread::default(), PerRank::default());
    let mut results =
        load(&arguments.folders, arguments.attempt, &arguments.folds, |_, profile| {
            let is_wanted = |process: &Process| {
                arguments.attempt.is_none_or(|n| process.attempt.unwrap_or(1) == n)
            };
            if !profile.processes.iter().all(is_wanted) {
                return false;
            }
            if options.report == Some(views::Report::NvtxKernSum) {
                per_thread.add(profile);
            } else if options.by == By::Rank {
                per_rank.add(profile);
            }
            true
        })?;
    if options.by == By::Rank {
        results.spread = per_rank.spread(&results.profile);
    }
    if let Some(attempt) = arguments.attempt {
        ensure!(!results.profile.processes.is_empty(), "no process is from attempt {attempt}");
    }
    if !results.profile.processes.is_empty() {
        if let Some(folder) = &arguments.output {
            write_merged(folder, &results)?;
        }
        let out = BufWriter::new(stdout().lock());
        views::check(options, &results.profile)?;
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

/// Even our own files stay, since they may be all that is left of another run.
fn check_merged(folder: &Path) -> Result<()> {
    ensure!(folder != Path::new("-"), "-o names a folder; for standard output, use --format");
    if let Some(file) = RESULT_FILES.iter().find_map(|file| file.find(folder)) {
        bail!("{} exists; name another folder with -o", file.display());
    }
    Ok(())
}

fn write_merged(folder: &Path, results: &Results) -> Result<()> {
    let mut files = RESULT_FILES.into_iter().filter(|file| file.is_written_for(&results.profile));
    files
        .try_for_each(|file| file.check(folder).map(drop))
        .and_then(|()| std::fs::create_dir_all(folder))
        .and_then(|()| write_results(folder, &results.profile, &results.run))
        .with_context(|| format!("cannot write the merged files in {}", folder.display()))
}
