//! Finds the `nsys` command, and has it export a report.

use anyhow::{Context, Result, bail};
use kerntally_collector::environment::variable;
use kerntally_collector::settings::Settings;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Folders with one subfolder for each version, and where `nsys` is in those. Nsight Compute
/// carries a copy too.
const INSTALLS: [(&str, &str); 3] = [
    ("/opt/nvidia/nsight-systems", "bin/nsys"),
    ("/opt/nvidia/nsight-systems-cli", "bin/nsys"),
    ("/opt/nvidia/nsight-compute", IN_NSIGHT_COMPUTE),
];
const IN_NSIGHT_COMPUTE: &str = "host/target-linux-x64/nsys";

pub fn find(settings: &Settings) -> Result<PathBuf> {
    let path = variable("PATH").unwrap_or_default();
    let toolkits = variable("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into()]);
    let folders =
        std::env::split_paths(&path).chain(toolkits.map(|home| Path::new(&home).join("bin")));
    let installed = INSTALLS.into_iter().flat_map(|(versions, command)| {
        let entries = std::fs::read_dir(versions).into_iter().flatten().flatten();
        let mut commands: Vec<_> = entries.map(|entry| entry.path().join(command)).collect();
        commands.sort();
        commands.into_iter().rev()
    });
    // A conda environment has only a link to `ncu` on the path.
    let beside_ncu = std::env::split_paths(&path).filter_map(|folder| {
        Some(folder.join("ncu").canonicalize().ok()?.with_file_name(IN_NSIGHT_COMPUTE))
    });
    let found = || {
        folders
            .map(|folder| folder.join("nsys"))
            .chain(installed)
            .chain(beside_ncu)
            .find(|path| path.is_file())
    };
    let found = settings.nsys_path.clone().or_else(found);
    found.context("nsys was not found; install Nsight Systems, or name it with --nsys-path")
}

/// Returns the export, which is in `folder`.
pub fn export(report: &Path, folder: &Path, settings: &Settings) -> Result<PathBuf> {
    let nsys = find(settings).context("a report must be exported first")?;
    let export = folder.join("export.sqlite");
    let mut command = Command::new(&nsys);
    command.args(["export", "--type=sqlite", "--output"]).arg(&export);
    let output = command.arg(std::path::absolute(report)?).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {}", nsys.display()))?;
    if !output.status.success() || !export.is_file() {
        let said = String::from_utf8_lossy(&output.stderr);
        let words: Vec<_> = said.split_whitespace().take(60).collect();
        bail!(
            "nsys could not export it, so it may be cut short or newer than {}: {}",
            nsys.display(),
            words.join(" ")
        );
    }
    Ok(export)
}
