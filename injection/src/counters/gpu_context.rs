//! What is kept in the one context whose counters are being read.

use super::l2_flush::{L2Buffer, L2Flusher};
use super::shared::Shared;
use cupti_sys::counters::{Chip, Error, RangeProfiler, Schedule, Scope};
use cupti_sys::driver::*;
use kerntally_collector::event::counters::{CounterOutcome, Measurement};
use kerntally_collector::metrics::{Catalog, MetricSelection};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::time::Duration;

const STILL_BUSY: &str = "the GPU stayed busy for longer than --metrics-timeout";
pub const DESTROYED: &str = "its context was destroyed";

/// The metrics as one chip gives them.
pub struct MetricPlan {
    pub selection: MetricSelection,
    pub schedule: Schedule,
}

impl MetricPlan {
    pub fn new(chip: Chip, metrics: &[String]) -> Result<Self, Error> {
        let catalog = Catalog {
            bases: chip.bases(),
            suffixes: &|base| chip.suffixes(base),
            unit: &|name| Some(chip.properties(name)?.unit),
        };
        let selection = MetricSelection::new(metrics, &catalog).map_err(Error::NoMetric)?;
        Ok(Self { schedule: chip.schedule(&selection.sources())?, selection })
    }
}

/// What reading counters needs in one CUDA context.
pub struct GpuContext {
    shared: &'static Shared,
    pub context: CUcontext,
    device: CUdevice,
    event: CUevent,
    /// The event has not come within the timeout.
    is_stuck: bool,
    /// Memory to free. That waits for the GPU, whose kernel may be waiting for the program.
    kept: ManuallyDrop<Vec<Box<dyn Send>>>,
    pub plan: Option<MetricPlan>,
    l2_flusher: Option<L2Flusher>,
    profiler: Option<RangeProfiler>,
    /// Its last passes did not end well, so it is not used again.
    pub is_doubtful: bool,
    /// A restore of its memory has been seen to work.
    pub has_restored: bool,
}

// SAFETY: the driver's handles are not tied to a thread.
unsafe impl Send for GpuContext {}

impl GpuContext {
    /// # Safety
    ///
    /// This must be dropped before `context` is destroyed.
    pub unsafe fn new(shared: &'static Shared, context: CUcontext) -> Result<Self, Error> {
        let (driver, mut device, mut event) = (&shared.driver, 0, null_mut());
        if driver.cuCtxRecordEvent.is_err() {
            return Err(Error::Other("counters need a driver for CUDA 12.5 or later".into()));
        }
        // SAFETY: this function's conditions, and each call gets a place for its result.
        unsafe {
            driver.check("cuCtxSetCurrent", driver.cuCtxSetCurrent(context))?;
            driver.check("cuCtxGetDevice", driver.cuCtxGetDevice(&mut device))?;
            driver.check(
                "cuEventCreate",
                driver.cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING),
            )?;
        }
        let (plan, l2_flusher, profiler) = (None, None, None);
        Ok(Self {
            shared,
            context,
            device,
            event,
            is_stuck: false,
            is_doubtful: false,
            has_restored: false,
            kept: ManuallyDrop::default(),
            plan,
            l2_flusher,
            profiler,
        })
    }

    /// Makes the context current, and waits a bounded time for all its work. That is not waited for
    /// twice, so a kernel that never ends costs one timeout.
    pub fn wait_for_idle(&mut self) -> Result<(), Error> {
        self.is_stuck = !self.is_idle_within(self.shared.availability.timeout)?;
        if self.is_stuck { Err(STILL_BUSY.into()) } else { Ok(()) }
    }

    pub fn is_idle_within(&mut self, timeout: Duration) -> Result<bool, Error> {
        let (driver, event) = (&self.shared.driver, self.event);
        if self.is_lost() {
            return Err(DESTROYED.into());
        }
        // SAFETY: the context and its event are live.
        unsafe {
            let has_come = || driver.cuEventQuery(event) != CUDA_ERROR_NOT_READY;
            driver.check("cuCtxSetCurrent", driver.cuCtxSetCurrent(self.context))?;
            if self.is_stuck && !has_come() {
                return Ok(false);
            }
            self.is_stuck = false;
            driver.check("cuCtxRecordEvent", driver.cuCtxRecordEvent(self.context, event))?;
            if !self.shared.availability.wait(timeout, has_come) {
                return Ok(false);
            }
            self.kept.clear();
            driver.check("waiting for the GPU", driver.cuEventQuery(event))?;
        }
        Ok(true)
    }

    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    /// Whether the context was destroyed while the worker hung. Nothing of it may be used or freed.
    pub fn is_lost(&self) -> bool {
        self.shared.availability.lost_contexts().contains(&self.context.addr())
    }

    pub fn keep_until_idle(&mut self, memory: Box<dyn Send>) {
        self.kept.push(memory);
    }

    /// Takes the counters of the GPU, which must be idle and untimed, since CUPTI runs a kernel of
    /// its own. Returns the number of passes.
    pub fn claim(&mut self, metrics: &[String], scope: Scope, pass: usize) -> Result<usize, Error> {
        let api = self.shared.api()?;
        let due = self.profiler.as_ref().map_or(0, RangeProfiler::pass);
        if std::mem::take(&mut self.is_doubtful) || due != pass {
            self.release();
        }
        if self.profiler.is_none() {
            if pass > 0 {
                return Err("its earlier passes were on another GPU".into());
            }
            let name = api.chip_name(self.device.unsigned_abs())?;
            // SAFETY: the context is live. This is also what says that the counters cannot be had.
            let available = unsafe { api.available_counters(self.context) }?;
            let plan = match &mut self.plan {
                Some(plan) => plan,
                none => {
                    none.insert(MetricPlan::new(Chip::new(api, &name, Some(&available))?, metrics)?)
                }
            };
            // SAFETY: it is dropped with this.
            let enabled =
                unsafe { RangeProfiler::enable(api, self.context, &plan.schedule, scope) };
            self.profiler = Some(enabled?);
        }
        Ok(self.claimed()?.0.schedule.passes)
    }

    pub fn is_claimed(&self) -> bool {
        self.profiler.is_some()
    }

    /// Leaves the counters to other processes.
    pub fn release(&mut self) {
        let profiler = self.profiler.take();
        if self.is_lost() {
            std::mem::forget(profiler);
        }
    }

    pub fn cache_buffer(&mut self) -> Result<L2Buffer, Error> {
        let driver = &self.shared.driver;
        let l2_flusher = match &mut self.l2_flusher {
            Some(l2_flusher) => l2_flusher,
            none => none.insert(L2Flusher::load(driver)?),
        };
        Ok(l2_flusher.buffer()?)
    }

    fn claimed(&mut self) -> Result<(&MetricPlan, &mut RangeProfiler), Error> {
        if self.is_lost() {
            return Err(DESTROYED.into());
        }
        let both = self.plan.as_ref().zip(self.profiler.as_mut());
        both.ok_or_else(|| Error::Other("the counters have been released".into()))
    }

    /// Begins the pass that is due.
    pub fn start(&mut self) -> Result<(), Error> {
        self.is_doubtful = true;
        self.claimed()?.1.start()
    }

    pub fn stop(&mut self) -> Result<CounterOutcome, Error> {
        let device = self.device.unsigned_abs();
        let (MetricPlan { selection, schedule }, profiler) = self.claimed()?;
        let Some(data) = profiler.stop()? else { return Ok(CounterOutcome::Pass) };
        let (ns, readings) = selection.read(&schedule.evaluate(data)?);
        Ok(CounterOutcome::Read(Measurement { device, ns, readings }))
    }
}
