//! Reads the counters of one pass over one kernel, or over a stretch of a context's work.

use super::{Api, Error, Schedule};
use crate::driver::CUcontext;
use crate::profiler::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The next kernel alone. Its launch call returns only when it has ended.
    Kernel,
    /// Everything from the start to the stop.
    Stretch,
}

/// While it lives, no other process can use that GPU's counters. It must be dropped before its
/// context is destroyed, or CUPTI crashes.
pub struct RangeProfiler {
    api: &'static Api,
    object: *mut CUpti_RangeProfiler_Object,
    /// CUPTI keeps pointers to these two.
    config: Vec<u8>,
    data: Vec<u8>,
    running: Option<Scope>,
}

// SAFETY: CUPTI does not tie the object to a thread.
unsafe impl Send for RangeProfiler {}

impl Api {
    /// Which counters a context may use. This waits for its kernels.
    ///
    /// # Safety
    ///
    /// `context` must be live.
    pub unsafe fn available_counters(&self, context: CUcontext) -> Result<Vec<u8>, Error> {
        // SAFETY: the caller's promise. The buffer is null, or has the size that is given with it.
        let ask = |size, buffer| unsafe {
            call!(self, cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params => pCounterAvailabilityImage) {
                ctx: context.cast(),
                counterAvailabilityImageSize: size,
                pCounterAvailabilityImage: buffer,
            })
        };
        let mut image = vec![0; ask(0, std::ptr::null_mut())?.counterAvailabilityImageSize];
        ask(image.len(), image.as_mut_ptr())?;
        Ok(image)
    }
}

impl RangeProfiler {
    /// # Safety
    ///
    /// `context` must outlive this.
    pub unsafe fn enable(api: &'static Api, context: CUcontext) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let enabled = unsafe {
            call!(api, cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params => pRangeProfilerObject) {
                ctx: context.cast(),
            })
        };
        let object = enabled?.pRangeProfilerObject;
        Ok(Self { api, object, config: Vec::new(), data: Vec::new(), running: None })
    }

    /// The data of a kernel or a stretch that has had no pass yet.
    pub fn blank_data(&self, schedule: &Schedule) -> Result<Vec<u8>, Error> {
        let mut names = schedule.names();
        // SAFETY: the object is live, and each buffer has the size that is given with it.
        unsafe {
            let sized = call!(self.api, cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params => counterDataSize) {
                pRangeProfilerObject: self.object,
                pMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            })?;
            let mut data = vec![0; sized.counterDataSize];
            call!(self.api, cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params => pCounterData) {
                pRangeProfilerObject: self.object,
                counterDataSize: data.len(),
                pCounterData: data.as_mut_ptr(),
            })?;
            Ok(data)
        }
    }

    /// Begins pass number `pass`, which adds to `data`.
    pub fn start(
        &mut self,
        schedule: &Schedule,
        data: &[u8],
        pass: usize,
        scope: Scope,
    ) -> Result<(), Error> {
        let _ = self.stop();
        // The old buffers stay until CUPTI has let go of them.
        let _old = [(&mut self.config, &schedule.image[..]), (&mut self.data, data)]
            .map(|(kept, new)| std::mem::replace(kept, new.into()));
        // SAFETY: the object is live, and so are the buffers until the next start or the drop.
        unsafe {
            call!(self.api, cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params => targetNestingLevel) {
                pRangeProfilerObject: self.object,
                configSize: self.config.len(),
                pConfig: self.config.as_ptr(),
                counterDataImageSize: self.data.len(),
                pCounterDataImage: self.data.as_mut_ptr(),
                range: if scope == Scope::Kernel { CUPTI_AutoRange } else { CUPTI_UserRange },
                replayMode: CUPTI_ApplicationReplay,
                maxRangesPerPass: 1,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
                passIndex: pass,
            })?;
            call!(self.api, cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params => pRangeProfilerObject) {
                pRangeProfilerObject: self.object,
            })?;
            self.running = Some(scope);
            if scope == Scope::Stretch {
                call!(self.api, cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params => pRangeName) {
                    pRangeProfilerObject: self.object,
                    pRangeName: c"kerntally".as_ptr(),
                })?;
            }
        }
        Ok(())
    }

    /// Waits for the pass, and gives the data with it.
    pub fn stop(&mut self) -> Result<Vec<u8>, Error> {
        let scope = self.running.take().ok_or_else(|| Error::Other("no pass began".into()))?;
        // SAFETY: the object is live, and so are the buffers that it was given.
        unsafe {
            let popped = (scope == Scope::Stretch).then(|| {
                call!(self.api, cuptiRangeProfilerPopRange(CUpti_RangeProfiler_PopRange_Params => pRangeProfilerObject) {
                    pRangeProfilerObject: self.object,
                })
            });
            call!(self.api, cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params => isAllPassSubmitted) {
                pRangeProfilerObject: self.object,
            })?;
            popped.transpose()?;
            call!(self.api, cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params => numOfRangeDropped) {
                pRangeProfilerObject: self.object,
            })?;
        }
        Ok(self.data.clone())
    }
}

impl Drop for RangeProfiler {
    fn drop(&mut self) {
        let _ = self.stop();
        // SAFETY: the object is live, and is not used again.
        let _ = unsafe {
            call!(self.api, cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params => pRangeProfilerObject) {
                pRangeProfilerObject: self.object,
            })
        };
    }
}
