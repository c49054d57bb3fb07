//! Hardware counters, through CUPTI's range profiler. Nothing here is loaded before [`Api::open`].

/// Calls a function of the profiler with its one struct, zeroed but for the given fields, and gives
/// that struct back. Its size is declared up to the field after `=>`, which is the last one in
/// CUPTI 12.6, so every release accepts it.
macro_rules! call {
    ($api:expr, $function:ident($type:ty => $last:ident) { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut parameters: $type = std::mem::zeroed();
        parameters.structSize = std::mem::offset_of!($type, $last) + size_of_val(&parameters.$last);
        $(parameters.$field = $value;)*
        match &$api.functions.$function {
            Ok(function) => {
                $api.check(stringify!($function), function(&mut parameters)).map(|()| parameters)
            }
            Err(error) => Err(Error::Other(crate::locate::describe(error))),
        }
    }};
}

mod checkpoint;
mod chip;
mod ranges;

pub use checkpoint::Checkpoint;
pub use chip::{Chip, Properties, Schedule};
pub use ranges::{RangeProfiler, Scope};

use crate::checkpoint::Checkpoints;
use crate::cupti::Cupti;
use crate::profiler::*;
use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::{fmt, mem};

/// CUPTI asks the loader for these by name, which finds nothing inside a wheel.
const COMPANIONS: [&str; 2] = ["libnvperf_target.so", "libnvperf_host.so"];

/// Why counters cannot be read.
#[derive(Clone, Debug)]
pub enum Error {
    NoPermission,
    /// A GPU's counters serve one process at a time.
    Busy,
    /// The metrics cannot be had, for that reason.
    NoMetric(String),
    Other(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoPermission => {
                "this user may not read the GPU's counters. Run as root (in a container, with \
                 --cap-add SYS_ADMIN), or put `options nvidia \
                 NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d and reboot"
            }
            Self::Busy => {
                "another process is using the GPU's counters, such as another rank or DCGM \
                 (`dcgmi profile --pause`)"
            }
            Self::NoMetric(reason) | Self::Other(reason) => reason,
        })
    }
}

impl std::error::Error for Error {}

impl From<&str> for Error {
    fn from(reason: &str) -> Self {
        Self::Other(reason.into())
    }
}

impl From<String> for Error {
    fn from(reason: String) -> Self {
        Self::Other(reason)
    }
}

impl From<crate::DriverError> for Error {
    fn from(error: crate::DriverError) -> Self {
        Self::Other(error.to_string())
    }
}

/// CUPTI's functions for counters.
pub struct Api {
    functions: Profiler,
    checkpoints: Result<Checkpoints, String>,
    /// CUPTI 12 sees a kernel only in a range that was pushed, even in [`Scope::Kernel`].
    always_pushes: bool,
}

impl Api {
    /// Loads what counters need beside `cupti`, for good.
    pub fn open(cupti: &Cupti) -> Result<&'static Self, Error> {
        let path = file_of(cupti).ok_or(Error::Other("libcupti has no file".into()))?;
        let beside = |name: &str| {
            Some(path.with_file_name(name)).filter(|it| it.exists()).unwrap_or(name.into())
        };
        // SAFETY: these are CUPTI and its own libraries, whose functions have the signatures of
        // their headers.
        unsafe {
            let functions = Profiler::new(&path).map_err(|it| Error::Other(it.to_string()))?;
            if functions.cuptiRangeProfilerEnable.is_err() {
                let (path, release) = (path.display(), cupti.release());
                return Err(Error::Other(format!(
                    "counters need CUPTI 12.6 or later, and {path} is {release}; choose another \
                     with KERNTALLY_CUPTI"
                )));
            }
            // Where one is missing, CUPTI says so itself.
            for name in COMPANIONS {
                mem::forget(libloading::Library::new(beside(name)));
            }
            let checkpoints = Checkpoints::new(beside("libcheckpoint.so"));
            let checkpoints = checkpoints.map_err(|error| crate::locate::describe(&error));
            let always_pushes = cupti.api_version() < 130_000;
            Ok(Box::leak(Box::new(Self { functions, checkpoints, always_pushes })))
        }
    }

    /// The name of a device's chip, such as `GH100`. The driver must have been initialised. This
    /// starts the profiler, so it comes before any call about a context.
    pub fn chip_name(&self, device: u32) -> Result<String, Error> {
        // SAFETY: neither struct has a pointer to fill in, and the name is a static string.
        unsafe {
            call!(self, cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params => pPriv) {})?;
            let named = call!(self, cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params => pChipName) {
                deviceIndex: device as usize,
            })?;
            Ok(text(named.pChipName))
        }
    }

    fn check(&self, function: &str, status: CUptiResult) -> Result<(), Error> {
        match status {
            CUPTI_SUCCESS => Ok(()),
            CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
            | CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => Err(Error::NoPermission),
            CUPTI_ERROR_HARDWARE_BUSY => Err(Error::Busy),
            _ => {
                let mut name = std::ptr::null();
                // SAFETY: CUPTI stores a static string in `name`, or leaves it null.
                let name = unsafe {
                    self.functions.cuptiGetResultString(status, &mut name);
                    text(name)
                };
                Err(Error::Other(format!("{function} failed with {name} ({status})")))
            }
        }
    }
}

/// It may have been loaded by a bare name.
fn file_of(cupti: &Cupti) -> Option<PathBuf> {
    let function = *cupti.cuptiGetVersion.as_ref().ok()?;
    // SAFETY: `cupti` keeps it loaded.
    unsafe { crate::locate::file_of(function as _) }
}

/// # Safety
///
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: this function's conditions.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}
