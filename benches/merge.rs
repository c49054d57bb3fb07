//! Times `kerntally report` on large jobs: `cargo bench --bench merge`.

mod synthetic;

use anyhow::{Result, ensure};
use kerntally_collector::files::profile_file;
use kerntally_collector::profile::RangeId;
use nix::sys::resource::{UsageWho, getrusage};
use std::process::{Command, Stdio};
use std::time::Instant;

const MODEL_PATHS: u64 = 2000;

fn main() -> Result<()> {
    // The peak is over all runs so far, so the smallest comes first.
    merge(1024, MODEL_PATHS, true, &["path", "rank"])?;
    merge(16, 96_000, false, &["path"])
}

fn merge(ranks: u32, paths: u64, shares_names: bool, views: &[&str]) -> Result<()> {
    let (folder, mut profile) = (tempfile::tempdir()?, synthetic::profile(MODEL_PATHS));
    // A model of that many paths would fold, so a smaller one is repeated under other names.
    let model = profile.rows.clone();
    for copy in 1..paths / MODEL_PATHS {
        let offset = profile.rows.len() as u32;
        profile.rows.extend(model.iter().cloned().map(|mut row| {
            row.parent = row.parent.map(|parent| RangeId(parent.0 + offset));
            row.label.domain = format!("copy {copy}");
            row
        }));
    }
    profile.processes[0].ranks = Some(ranks);
    for rank in 0..ranks {
        let process = &mut profile.processes[0];
        (process.rank, process.id) = (Some(rank), format!("rank-{rank}"));
        let own = folder.path().join(&process.id);
        if !shares_names {
            // Each rank's names end in a letter of its own, which no pattern joins.
            for row in &mut profile.rows {
                row.label.name.push(char::from(b'g' + rank as u8));
            }
        }
        std::fs::create_dir(&own)?;
        std::fs::write(own.join(profile_file::FILE_NAME), profile_file::encode(&profile)?)?;
    }
    let rows = std::mem::take(&mut profile).rows.len();
    for by in views {
        let mut report = Command::new(env!("CARGO_BIN_EXE_kerntally"));
        report.args(["report", "--by", by]).arg(folder.path()).stdout(Stdio::null());
        let began = Instant::now();
        ensure!(report.status()?.success(), "the report failed");
        let megabytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024;
        let time = began.elapsed();
        println!("by {by}: {ranks} profiles of {rows} rows in {time:.1?}, peak {megabytes} MB");
    }
    Ok(())
}
