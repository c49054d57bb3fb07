//! Empties the L2 cache, before a pass over a kernel and before a benchmark's annotation.
//!
//! It reads a buffer that is several times the cache's size. Writing one would leave the cache full
//! of changed lines, and the next kernel would pay for writing those back.

use cupti_sys::DriverError;
use cupti_sys::driver::*;
use std::ptr::null_mut;

const PTX: &str = concat!(include_str!("empty_cache.ptx"), "\0");
const TIMES_THE_CACHE: usize = 4;
const THREADS: u32 = 256;
const BLOCKS_IN_MULTIPROCESSOR: u32 = 8;
const BYTES_IN_LOAD: usize = 16;

/// The kernel that reads the buffer, loaded in one context. Unless it is unloaded, it goes with
/// that.
pub struct L2Flusher {
    driver: &'static Driver,
    module: CUmodule,
    function: CUfunction,
    blocks: u32,
    bytes: usize,
}

/// The buffer that it reads. It is freed when it is dropped, since the program may need the room.
pub struct L2Buffer {
    driver: &'static Driver,
    address: CUdeviceptr,
    function: CUfunction,
    blocks: u32,
    loads: u64,
}

// SAFETY: the driver's handles are not tied to a thread.
unsafe impl Send for L2Flusher {}
// SAFETY: the same.
unsafe impl Send for L2Buffer {}

impl L2Flusher {
    /// In the current context.
    pub fn load(driver: &'static Driver) -> Result<Self, DriverError> {
        let (mut module, mut function) = (null_mut(), null_mut());
        let (mut device, mut cache, mut units) = (0, 0_i32, 0_i32);
        // SAFETY: each call gets a place for its result, and C strings.
        unsafe {
            driver.check("cuCtxGetDevice", driver.cuCtxGetDevice(&mut device))?;
            for (value, attribute) in [
                (&mut cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
                (&mut units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            ] {
                let status = driver.cuDeviceGetAttribute(value, attribute, device);
                driver.check("cuDeviceGetAttribute", status)?;
            }
            let status = driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast());
            driver.check("cuModuleLoadData", status)?;
            let name = c"kerntally_empty_cache".as_ptr();
            let status = driver.cuModuleGetFunction(&mut function, module, name);
            driver.check("cuModuleGetFunction", status)?;
        }
        let blocks = BLOCKS_IN_MULTIPROCESSOR * units.unsigned_abs();
        let bytes = TIMES_THE_CACHE * cache.unsigned_abs() as usize;
        Ok(Self { driver, module, function, blocks, bytes })
    }

    pub fn buffer(&self) -> Result<L2Buffer, DriverError> {
        let Self { driver, function, blocks, bytes, .. } = *self;
        let mut address = 0;
        // SAFETY: it writes one address.
        let status = unsafe { driver.cuMemAlloc_v2(&mut address, bytes) };
        driver.check("allocating a buffer to empty the cache", status)?;
        let loads = (bytes / BYTES_IN_LOAD) as u64;
        let buffer = L2Buffer { driver, address, function, blocks, loads };
        // The kernel stores nothing if it reads only zeros.
        // SAFETY: the memory is ours, and is that long.
        let status = unsafe { driver.cuMemsetD8Async(address, 0, bytes, null_mut()) };
        driver.check("clearing the buffer that empties the cache", status).map(|()| buffer)
    }

    /// Its context must be current, and its buffers must not be used again.
    pub fn unload(self) {
        // SAFETY: the module is ours, and is unloaded once.
        unsafe { self.driver.cuModuleUnload(self.module) };
    }
}

impl L2Buffer {
    /// Its context must be current and idle. This waits until it is idle again.
    pub fn empty_cache(&self) -> Result<(), DriverError> {
        let (driver, mut loads, mut address) = (self.driver, self.loads, self.address);
        let mut arguments = [(&raw mut loads).cast(), (&raw mut address).cast()];
        let (function, arguments) = (self.function, arguments.as_mut_ptr());
        // SAFETY: the kernel takes those two arguments, and touches only the buffer.
        unsafe {
            // It fails on older GPUs, which have no such lines.
            driver.cuCtxResetPersistingL2Cache();
            let status = driver.cuLaunchKernel(
                function,
                self.blocks,
                1,
                1,
                THREADS,
                1,
                1,
                0,
                null_mut(),
                arguments,
                null_mut(),
            );
            driver.check("emptying the cache", status)?;
            driver.check("emptying the cache", driver.cuCtxSynchronize())
        }
    }
}

impl Drop for L2Buffer {
    fn drop(&mut self) {
        // SAFETY: the address is ours, and is not used again.
        unsafe { self.driver.cuMemFree_v2(self.address) };
    }
}
