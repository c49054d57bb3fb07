//! Times `kerntally report` on a job of 1,024 ranks with 2,000 paths each: `cargo bench --bench merge`.

mod synthetic;

use anyhow::{Result, ensure};
use kerntally_collector::profile::file;
use nix::sys::resource::{UsageWho, getrusage};
use std::process::{Command, Stdio};
use std::time::Instant;

const RANKS: u32 = 1024;
const PATHS: u64 = 2000;

fn main() -> Result<()> {
    let (folder, mut profile) = (tempfile::tempdir()?, synthetic::profile(PATHS));
    profile.processes[0].ranks = Some(RANKS);
    for rank in 0..RANKS {
        let process = &mut profile.processes[0];
        (process.rank, process.id) = (Some(rank), format!("rank-{rank}"));
        let own = folder.path().join(&process.id);
        std::fs::create_dir(&own)?;
        std::fs::write(own.join(file::FILE_NAME), file::encode(&profile)?)?;
    }
    for by in ["path", "rank"] {
        let mut report = Command::new(env!("CARGO_BIN_EXE_kerntally"));
        report.args(["report", "--by", by]).arg(folder.path()).stdout(Stdio::null());
        let began = Instant::now();
        ensure!(report.status()?.success(), "the report failed");
        let megabytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024;
        println!(
            "by {by}: {RANKS} profiles of {} rows in {:.1?}, peak {megabytes} MB",
            profile.rows.len(),
            began.elapsed()
        );
    }
    Ok(())
}
