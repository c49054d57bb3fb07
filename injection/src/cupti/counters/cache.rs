//! Empties the L2 cache, with the kernel that the Python package uses before a timed annotation.

use cupti_sys::DriverError;
use cupti_sys::driver::*;
use std::ptr::null_mut;

const PTX: &str =
    concat!(include_str!("../../../../python/kerntally/_bench/empty_cache.ptx"), "\0");
const TIMES_THE_CACHE: usize = 4;
const THREADS: u32 = 256;
const BLOCKS_IN_MULTIPROCESSOR: u32 = 8;
const BYTES_IN_LOAD: usize = 16;

/// It is loaded once in a context, and goes with that.
pub struct L2Flusher {
    function: CUfunction,
    blocks: u32,
    bytes: usize,
}

/// It is freed before the program goes on, which may need the room.
pub struct L2Buffer {
    driver: &'static Driver,
    address: CUdeviceptr,
    function: CUfunction,
    blocks: u32,
    loads: u64,
}

// SAFETY: the driver's handles are not tied to a thread.
unsafe impl Send for L2Buffer {}

impl L2Flusher {
    /// In the current context, which is on `device`.
    pub fn load(driver: &Driver, device: CUdevice) -> Result<Self, DriverError> {
        let (mut module, mut function, mut cache, mut units) =
            (null_mut(), null_mut(), 0_i32, 0_i32);
        // SAFETY: each call gets a place for its result, and C strings.
        unsafe {
            driver.check(
                "cuModuleLoadData",
                driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast()),
            )?;
            let name = c"kerntally_empty_cache".as_ptr();
            driver.check(
                "cuModuleGetFunction",
                driver.cuModuleGetFunction(&mut function, module, name),
            )?;
            for (value, attribute) in [
                (&mut cache, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
                (&mut units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            ] {
                driver.check(
                    "cuDeviceGetAttribute",
                    driver.cuDeviceGetAttribute(value, attribute, device),
                )?;
            }
        }
        let blocks = BLOCKS_IN_MULTIPROCESSOR * units.unsigned_abs();
        Ok(Self { function, blocks, bytes: TIMES_THE_CACHE * cache.unsigned_abs() as usize })
    }

    pub fn buffer(&self, driver: &'static Driver) -> Result<L2Buffer, DriverError> {
        let mut address = 0;
        // SAFETY: it writes one address.
        let status = unsafe { driver.cuMemAlloc_v2(&mut address, self.bytes) };
        driver.check("allocating a buffer to empty the cache", status)?;
        let loads = (self.bytes / BYTES_IN_LOAD) as u64;
        Ok(L2Buffer { driver, address, function: self.function, blocks: self.blocks, loads })
    }
}

impl L2Buffer {
    /// Waits for it.
    pub fn empty_cache(&self) -> Result<(), DriverError> {
        let (driver, mut loads, mut address) = (self.driver, self.loads, self.address);
        let mut arguments = [(&raw mut loads).cast(), (&raw mut address).cast()];
        let (function, arguments) = (self.function, arguments.as_mut_ptr());
        // SAFETY: the kernel takes those two arguments, and touches only the buffer.
        unsafe {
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
