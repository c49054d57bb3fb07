//! Finds CUPTI and subscribes to launches and to their records.

mod brief;
mod buffers;
mod callbacks;
mod calls;
mod counters;
mod cubin;
mod device_launches;
mod flusher;
mod functions;
mod gate;
mod graphs;
mod managed;
mod records;
mod stall;
mod switch;
mod versions;

pub use callbacks::CallState;
pub use counters::BenchmarkResponse;
pub use records::Batch;

use crate::guard;
use crate::recorder::{self, Recorder};
use buffers::Buffers;
use calls::ApiCalls;
use counters::Counters;
use cupti_sys::cupti::*;
use cupti_sys::driver::Driver;
use cupti_sys::locate::Surroundings;
use device_launches::DeviceLaunches;
use flusher::Flusher;
use gate::LaunchGate;
use kerntally_collector::event::Timing;
use kerntally_collector::profile;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use switch::TimingState;
use versions::Version;

const HOW_TO_INSTALL: &str = "Install it with `pip install nvidia-cuda-cupti` (for CUDA 12, \
    `nvidia-cuda-cupti-cu12`) or set KERNTALLY_CUPTI; `kerntally doctor` shows where it looks";
const TRANSFER_RECORDS: [CUpti_ActivityKind; 3] =
    [CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET];
const CONSEQUENCE: &str = "so ranges get host times only";

pub struct Tracer {
    recorder: &'static Recorder,
    cupti: Cupti,
    /// Asked once, since each call into CUPTI 13.2 is slow.
    version: Version,
    calls: ApiCalls,
    pub library: profile::Cupti,
    pub buffers: Buffers,
    pub flusher: Flusher,
    pub gate: LaunchGate,
    pub switch: TimingState,
    device_launches: DeviceLaunches,
    driver: OnceLock<Option<Driver>>,
    follows_waits: AtomicBool,
    uses_managed_memory: AtomicBool,
    pub lacks_migrations: AtomicBool,
    /// CUPTI has had a fatal error, and must not be called again.
    has_failed: AtomicBool,
    /// Calls to CUPTI that failed, so that records may be missing which no other count has.
    pub errors: AtomicU64,
    subscriber: AtomicPtr<CUpti_Subscriber_st>,
    counters: OnceLock<Result<&'static Counters, String>>,
}

enum Refusal {
    /// Another copy may do.
    Unusable(String),
    /// A process has one subscriber.
    Taken,
}

/// Does nothing the second time.
pub fn attach(recorder: &'static Recorder) {
    recorder.tracer.get_or_init(|| {
        // CUPTI starts a thread of its own.
        let tracer = guard::with_signals_blocked(|| subscribe_to_any(recorder));
        recorder::finish_at_exit();
        tracer.map_err(|message| recorder.warn(message)).ok()
    });
}

