use super::loading::{self, Folds};
use crate::diff::gate::{Doubt, GateOutcome, Verdict};
use crate::diff::{Comparison, Input, Rules};
use crate::errors::{FAILURE, is_closed_pipe};
use crate::html;
use crate::views::{Screen, diff};
use anyhow::{Result, ensure};
use regex_lite::Regex;
use std::collections::HashSet;
use std::io::{BufWriter, stdout};
use std::path::PathBuf;

const REGRESSION: u8 = 1;

#[derive(clap::Args)]
#[command(override_usage = "kerntally diff [OPTIONS] OLD NEW\n       \
    kerntally diff [OPTIONS] --old DIR... --new DIR...")]
pub struct Arguments {
    /// The folder of the old run, and that of the new one
    #[arg(value_names = ["OLD", "NEW"], num_args = 2, required_unless_present_any = ["old", "new"])]
    pair: Vec<PathBuf>,
    /// Several old runs, so that the noise from run to run is known
    #[arg(long, value_name = "DIR", num_args = 1.., requires = "new", conflicts_with = "pair")]
    old: Vec<PathBuf>,
    /// Several new runs
    #[arg(long, value_name = "DIR", num_args = 1.., requires = "old", conflicts_with = "pair")]
    new: Vec<PathBuf>,
    /// Exit with 1 if a step, or a major range or kernel, is slower by more than this, such as 5%,
    /// and beyond the noise; and with 2 if the runs cannot tell. A faster step passes
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// Judge only the GPU time of ranges and kernels, and not whole steps, for noisy hosts
    #[arg(long)]
    gpu_only: bool,
    /// The share of the GPU time that makes a range or kernel major
    #[arg(long, value_name = "PERCENT", value_parser = share, default_value = "1%")]
    min_share: f64,
    /// Only warn about these, where --fail-above would exit with 2
    #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',', requires = "fail_above")]
    allow: Vec<Doubt>,
    /// Compare only the ranges whose path matches, and the kernels directly in them
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Compare only this many levels of ranges
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    depth: Option<u16>,
    #[command(flatten)]
    folds: Folds,
    /// Show only N ranges and N kernels; 0 shows all [default: 15 in a table or Markdown, else all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[arg(long, value_enum, default_value_t)]
    format: diff::Format,
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let number = number.filter(|number| number.is_finite() && *number >= 0.0);
    number.map(|number| number / 100.0).ok_or("it must be a percentage, such as 5%".into())
}

fn share(text: &str) -> Result<f64, String> {
    Some(percent(text)?).filter(|&share| share < 1.0).ok_or("it must be below 100%".into())
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (old, new) = match arguments.pair.split_at_checked(1) {
        Some(pair) => pair,
        None => (&arguments.old[..], &arguments.new[..]),
    };
    let inputs = [load(old, &arguments.folds)?, load(new, &arguments.folds)?];
    let rules = Rules {
        threshold: arguments.fail_above,
        min_share: arguments.min_share,
        filter: arguments.filter,
        depth: arguments.depth.map_or(usize::MAX, usize::from),
        is_gpu_only: arguments.gpu_only,
    };
    let comparison = Comparison::of(&inputs, &rules);
    let verdict = Verdict::of(&comparison, &arguments.allow);
    let (screen, out) = (Screen::of(stdout()), BufWriter::new(stdout().lock()));
    let top = arguments.format.top(arguments.top);
    let shown = match arguments.format {
        diff::Format::Html => html::comparison::write(&comparison, &verdict, top, out),
        format => diff::show(&comparison, &verdict, format, top, screen, out),
    };
    match shown {
        Err(error) if !is_closed_pipe(&error) => return Err(error.into()),
        _ => {}
    }
    let is_unreadable = inputs.iter().flatten().any(|input| !input.results.unreadable.is_empty());
    Ok(match verdict.outcome {
        GateOutcome::Compared if is_unreadable => FAILURE,
        GateOutcome::Compared | GateOutcome::Passed => 0,
        GateOutcome::Failed => REGRESSION,
        GateOutcome::Refused => FAILURE,
    })
}

fn load(folders: &[PathBuf], folds: &Folds) -> Result<Vec<Input>> {
    let mut seen = HashSet::new();
    let load = |folder: &PathBuf| {
        let name = folder.display().to_string();
        let results = loading::load(std::slice::from_ref(folder), None, folds, |_, _| true)?;
        ensure!(!results.profile.processes.is_empty(), "no profile in {name} can be read");
        // A run that is named twice would look like two that agree.
        let is_new = results.profile.processes.iter().all(|it| seen.insert(it.id.clone()));
        ensure!(is_new, "{name} repeats a run of the same side");
        Ok(Input { name, results })
    };
    folders.iter().map(load).collect()
}
