//! A launch call of the program's, to be made again while that call waits.

use cupti_sys::DriverError;
use cupti_sys::cupti::*;
use cupti_sys::driver::{self, CUfunction, Driver};
use kerntally_collector::base::text::function_name;
use std::ffi::CStr;

/// The arguments of one of the driver's launch calls.
#[derive(Clone, Copy)]
enum LaunchParameters {
    Plain(cuLaunchKernel_params),
    Cooperative(cuLaunchCooperativeKernel_params),
    Extended(cuLaunchKernelEx_params),
}

/// A launch call that can be made again.
pub struct Relaunch {
    pub kernel: String,
    pub context: driver::CUcontext,
    /// `None` for the calls from before CUDA 4.
    call: Option<LaunchParameters>,
}

// SAFETY: the pointers are used only while the call that has them waits.
unsafe impl Send for Relaunch {}

impl Relaunch {
    /// # Safety
    ///
    /// `call` must be CUPTI's, for a launch of one kernel, and must not end while this is in use.
    pub unsafe fn of(call: &CUpti_CallbackData, kernel: String) -> Self {
        let parameters = call.functionParams;
        // SAFETY: this function's conditions. A call's name says what its parameters are.
        let copy = unsafe {
            match function_name(CStr::from_ptr(call.functionName).to_str().unwrap_or_default()) {
                "cuLaunchKernel" => Some(LaunchParameters::Plain(*parameters.cast())),
                "cuLaunchCooperativeKernel" => {
                    Some(LaunchParameters::Cooperative(*parameters.cast()))
                }
                "cuLaunchKernelEx" => Some(LaunchParameters::Extended(*parameters.cast())),
                _ => None,
            }
        };
        Self { kernel, context: call.context.cast(), call: copy }
    }

    pub fn can_repeat(&self) -> bool {
        self.call.is_some()
    }

    /// A module is loaded at its first use. Its variables must exist by then to be saved.
    pub fn load(&self, driver: &Driver) -> Result<(), DriverError> {
        let function: CUfunction = match self.call {
            Some(LaunchParameters::Plain(it)) => it.f.cast(),
            Some(LaunchParameters::Cooperative(it)) => it.f.cast(),
            Some(LaunchParameters::Extended(it)) => it.f.cast(),
            None => return Ok(()),
        };
        // SAFETY: it writes one integer. Unlike most, this call takes both kinds of kernel handle.
        let status =
            unsafe { driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut 0, function, 1, 0) };
        match status {
            // A kernel that demands a shape may object to this one, and was loaded to find that
            // out.
            driver::CUDA_ERROR_INVALID_VALUE | driver::CUDA_ERROR_INVALID_CLUSTER_SIZE => Ok(()),
            _ => driver.check("loading the kernel", status),
        }
    }

    /// Nothing else is running, so any default stream will do for the program's.
    pub fn repeat(&self, driver: &Driver) -> Result<(), DriverError> {
        macro_rules! launch {
            ($function:ident, $it:ident $(, $extra:ident)?) => {
                driver.$function(
                    $it.f.cast(), $it.gridDimX, $it.gridDimY, $it.gridDimZ, $it.blockDimX, $it.blockDimY,
                    $it.blockDimZ, $it.sharedMemBytes, $it.hStream.cast(), $it.kernelParams $(, $it.$extra)?
                )
            };
        }
        // SAFETY: the driver has just taken the same arguments, and their owner is waiting.
        let status = unsafe {
            match self.call {
                Some(LaunchParameters::Plain(it)) => launch!(cuLaunchKernel, it, extra),
                Some(LaunchParameters::Cooperative(it)) => launch!(cuLaunchCooperativeKernel, it),
                Some(LaunchParameters::Extended(it)) => driver.cuLaunchKernelEx(
                    it.config.cast(),
                    it.f.cast(),
                    it.kernelParams,
                    it.extra,
                ),
                None => driver::CUDA_ERROR_NOT_SUPPORTED,
            }
        };
        driver.check("launching it again", status)
    }
}
