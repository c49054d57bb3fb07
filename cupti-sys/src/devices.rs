//! Safe calls that ask the driver what it is and which devices it has.

use crate::driver::{CUDA_SUCCESS, CUresult, CUuuid, Driver};
use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::{CStr, c_char, c_void};
use std::fmt;

const DRIVER_LIBRARY: &str = "libcuda.so.1";

/// A driver call that is missing or that failed.
#[derive(Debug)]
pub struct DriverError(String);

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for DriverError {}

impl From<&libloading::Error> for DriverError {
    fn from(error: &libloading::Error) -> Self {
        Self(crate::locate::describe(error))
    }
}

/// A device as this process sees it, after `CUDA_VISIBLE_DEVICES`.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub ordinal: u32,
    pub name: String,
    /// In the form that `nvidia-smi -L` prints.
    pub uuid: String,
}

impl Driver {
    /// Loads the driver. This does not initialise it.
    pub fn open() -> Result<Self, DriverError> {
        // SAFETY: the library of this name is NVIDIA's driver, whose constructors are harmless
        // and whose functions have the signatures of its header.
        unsafe { Self::new(DRIVER_LIBRARY) }.map_err(|error| (&error).into())
    }

    /// The driver and its devices, if the program has loaded and initialised it.
    pub fn if_started() -> Option<(Self, Vec<DeviceInfo>)> {
        // SAFETY: as for `open`.
        let driver = unsafe { Self::from_library(loaded_driver()?) }.ok()?;
        driver.devices().ok().map(|devices| (driver, devices))
    }

    /// Whether the driver is loaded and has no function of that name.
    pub fn lacks(function: &str) -> bool {
        // SAFETY: the address is not used.
        loaded_driver()
            .is_some_and(|it| unsafe { it.get::<*const ()>(function.as_bytes()) }.is_err())
    }

    /// The name of a `CUfunction` or a `CUkernel`, which lives as long as that does. It is null
    /// before CUDA 12.3.
    ///
    /// # Safety
    ///
    /// `kernel` must be a live handle of either type.
    pub unsafe fn kernel_name(&self, kernel: *mut c_void) -> *const c_char {
        let mut name = std::ptr::null();
        if let (Ok(of_function), Ok(of_kernel)) = (&self.cuFuncGetName, &self.cuKernelGetName) {
            // SAFETY: this function's conditions. The driver tells the two types apart.
            unsafe {
                if of_function(&mut name, kernel.cast()) != CUDA_SUCCESS {
                    of_kernel(&mut name, kernel.cast());
                }
            }
        }
        name
    }

    /// Whether the device has the context that the CUDA runtime uses. Asking creates none.
    pub fn has_primary_context(&self, ordinal: u32) -> bool {
        let (mut device, mut flags, mut is_active) = (0, 0, 0);
        let (Ok(get), Ok(get_state)) = (&self.cuDeviceGet, &self.cuDevicePrimaryCtxGetState) else {
            return false;
        };
        // SAFETY: each call writes only those integers.
        unsafe {
            get(&mut device, ordinal.cast_signed()) == CUDA_SUCCESS
                && get_state(device, &mut flags, &mut is_active) == CUDA_SUCCESS
                && is_active != 0
        }
    }

    /// Turns the status of the driver function `call` into a result.
    pub fn check(&self, call: &str, status: CUresult) -> Result<(), DriverError> {
        if status == CUDA_SUCCESS {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the driver stores a static string in `name`, or null for an unknown status.
        let name = unsafe {
            self.cuGetErrorName.as_ref()?(status, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        };
        let name = name.unwrap_or_else(|| format!("error {status}").into());
        Err(DriverError(format!("{call} failed with {name}")))
    }

    pub fn initialise(&self) -> Result<(), DriverError> {
        // SAFETY: takes no pointer.
        self.check("cuInit", unsafe { self.cuInit.as_ref()?(0) })
    }

    /// The newest CUDA version that the driver supports, as major and minor.
    pub fn version(&self) -> Result<(i32, i32), DriverError> {
        let mut version = 0;
        // SAFETY: writes one integer.
        let status = unsafe { self.cuDriverGetVersion.as_ref()?(&mut version) };
        self.check("cuDriverGetVersion", status)?;
        Ok((version / 1000, version % 1000 / 10))
    }

    /// Lists the devices of an initialised driver. This creates no context.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>, DriverError> {
        let mut count = 0;
        // SAFETY: writes one integer.
        let status = unsafe { self.cuDeviceGetCount.as_ref()?(&mut count) };
        self.check("cuDeviceGetCount", status)?;
        (0..count).map(|ordinal| self.device(ordinal)).collect()
    }

    fn device(&self, ordinal: i32) -> Result<DeviceInfo, DriverError> {
        const NAME_BYTES: i32 = 256;
        let mut device = 0;
        let mut name = [0u8; NAME_BYTES as usize];
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: each call writes no more than the buffer that it is given.
        unsafe {
            self.check("cuDeviceGet", self.cuDeviceGet.as_ref()?(&mut device, ordinal))?;
            let text = name.as_mut_ptr().cast::<c_char>();
            let status = self.cuDeviceGetName.as_ref()?(text, NAME_BYTES, device);
            self.check("cuDeviceGetName", status)?;
            let status = self.cuDeviceGetUuid_v2.as_ref()?(&mut uuid, device);
            self.check("cuDeviceGetUuid", status)?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(DeviceInfo {
            ordinal: ordinal.unsigned_abs(),
            name: name.to_string_lossy().into_owned(),
            uuid: format_uuid(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])),
        })
    }
}

fn loaded_driver() -> Option<Library> {
    const RTLD_NOLOAD: i32 = 4;
    // SAFETY: nothing is loaded.
    unsafe { Library::open(Some(DRIVER_LIBRARY), RTLD_LAZY | RTLD_NOLOAD) }.ok()
}

fn format_uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    format!("GPU-{}", groups.join("-"))
}
