//! Wrappers of the driver's functions, which take their place when the library is preloaded.
//! [`crate::cupti::driver_calls`] says why.
//!
//! A program finds such a function in one of three ways. The loader links it to one of `exports`.
//! Or it asks `dlsym`, or the driver's `cuGetProcAddress`, and `lookup` gives it a wrapper.

mod detached;
mod exports;
#[cfg(target_arch = "x86_64")]
mod express;
mod frequent;
mod launch;
mod lookup;
mod roles;
mod shared;
mod wrapper;

pub use lookup::{begin_wrapping, dlsym_for};
