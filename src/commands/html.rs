use super::loading::{Folds, load};
use crate::destination::Output;
use crate::errors::{FAILURE, say};
use crate::html::{self, Samples};
use crate::newest::or_newest;
use crate::results::PerRank;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of runs or of single processes, or profile.tally files [default: the newest results
    /// here]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    folds: Folds,
}

pub fn run(Arguments { folders, output, folds }: Arguments) -> Result<u8> {
    let output = Output::new(output, &html::is_report)?;
    let folders = or_newest(folders);
    let (mut per_rank, mut files) = (PerRank::default(), BTreeMap::new());
    let mut results = load(&folders, None, &folds, |file, profile| {
        per_rank.add(profile);
        files.extend(profile.processes.iter().map(|it| (it.id.clone(), file.to_owned())));
        true
    })?;
    ensure!(!results.profile.processes.is_empty(), "no profile can be read");
    results.spread = per_rank.spread(&results.profile);
    let samples = Samples::read(&results.profile.processes, &files);
    output.write(|mut out| html::write(&results, &samples, &mut out))?;
    if !output.is_stdout() {
        say(format!("wrote {output}"));
    }
    Ok(if results.unreadable.is_empty() { 0 } else { FAILURE })
}
