use super::workload::{self, PROBE_NS, PROBE_RANGE, Workload};
use crate::embedded::library;
use crate::flags::Flags;
use crate::launch::with_signals_blocked;
use crate::views::units;
use anyhow::{Context, Result, anyhow, ensure};
use cupti_sys::cupti::Cupti;
use cupti_sys::driver::Driver;
use cupti_sys::locate::Surroundings;
use kerntally_collector::base::text::printable;
use kerntally_collector::settings::Settings;
use std::io::{self, Write, stdout};

const NO_DRIVER: &str =
    "Install the NVIDIA driver. In a container, pass the GPU in (docker run --gpus all).";
const NO_GPU: &str =
    "Check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.";
const NO_CUPTI: &str = "Run `pip install nvidia-cuda-cupti` (for CUDA 12, `nvidia-cuda-cupti-cu12`), install the \
    CUDA toolkit, or name a copy with --cupti.";
const NO_NVML: &str = "Kernel times do not need it. It comes with the driver; in a container, add `utility` to \
    NVIDIA_DRIVER_CAPABILITIES.";
const NO_LIBRARY: &str = "Point KERNTALLY_LIBRARY at a copy of libkerntally.so.";
const NO_PROFILE: &str =
    "CUPTI must be no newer than the driver, and no other profiler may be attached.";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let settings = arguments.flags.resolve()?;
    if !with_signals_blocked(|| check_parts(&settings))? {
        writeln!(
            stdout(),
            "\nKernels cannot be timed here yet. NVTX ranges still get calls and host times."
        )?;
        return Ok(1);
    }
    let works = show("profile", probe(&arguments.flags, settings), NO_PROFILE)?;
    Ok(u8::from(!works))
}

/// Returns whether kernels can be timed.
fn check_parts(settings: &Settings) -> Result<bool> {
    let driver = crate::gpu::open_driver_unprofiled();
    let driver = driver.as_ref().map_err(|error| anyhow!("{error}"));
    let gpus = driver
        .as_ref()
        .map_err(|_| anyhow!("there is no driver to ask"))
        .and_then(|driver| gpus(driver));
    let library = library::path(settings.output.as_deref()).map(|path| path.display().to_string());

    let is_ready = show("driver", driver.and_then(driver_version), NO_DRIVER)?
        & show("GPUs", gpus, NO_GPU)?
        & show("libcupti", cupti(settings), NO_CUPTI)?
        & show("library", library, NO_LIBRARY)?;
    show("NVML", nvml(), NO_NVML)?;
    Ok(is_ready)
}

/// Prints one finding, and returns whether it is good.
fn show(subject: &str, finding: Result<String>, remedy: &str) -> io::Result<bool> {
    let (verdict, text) = match &finding {
        Ok(text) => ("ok", text.clone()),
        Err(error) => ("problem", format!("{error:#}\n{remedy}")),
    };
    let lines: Vec<_> = text.lines().map(printable).collect();
    writeln!(stdout(), "{subject:<10}{verdict:<9}{}", lines.join(&format!("\n{:19}", "")))?;
    Ok(finding.is_ok())
}

fn driver_version(driver: &Driver) -> Result<String> {
    let (major, minor) = driver.version()?;
    Ok(format!("supports CUDA {major}.{minor}"))
}

fn gpus(driver: &Driver) -> Result<String> {
    driver.initialise()?;
    let devices = driver.devices()?;
    ensure!(!devices.is_empty(), "the driver lists none");
    let lines: Vec<_> =
        devices.iter().map(|gpu| format!("{}: {} ({})", gpu.ordinal, gpu.name, gpu.uuid)).collect();
    Ok(lines.join("\n"))
}

fn cupti(settings: &Settings) -> Result<String> {
    let surroundings = Surroundings::of_this_process();
    let candidates =
        settings.cupti.clone().map_or_else(|| surroundings.candidates(), |path| vec![path]);
    let mut refusals = String::new();
    for path in candidates {
        match Cupti::open(&path) {
            Ok(cupti) => {
                let found = format!("{refusals}{} (CUPTI {})", path.display(), cupti.release());
                // Unloading CUPTI is not known to be safe.
                std::mem::forget(cupti);
                return Ok(found);
            }
            Err(reason) if path.is_absolute() => refusals += &format!("cannot use {reason}\n"),
            Err(_) => {}
        }
    }
    ensure!(settings.cupti.is_none(), "{}", refusals.trim_end());
    let folders = surroundings.folders().join("\n  ");
    Err(anyhow!("{refusals}not on the loader's path, nor in\n  {folders}"))
}

fn nvml() -> Result<String> {
    let nvml = nvml_wrapper::Nvml::init().map_err(|error| match error {
        nvml_wrapper::error::NvmlError::LibloadingError(_) => {
            anyhow!("libnvidia-ml.so.1 cannot be loaded")
        }
        other => anyhow!("{other}"),
    })?;
    Ok(format!("{}, driver {}", nvml.sys_nvml_version()?, nvml.sys_driver_version()?))
}

fn probe(flags: &Flags, settings: Settings) -> Result<String> {
    let profile = workload::profile(Workload::Probe, flags, settings)?.profile;
    let row = profile.rows.iter().find(|row| row.label.name == PROBE_RANGE);
    let timed = row.context("NVTX did not load the library")?.totals.own();
    ensure!(timed.kernels == 1, "the test kernel was not timed");
    let (wanted, measured) = (units::time(PROBE_NS), units::time(timed.gpu_ns));
    // Another process on the GPU can stretch the kernel, but nothing can shorten it.
    ensure!(timed.gpu_ns >= PROBE_NS * 9 / 10, "a kernel of {wanted} was timed at {measured}");
    Ok(format!("a kernel that spins for {wanted} was timed at {measured} in its range"))
}
