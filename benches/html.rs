//! Times `kerntally html` on 20,000 paths, and Chromium on the result: `cargo bench --bench html`.

mod synthetic;

use anyhow::{Context, Result, ensure};
use kerntally_collector::files::profile_file;
use nix::unistd::geteuid;
use std::process::Command;
use std::time::{Duration, Instant};

const PATHS: u64 = 20_000;
const ROUNDS: usize = 5;

/// The median.
fn time(command: &mut Command) -> Result<Duration> {
    let mut once = || {
        let began = Instant::now();
        let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(began.elapsed())
    };
    let mut times = (0..ROUNDS).map(|_| once()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[ROUNDS / 2])
}

fn main() -> Result<()> {
    let (folder, profile) = (tempfile::tempdir()?, synthetic::profile(PATHS));
    let path = |name| folder.path().join(name);
    std::fs::write(path(profile_file::FILE_NAME), profile_file::encode(&profile)?)?;
    std::fs::write(path("empty.html"), "")?;
    let mut html = Command::new(env!("CARGO_BIN_EXE_kerntally"));
    let written = time(html.args(["html", "."]).current_dir(&folder))?;
    let megabytes = path("report.html").metadata()?.len() as f64 / 1e6;
    println!("{} rows: {megabytes:.1} MB written in {written:.2?}", profile.rows.len());
    for page in ["report.html", "empty.html"] {
        let mut browser = Command::new("chromium");
        browser.args(["--headless", "--window-size=1400,900", "--screenshot", "--no-first-run"]);
        browser.args(["--disable-background-networking", "--disable-component-update"]);
        // Chromium does not start as root with its sandbox.
        browser.args(geteuid().is_root().then_some("--no-sandbox"));
        let shown = time(browser.arg(path(page)).current_dir(&folder))?;
        println!("{page}: {shown:.2?} from starting Chromium to a screenshot");
    }
    Ok(())
}
