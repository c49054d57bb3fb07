//! Tells without blocking whether all of a process's work on its GPUs has ended.

use crate::DriverError;
use crate::driver::*;
use std::ptr::null_mut;

/// An event in each context, which completes with the work that was there when it was recorded.
pub struct ContextEvents<'a> {
    driver: &'a Driver,
    events: Vec<CUevent>,
    /// The least free memory of any of the contexts' devices.
    pub free_bytes: usize,
}

impl<'a> ContextEvents<'a> {
    /// Records them in the primary contexts and in `others`. It leaves no context current.
    ///
    /// # Safety
    ///
    /// No context may be made or destroyed until this is dropped. No stream may be capturing, since
    /// recording would spoil its graph.
    pub unsafe fn record(driver: &'a Driver, others: &[CUcontext]) -> Result<Self, DriverError> {
        let mut all = Self { driver, events: Vec::new(), free_bytes: usize::MAX };
        let mut count = 0;
        // SAFETY: this function's conditions. A context that is active stays so after our release.
        unsafe {
            driver.check("cuDeviceGetCount", driver.cuDeviceGetCount.as_ref()?(&mut count))?;
            for device in (0..count).filter(|&it| driver.has_primary_context(it.unsigned_abs())) {
                let mut context = null_mut();
                let release = driver.cuDevicePrimaryCtxRelease_v2.as_ref()?;
                let status = driver.cuDevicePrimaryCtxRetain.as_ref()?(&mut context, device);
                driver.check("cuDevicePrimaryCtxRetain", status)?;
                let outcome = all.record_in(context);
                release(device);
                outcome?;
            }
            others.iter().try_for_each(|&context| all.record_in(context))?;
        }
        Ok(all)
    }

    /// # Safety
    ///
    /// As for [`Self::record`].
    unsafe fn record_in(&mut self, context: CUcontext) -> Result<(), DriverError> {
        let (driver, mut event, mut free, mut total) = (self.driver, null_mut(), 0, 0);
        let set_current = driver.cuCtxSetCurrent.as_ref()?;
        let (create, record) = (driver.cuEventCreate.as_ref()?, driver.cuCtxRecordEvent.as_ref()?);
        let get_memory = driver.cuMemGetInfo_v2.as_ref()?;
        // SAFETY: this function's conditions.
        unsafe {
            driver.check("cuCtxSetCurrent", set_current(context))?;
            if get_memory(&mut free, &mut total) == CUDA_SUCCESS {
                self.free_bytes = self.free_bytes.min(free);
            }
            let status = create(&mut event, CU_EVENT_DISABLE_TIMING);
            set_current(null_mut());
            driver.check("cuEventCreate", status)?;
            self.events.push(event);
            driver.check("cuCtxRecordEvent", record(context, event))
        }
    }

    pub fn have_completed(&self) -> Result<bool, DriverError> {
        for &event in &self.events {
            // SAFETY: the event lives until this is dropped.
            match unsafe { self.driver.cuEventQuery.as_ref()?(event) } {
                CUDA_ERROR_NOT_READY => return Ok(false),
                status => self.driver.check("cuEventQuery", status)?,
            }
        }
        Ok(true)
    }
}

impl Drop for ContextEvents<'_> {
    fn drop(&mut self) {
        let Ok(destroy) = &self.driver.cuEventDestroy_v2 else { return };
        for &event in &self.events {
            // SAFETY: it is ours, and need not have completed.
            unsafe { destroy(event) };
        }
    }
}
