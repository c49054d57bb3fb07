//! The parts of CUPTI, the CUDA driver and NVTX that a profiler needs.
//!
//! Nothing is linked: [`cupti::Cupti`] and [`driver::Driver`] are function tables filled with
//! `libloading`, so building needs no CUDA. `scripts/regen-bindings` remakes `generated/`.

pub mod counters;
pub mod idle;
pub mod locate;

mod devices;
pub use devices::{DeviceInfo, DriverError};

macro_rules! generated {
    ($($(#[$doc:meta])* $name:ident = $path:literal;)*) => {$(
        $(#[$doc])*
        #[allow(nonstandard_style, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
        pub mod $name {
            include!($path);
        }
    )*};
}

generated! {
    /// CUPTI's callback and activity interfaces. Records of an older CUPTI are shorter than the
    /// structs here, so read their fields through a raw pointer and never form a reference.
    cupti = "generated/cupti.rs";
    /// CUPTI's range profiler, and its knowledge of each chip's metrics.
    profiler = "generated/profiler.rs";
    /// `libcheckpoint`, which comes with CUPTI, and saves and restores a context's memory.
    checkpoint = "generated/checkpoint.rs";
    /// The few driver calls that name devices, run a kernel and wait for one.
    driver = "generated/driver.rs";
    /// The tables and structs that NVTX hands to an injected tool.
    nvtx = "generated/nvtx.rs";
}
