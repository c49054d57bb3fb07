//! All that C calls: the loader, libc, the driver, CUPTI, NVTX and the program itself.

mod activation;
mod c_api;
mod cuda;
mod dlsym;
mod driver;
mod fork;
mod guest;
mod interpose;
mod nvtx;
mod preload;
mod python_annotations;
mod python_api;
mod python_helpers;
mod python_modules;
mod tools;
