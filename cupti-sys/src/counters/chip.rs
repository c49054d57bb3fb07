//! What a chip's metrics are, and how they are worked out from counters. None of this needs a GPU.

use super::{Api, Error, text};
use crate::profiler::*;
use std::ffi::{CString, c_char};

/// What CUPTI knows of one kind of GPU's metrics.
pub struct Chip {
    api: &'static Api,
    host: *mut CUpti_Profiler_Host_Object,
}

// SAFETY: CUPTI does not tie the object to a thread.
unsafe impl Send for Chip {}

const KINDS: [CUpti_MetricType; 3] =
    [CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT];

/// What CUPTI says of one metric.
pub struct Properties {
    kind: CUpti_MetricType,
    /// In CUPTI's spelling.
    pub unit: String,
    pub description: String,
}

impl Chip {
    /// `available` is from [`Api::available_counters`]. Without it, all are taken to be.
    pub fn new(api: &'static Api, name: &str, available: Option<&[u8]>) -> Result<Self, Error> {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the name and the image outlive the call.
        let made = unsafe {
            call!(api, cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params => pHostObject) {
                profilerType: CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                pChipName: name.as_ptr(),
                pCounterAvailabilityImage: available.map_or(std::ptr::null(), <[u8]>::as_ptr),
            })
        };
        Ok(Self { api, host: made?.pHostObject })
    }

    /// The names without a suffix, such as `dram__bytes`.
    pub fn bases(&self) -> Vec<String> {
        // SAFETY: the object is live, and owns the list that it gives.
        let of_kind = |kind| unsafe {
            let listed = call!(self.api, cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params => numMetrics) {
                pHostObject: self.host,
                metricType: kind,
            });
            listed.map(|it| texts(it.ppMetricNames, it.numMetrics)).unwrap_or_default()
        };
        KINDS.into_iter().flat_map(of_kind).collect()
    }

    /// What may follow `base`, such as `.sum`.
    pub fn suffixes(&self, base: &str) -> Vec<String> {
        // CUPTI 12 answers only for a whole name.
        let with_kind = |suffix| {
            let name = format!("{base}{suffix}");
            let kind = self.properties(&name)?.kind;
            Some((CString::new(name).ok()?, kind))
        };
        let tries = ["", ".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];
        let Some((name, kind)) = tries.into_iter().find_map(with_kind) else { return Vec::new() };
        // SAFETY: as for `bases`, and the name outlives the call.
        unsafe {
            let listed = call!(self.api, cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params => ppSubMetrics) {
                pHostObject: self.host,
                metricType: kind,
                pMetricName: name.as_ptr(),
            });
            listed.map(|it| texts(it.ppSubMetrics, it.numOfSubmetrics)).unwrap_or_default()
        }
    }

    /// `None` if the chip does not have it. From CUPTI 13 on, a name needs no suffix.
    pub fn properties(&self, name: &str) -> Option<Properties> {
        let name = CString::new(name).ok()?;
        // SAFETY: the object is live, and owns the strings that it gives.
        unsafe {
            let found = call!(self.api, cuptiProfilerHostGetMetricProperties(CUpti_Profiler_Host_GetMetricProperties_Params => metricType) {
                pHostObject: self.host,
                pMetricName: name.as_ptr(),
            });
            let found = found.ok()?;
            Some(Properties {
                kind: KINDS.into_iter().find(|&kind| kind == found.metricType)?,
                unit: text(found.pDimUnit),
                description: text(found.pDescription),
            })
        }
    }

    /// Shares out the counters that `metrics` need among as few passes as will do.
    pub fn schedule(self, metrics: &[String]) -> Result<Schedule, Error> {
        let metrics = metrics.iter().map(|name| CString::new(name.as_str()).unwrap_or_default());
        let mut schedule =
            Schedule { chip: self, metrics: metrics.collect(), image: Vec::new(), passes: 0 };
        let (Chip { api, host }, mut names) = (&schedule.chip, schedule.names());
        // SAFETY: the object is live, and each buffer has the size that is given with it.
        unsafe {
            call!(api, cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params => numMetrics) {
                pHostObject: *host,
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
            })?;
            let sized = call!(api, cuptiProfilerHostGetConfigImageSize(CUpti_Profiler_Host_GetConfigImageSize_Params => configImageSize) {
                pHostObject: *host,
            })?;
            schedule.image.resize(sized.configImageSize, 0);
            call!(api, cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params => pConfigImage) {
                pHostObject: *host,
                configImageSize: schedule.image.len(),
                pConfigImage: schedule.image.as_mut_ptr(),
            })?;
            let counted = call!(api, cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params => numOfPasses) {
                configImageSize: schedule.image.len(),
                pConfigImage: schedule.image.as_mut_ptr(),
            })?;
            schedule.passes = counted.numOfPasses.max(1);
        }
        Ok(schedule)
    }
}

impl Drop for Chip {
    fn drop(&mut self) {
        // SAFETY: the object is live, and is not used again.
        let _ = unsafe {
            call!(self.api, cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params => pHostObject) {
                pHostObject: self.host,
            })
        };
    }
}

/// The passes that a chip needs for some metrics.
pub struct Schedule {
    chip: Chip,
    metrics: Vec<CString>,
    pub(super) image: Vec<u8>,
    pub passes: usize,
}

impl Schedule {
    pub(super) fn names(&self) -> Vec<*const c_char> {
        self.metrics.iter().map(|name| name.as_ptr()).collect()
    }

    /// A value for each metric, from `data` that has had every pass.
    pub fn evaluate(&self, data: &[u8]) -> Result<Vec<f64>, Error> {
        let (Chip { api, host }, mut names) = (&self.chip, self.names());
        let mut values = vec![f64::NAN; names.len()];
        // SAFETY: the object is live, and each buffer has the size that is given with it.
        unsafe {
            let info = call!(api, cuptiRangeProfilerGetCounterDataInfo(CUpti_RangeProfiler_GetCounterDataInfo_Params => numTotalRanges) {
                pCounterDataImage: data.as_ptr(),
                counterDataImageSize: data.len(),
            })?;
            if info.numTotalRanges == 0 {
                return Err(Error::Other("CUPTI's range profiler did not see the launch".into()));
            }
            call!(api, cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params => pMetricValues) {
                pHostObject: *host,
                pCounterDataImage: data.as_ptr(),
                counterDataImageSize: data.len(),
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                pMetricValues: values.as_mut_ptr(),
            })?;
        }
        Ok(values)
    }
}

/// # Safety
///
/// `list` must point to `count` C strings.
unsafe fn texts(list: *mut *const c_char, count: usize) -> Vec<String> {
    // SAFETY: this function's conditions.
    (0..count).map(|index| unsafe { text(list.add(index).read()) }).collect()
}