fn subscribe_to_any(recorder: &'static Recorder) -> Result<&'static Tracer, String> {
    let candidates: Vec<PathBuf> = match &recorder.settings.cupti {
        Some(explicit) => vec![explicit.clone()],
        None => Surroundings::of_this_process().candidates(),
    };
    let mut first_failure = None;
    for path in &candidates {
        // A bare name that the loader does not know is no failure worth a mention.
        let outcome = match Cupti::open(path) {
            Err(_) if path.is_relative() => continue,
            Err(reason) => Err(Refusal::Unusable(reason)),
            Ok(cupti) => Tracer::subscribe(recorder, cupti, path),
        };
        match outcome {
            Ok(tracer) => return Ok(tracer),
            Err(Refusal::Taken) => {
                return Err(format!(
                    "another tool already holds CUPTI in this process, {CONSEQUENCE}"
                ));
            }
            Err(Refusal::Unusable(reason)) => _ = first_failure.get_or_insert((path, reason)),
        }
    }
    Err(match first_failure {
        Some((path, reason)) => format!(
            "cannot use {} ({reason}), {CONSEQUENCE}. It must be no newer than the driver. {HOW_TO_INSTALL}",
            path.display()
        ),
        None => format!("libcupti was not found, {CONSEQUENCE}. {HOW_TO_INSTALL}"),
    })
}

impl Tracer {
    fn subscribe(
        recorder: &'static Recorder,
        cupti: Cupti,
        path: &Path,
    ) -> Result<&'static Self, Refusal> {
        let version = Version(cupti.api_version());
        // Even a copy that refuses stays loaded, since it may have started threads.
        let tracer: &Self = Box::leak(Box::new(Self {
            recorder,
            version,
            calls: ApiCalls::classify(&cupti, &recorder.settings, version.has_stale_names()),
            library: profile::Cupti {
                library: path.display().to_string(),
                version: cupti.release(),
            },
            buffers: Buffers::new(&cupti),
            device_launches: DeviceLaunches::default(),
            driver: OnceLock::new(),
            follows_waits: false.into(),
            uses_managed_memory: false.into(),
            lacks_migrations: false.into(),
            has_failed: false.into(),
            errors: 0.into(),
            flusher: Flusher::default(),
            gate: LaunchGate::default(),
            switch: TimingState::default(),
            subscriber: AtomicPtr::default(),
            counters: OnceLock::new(),
            cupti,
        }));
        let cupti = &tracer.cupti;
        let mut subscriber = std::ptr::null_mut();
        let data = std::ptr::from_ref(tracer).cast_mut().cast();
        // SAFETY: the callback expects a tracer as its data, and this one lives for good.
        let status =
            unsafe { cupti.cuptiSubscribe(&mut subscriber, Some(callbacks::on_callback), data) };
        if status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED {
            return Err(Refusal::Taken);
        }
        cupti.check(status).map_err(Refusal::Unusable)?;
        tracer.subscriber.store(subscriber, SeqCst);
        if let Err(reason) = tracer.enable(subscriber) {
            // SAFETY: the handle is the one that CUPTI just gave us.
            unsafe { cupti.cuptiUnsubscribe(subscriber) };
            return Err(Refusal::Unusable(reason));
        }
        tracer.start_flusher();
        tracer.start_counting();
        Ok(tracer)
    }

    fn enable(&self, subscriber: CUpti_SubscriberHandle) -> Result<(), String> {
        let (cupti, settings) = (&self.cupti, &self.recorder.settings);
        // SAFETY: the handle is live, the buffer callbacks keep CUPTI's contract, and the attribute
        // is a `size_t`.
        unsafe {
            let (requested, completed) = (buffers::on_requested, buffers::on_completed);
            cupti.check(cupti.cuptiActivityRegisterCallbacks(Some(requested), Some(completed)))?;
            let (mut size, mut limit) = (size_of::<usize>(), stall::TIMESTAMP_BUFFERS);
            let attribute = CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT;
            let status =
                cupti.cuptiActivitySetAttribute(attribute, &mut size, (&raw mut limit).cast());
            if let Err(reason) = cupti.check(status) {
                self.recorder.warn(format!(
                    "CUPTI refused to limit its timestamp buffers ({reason}), so behind a kernel that \
                     never ends it may take a gigabyte of the host's memory and of the GPU's"
                ));
            }
            // CUPTI refuses callbacks and kinds that are newer than itself or than the driver, and
            // those can do no work here. Only what every version has is required.
            let enable =
                |domain, id| cupti.cuptiEnableCallback(1, subscriber, domain, id) == CUPTI_SUCCESS;
            let calls = self.calls.wanted().filter(|&id| self.follow_call(id)).count();
            let resources = callbacks::RESOURCES
                .into_iter()
                .chain(graphs::RESOURCES)
                .filter(|&id| enable(CUPTI_CB_DOMAIN_RESOURCE, id))
                .count();
            if calls == 0 || resources == 0 {
                return Err("it enabled no callback".into());
            }
            for id in callbacks::STATES {
                enable(CUPTI_CB_DOMAIN_STATE, id);
            }
            if settings.api {
                for domain in [CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API] {
                    cupti.check(cupti.cuptiEnableDomain(1, subscriber, domain))?;
                }
            }
        }
        self.enable_records()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    fn count_error(&self, what: &str, reason: &str) {
        self.errors.fetch_add(1, SeqCst);
        self.recorder.warn(format!("CUPTI failed to {what} ({reason}), so some may be missing"));
    }

    fn give_up(&self) {
        self.has_failed.store(true, SeqCst);
        self.switch.is_possible.store(false, SeqCst);
    }

    fn driver(&self) -> Option<&Driver> {
        self.driver.get_or_init(|| Driver::open().ok()).as_ref()
    }

    fn records_may_be_misnamed(&self) -> bool {
        self.calls.names_after_unload && self.calls.unloads.count() != 0
    }

    fn times_whole_graphs(&self) -> bool {
        self.recorder.settings.whole_graphs && self.version.can_time_whole_graphs()
    }

    fn enable_callback(
        &self,
        domain: CUpti_CallbackDomain,
        id: CUpti_CallbackId,
        is_on: bool,
    ) -> CUptiResult {
        if self.has_failed() {
            return CUPTI_ERROR_NOT_INITIALIZED;
        }
        let subscriber = self.subscriber.load(SeqCst);
        // SAFETY: a tracer whose subscription has been ended is not used again.
        unsafe { self.cupti.cuptiEnableCallback(is_on.into(), subscriber, domain, id) }
    }

    /// Why CUPTI answered `status` for the driver's call `id`. `None` if it agreed, or if the driver
    /// has no such function for the program to call.
    fn refusal_of_call(&self, id: CUpti_CallbackId, status: CUptiResult) -> Option<String> {
        let reason = self.cupti.check(status).err()?;
        let name = calls::name_of(&self.cupti, id).filter(|name| !Driver::lacks(name))?;
        Some(format!("CUPTI refused to report calls of {name} ({reason})"))
    }

    /// Returns whether CUPTI agreed. An id that it calls invalid is no cause for a warning.
    fn follow_call(&self, id: CUpti_CallbackId) -> bool {
        let status = self.enable_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, true);
        if status != CUPTI_ERROR_INVALID_PARAMETER
            && !self.has_failed()
            && let Some(refusal) = self.refusal_of_call(id, status)
        {
            self.recorder
                .warn(format!("{refusal}, so some GPU work may get the wrong range or none"));
        }
        status == CUPTI_SUCCESS
    }

    /// From now on, waits for the GPU tell when work that has no record of its own was over.
    fn follow_waits(&self) {
        if !self.follows_waits.swap(true, SeqCst) {
            for id in self.calls.waits() {
                self.follow_call(id);
            }
        }
    }

    fn enable_records(&self) -> Result<(), String> {
        let Self { cupti, recorder, .. } = self;
        let settings = &recorder.settings;
        let can_switch = self.version.can_switch_timing();
        self.switch.is_possible.store(can_switch, SeqCst);
        if !can_switch && (settings.budget.is_some() || settings.start_paused) {
            recorder.warn(format!(
                "--budget and pausing are not known to be safe with CUPTI {}, so every kernel is \
                 timed; use 12.8, 12.9, or 13.0 update 1 or later",
                cupti.release()
            ));
        }
        if !self.version.times_conditional_bodies() {
            recorder.emit_timing_event(Timing::NoBodies);
        }
        if settings.whole_graphs && !self.times_whole_graphs() {
            recorder.warn(format!(
                "--graphs whole is not known to be safe with CUPTI {}, so each node is timed; 12.8 \
                 loses whole replays, so use 13.0 or later",
                cupti.release()
            ));
        } else if settings.whole_graphs {
            // It must be chosen at the start: enabling it later crashes CUPTI.
            // SAFETY: takes no pointer.
            cupti.check(unsafe { cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) })?;
            recorder.emit_timing_event(Timing::WholeGraphs);
            let enable = cupti.cuptiActivityEnableDeviceGraph.as_ref();
            // SAFETY: takes no pointer.
            if enable.is_ok_and(|enable| unsafe { enable(1) } == CUPTI_SUCCESS) {
                recorder.emit_timing_event(Timing::DeviceGraphs);
            }
        }
        if can_switch && recorder.pause.request().is_on() {
            self.announce_off();
            return Ok(());
        }
        self.set_timing(true)
    }
}
