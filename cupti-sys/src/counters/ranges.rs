//! Reads the counters of one pass over one kernel, or over a range of a context's work.

use super::{Api, Error, Schedule};
use crate::driver::CUcontext;
use crate::profiler::*;

/// What is counted as one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The next kernel alone. Its launch call returns only when it has ended. A pass that gets no
    /// kernel spoils those after it.
    Kernel,
    /// Everything from the start to the stop.
    Range,
}

/// CUPTI's reader of counters for one context. While it lives, no other process can use that GPU's
/// counters. It must be dropped before its context is destroyed, or CUPTI crashes.
pub struct RangeProfiler {
    api: &'static Api,
    object: *mut CUpti_RangeProfiler_Object,
    scope: Scope,
    /// CUPTI keeps the first pointers that it gets to these two.
    config: Box<[u8]>,
    data: Box<[u8]>,
    passes: usize,
    pass: usize,
    is_running: bool,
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
        // SAFETY: this function's conditions. The buffer is null, or has the size that is given
        // with it.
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
    pub unsafe fn enable(
        api: &'static Api,
        context: CUcontext,
        schedule: &Schedule,
        scope: Scope,
    ) -> Result<Self, Error> {
        let (config, mut names) = (schedule.image.as_slice().into(), schedule.names());
        // SAFETY: this function's conditions, and the names are as many as is said.
        unsafe {
            let enabled = call!(api, cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params => pRangeProfilerObject) {
                ctx: context.cast(),
            });
            let object = enabled?.pRangeProfilerObject;
            let (data, passes) = (Box::default(), schedule.passes);
            let mut this =
                Self { api, object, scope, config, data, passes, pass: 0, is_running: false };
            let sized = call!(api, cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params => counterDataSize) {
                pRangeProfilerObject: object,
                pMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            })?;
            this.data = vec![0; sized.counterDataSize].into();
            Ok(this)
        }
    }

    /// The number of the pass that is due. CUPTI takes them in turn, whatever it is told.
    pub fn pass(&self) -> usize {
        self.pass
    }

    fn pushes(&self) -> bool {
        self.scope == Scope::Range || self.api.always_pushes
    }

    pub fn start(&mut self) -> Result<(), Error> {
        let _ = self.stop();
        // SAFETY: the object is live, and the buffers outlive it.
        unsafe {
            if self.pass == 0 {
                call!(self.api, cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params => pCounterData) {
                    pRangeProfilerObject: self.object,
                    counterDataSize: self.data.len(),
                    pCounterData: self.data.as_mut_ptr(),
                })?;
            }
            call!(self.api, cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params => targetNestingLevel) {
                pRangeProfilerObject: self.object,
                configSize: self.config.len(),
                pConfig: self.config.as_ptr(),
                counterDataImageSize: self.data.len(),
                pCounterDataImage: self.data.as_mut_ptr(),
                range: if self.scope == Scope::Kernel { CUPTI_AutoRange } else { CUPTI_UserRange },
                replayMode: CUPTI_ApplicationReplay,
                maxRangesPerPass: 1,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
                passIndex: self.pass,
            })?;
            call!(self.api, cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params => pRangeProfilerObject) {
                pRangeProfilerObject: self.object,
            })?;
            self.is_running = true;
            if self.pushes() {
                call!(self.api, cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params => pRangeName) {
                    pRangeProfilerObject: self.object,
                    pRangeName: c"kerntally".as_ptr(),
                })?;
            }
        }
        Ok(())
    }

    /// Waits for the pass. After the last one it gives the data.
    pub fn stop(&mut self) -> Result<Option<&[u8]>, Error> {
        if !std::mem::take(&mut self.is_running) {
            return Err(Error::Other("no pass began".into()));
        }
        // SAFETY: the object is live, and so are the buffers that it was given.
        unsafe {
            let popped = self.pushes().then(|| {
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
        self.pass = (self.pass + 1) % self.passes;
        Ok((self.pass == 0).then_some(&self.data))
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
