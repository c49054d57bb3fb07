//! The program that `demo` and `doctor` profile. It is an ordinary user of NVTX and the driver, so
//! it reaches the library the way that any program does. The driver compiles its PTX.

use crate::flags::Flags;
use crate::launch;
use crate::results::Results;
use anyhow::{Context, Result, ensure};
use cupti_sys::driver::{CUfunction, CUmodule, Driver};
use kerntally_collector::settings::{self, Settings};
use std::ffi::CString;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

pub const PROBE_RANGE: &str = "doctor";
pub const PROBE_NS: u64 = 2_000_000;

const KERNELS: [&str; 5] = ["matmul", "softmax", "relu", "matmul_grad", "adam_update"];

/// Each kernel spins for the nanoseconds that it is given.
const KERNEL_BODY: &str = "(.param .u64 duration) {
    .reg .u64 %wanted, %start, %spent;
    .reg .pred %early;
    ld.param.u64 %wanted, [duration];
    mov.u64 %start, %globaltimer;
AGAIN:
    mov.u64 %spent, %globaltimer;
    sub.u64 %spent, %spent, %start;
    setp.lt.u64 %early, %spent, %wanted;
    @%early bra AGAIN;
    ret;
}";

/// A built-in program to profile.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// The shape of a training loop
    Training,
    /// One kernel in one range
    Probe,
}

#[derive(clap::Args)]
pub struct Arguments {
    workload: Workload,
}

/// Runs `workload` in a child process, under the profiler. Its files are kept only if the
/// settings name a folder.
pub fn profile(workload: Workload, flags: &Flags, mut settings: Settings) -> Result<Results> {
    let scratch = settings.output.is_none().then(tempfile::tempdir).transpose()?;
    settings.output = settings.output.or(scratch.as_ref().map(|folder| folder.path().into()));
    let name = match workload {
        Workload::Training => "training",
        Workload::Probe => "probe",
    };
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["workload", name]).env_remove(settings::SWITCH);
    let ended = launch::profile(command, flags, settings)?;
    let (status, results) = (launch::status::exit_code(ended.status), ended.merge());
    ensure!(status == 0, "the workload failed with status {status}");
    results.context("another launcher of this job has the results")
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let gpu = WorkloadGpu::start()?;
    match arguments.workload {
        Workload::Training => (0..50).try_for_each(|_| in_range("step", || training_step(&gpu)))?,
        Workload::Probe => in_range(PROBE_RANGE, || gpu.launch(KERNELS[0], PROBE_NS))?,
    }
    gpu.wait()?;
    Ok(0)
}

fn training_step(gpu: &WorkloadGpu) -> Result<()> {
    let run = |kernels: &[(&str, u64)]| {
        kernels.iter().try_for_each(|&(name, us)| gpu.launch(name, us * 1000))
    };
    in_range("load batch", || std::thread::sleep(Duration::from_millis(1)));
    in_range("forward", || {
        (0..4).try_for_each(|_| {
            in_range("attention", || run(&[("matmul", 120), ("softmax", 40), ("matmul", 120)]))?;
            in_range("mlp", || run(&[("matmul", 200), ("relu", 15), ("matmul", 200)]))
        })
    })?;
    in_range("backward", || run(&[("matmul_grad", 320); 16]))?;
    in_range("optimizer", || run(&[("adam_update", 600)]))?;
    gpu.wait()
}

fn in_range<R>(name: &str, body: impl FnOnce() -> R) -> R {
    nvtx::range_push!("{name}");
    let result = body();
    nvtx::range_pop!();
    result
}

/// The first GPU, with the workload's kernels loaded.
struct WorkloadGpu {
    driver: Driver,
    module: CUmodule,
}

impl WorkloadGpu {
    fn start() -> Result<Self> {
        let driver = Driver::open()?;
        driver.initialise()?;
        let entries = KERNELS.map(|name| format!(".visible .entry {name}{KERNEL_BODY}\n")).concat();
        let ptx =
            CString::new(format!(".version 6.0\n.target sm_50\n.address_size 64\n{entries}"))?;
        let (mut context, mut module) = (null_mut(), null_mut());
        // SAFETY: each call gets a place for its result and the handle from the call before.
        unsafe {
            driver.check(
                "cuDevicePrimaryCtxRetain",
                driver.cuDevicePrimaryCtxRetain(&mut context, 0),
            )?;
            driver.check("cuCtxSetCurrent", driver.cuCtxSetCurrent(context))?;
            driver.check(
                "cuModuleLoadData",
                driver.cuModuleLoadData(&mut module, ptx.as_ptr().cast()),
            )?;
        }
        Ok(Self { driver, module })
    }

    fn launch(&self, name: &str, mut duration_ns: u64) -> Result<()> {
        let (driver, name) = (&self.driver, CString::new(name)?);
        let mut kernel: CUfunction = null_mut();
        let mut parameters = [(&raw mut duration_ns).cast()];
        // SAFETY: the module is loaded, and each of its kernels takes one 64-bit parameter.
        let status = unsafe {
            driver.check(
                "cuModuleGetFunction",
                driver.cuModuleGetFunction(&mut kernel, self.module, name.as_ptr()),
            )?;
            driver.cuLaunchKernel(
                kernel,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                null_mut(),
                parameters.as_mut_ptr(),
                null_mut(),
            )
        };
        Ok(driver.check("cuLaunchKernel", status)?)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        Ok(self.driver.check("cuCtxSynchronize", unsafe { self.driver.cuCtxSynchronize() })?)
    }
}
