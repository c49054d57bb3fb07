//! What the command asks of this machine's GPUs without profiling anything.

use anyhow::{Result, anyhow, bail};
use cupti_sys::driver::Driver;
use kerntally_collector::settings::{self, Settings};
use std::process::{Command, Stdio};

/// Loads the driver to see whether there is a GPU. If the shell has run `kerntally env`, that must
/// not profile this process itself.
pub fn open_driver_unprofiled() -> Result<Driver> {
    // SAFETY: the command has started no thread.
    unsafe { std::env::set_var(settings::SWITCH, "0") };
    Ok(Driver::open()?)
}

/// Refuses metrics that this machine's GPUs lack. Where that cannot be told, as in front of `srun`,
/// each process checks for itself. A child asks, since the launcher must not start CUDA.
pub fn check_metrics(settings: &Settings) -> Result<()> {
    settings.check_metrics().map_err(|problem| anyhow!(problem))?;
    if settings.metrics.is_empty() {
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["metrics", &format!("--check={}", settings.metrics.join(","))]);
    command.args(settings.cupti.iter().flat_map(|path| ["--cupti".as_ref(), path.as_os_str()]));
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() && !output.stdout.is_empty() => {
            bail!("--metrics: {}", String::from_utf8_lossy(&output.stdout))
        }
        _ => Ok(()),
    }
}
