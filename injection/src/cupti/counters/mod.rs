//! Hardware counters for the launches that want them. None of this exists until some are asked for.
//!
//! ```text
//! launch call ─ entry ─► is it wanted? ─► worker: keep other threads out, let the GPU go idle,
//!      │                                          turn timing off, save memory
//!   the kernel runs, as the program launched it
//!      └───────── exit ──────────────────► worker: for each pass, restore memory, empty the
//!                                                  cache and launch it again
//! ```
//!
//! CUPTI's own replay cannot empty the cache between passes before 13.4, and its saving of memory
//! then doubles a small kernel's DRAM traffic. Where one pass is enough, the program's launch is it.

mod benchmark;
mod cache;
mod effect;
mod engine;
mod gpu;
mod hazards;
mod hooks;
mod launch;
mod memory;
mod peek;
mod pinned;
mod quiet;
mod replay;
mod rota;
mod turn;
mod worker;

pub use benchmark::BenchmarkResponse;
pub use hooks::CountedLaunch;

use super::Tracer;
use super::calls::FastPathBlock;
use crate::{guard, recorder};
use crossbeam::channel::{Sender, bounded};
use cupti_sys::counters::{Api, Error};
use cupti_sys::cupti::*;
use cupti_sys::driver::Driver;
use engine::Engine;
use hazards::{Hazard, Hazards};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use worker::WorkerJob;

pub struct Counters {
    tracer: &'static Tracer,
    /// Loaded at the first launch that is wanted.
    api: OnceLock<Result<&'static Api, Error>>,
    driver: Driver,
    hazards: Hazards,
    /// Whether launches come through [`hooks`].
    is_armed: AtomicBool,
    /// A benchmark wants every launch to ask.
    asks_always: AtomicBool,
    /// Every call of `--metrics-range` that was wanted has ended.
    is_done: AtomicBool,
    /// The calls inside the gate that wait for the worker.
    parked: AtomicU64,
    /// The last try to have the gate alone failed.
    was_crowded: AtomicBool,
    /// The last try to keep the flusher out failed.
    was_flushing: AtomicBool,
    /// Why no launch gets counters any more.
    retirement: OnceLock<String>,
    /// The threads that wait for the engine, to destroy a context.
    destroyers: AtomicU64,
    /// The contexts that were destroyed without it.
    lost_contexts: Mutex<Vec<usize>>,
    /// A job is handed over or not asked for, so none is done after its caller has given up.
    jobs: Sender<WorkerJob>,
    engine: Mutex<Option<Engine>>,
}

impl Tracer {
    /// Starts the worker, the first time.
    pub fn counters(&'static self) -> Result<&'static Counters, String> {
        let counters = self.counters.get_or_init(|| {
            let (jobs, taken) = bounded(0);
            let counters: &Counters = Box::leak(Box::new(Counters {
                tracer: self,
                api: OnceLock::new(),
                driver: Driver::open().map_err(|error| error.to_string())?,
                hazards: Hazards::classify(&self.cupti, &self.calls),
                is_armed: false.into(),
                asks_always: false.into(),
                is_done: false.into(),
                parked: 0.into(),
                was_crowded: false.into(),
                was_flushing: false.into(),
                retirement: OnceLock::new(),
                destroyers: 0.into(),
                lost_contexts: Mutex::default(),
                jobs,
                engine: Mutex::default(),
            }));
            guard::spawn("kerntally-count", move || counters.work(&taken))
                .map_err(|error| format!("cannot start a thread: {error}"))?;
            // These stay on: a call that enters the gate must be seen to leave it.
            counters.hazards.tracked().for_each(|id| counters.require_call(id));
            // These are on already, if CUPTI agreed.
            self.calls.wanted().for_each(|id| counters.require_call(id));
            let destroying = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING;
            let status = self.enable_callback(CUPTI_CB_DOMAIN_RESOURCE, destroying, true);
            if let Err(reason) = self.cupti.check(status) {
                counters.retire(format!("CUPTI refused to report the end of a context ({reason})"));
            }
            Ok(counters)
        });
        counters.clone()
    }

    #[inline]
    pub(super) fn loaded_counters(&self) -> Option<&'static Counters> {
        let counters = *self.counters.get()?.as_ref().ok()?;
        // A forked child has no worker.
        std::ptr::eq(recorder::current()?, self.recorder).then_some(counters)
    }

    /// Follows `--metrics`.
    pub(super) fn start_counting(&'static self) {
        let settings = &self.recorder.settings;
        if settings.counted_range().is_some() {
            match self.counters() {
                Ok(counters) => {
                    counters.choose(settings.metrics.clone(), true);
                    counters.arm(true);
                }
                Err(reason) => self.recorder.warn(format!("no kernel gets counters: {reason}")),
            }
        }
    }
}

impl Counters {
    fn api(&self) -> Result<&'static Api, Error> {
        self.api.get_or_init(|| Api::open(&self.tracer.cupti)).clone()
    }

    fn choose(&'static self, metrics: Vec<String>, empties_cache: bool) {
        self.engine().get_or_insert_with(|| Engine::new(self)).choose(metrics, empties_cache);
    }

    /// Otherwise launches take the fast path, and most other calls are not followed.
    fn arm(&self, is_armed: bool) {
        let tracer = self.tracer;
        if self.is_armed.swap(is_armed, SeqCst) != is_armed {
            tracer.calls.block_fast_path(FastPathBlock::ForCounters, is_armed);
            let stays_on =
                |id| tracer.recorder.settings.api || (!is_armed && tracer.calls.role(id).is_some());
            for id in self.hazards.others().filter(|&id| !stays_on(id)) {
                if is_armed {
                    self.require_call(id);
                } else {
                    // One that stays on only costs time.
                    tracer.enable_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, false);
                }
            }
        }
    }

    /// A call that is not reported could run in the middle of a replay, or share memory unseen.
    fn require_call(&self, id: CUpti_CallbackId) {
        let status = self.tracer.enable_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, true);
        // The driver still has obsolete functions, whose ids CUPTI may call invalid.
        let is_excused = status == CUPTI_ERROR_INVALID_PARAMETER
            && matches!(self.hazards.of(id), None | Some(Hazard::Other | Hazard::Memory));
        if !is_excused && let Some(refusal) = self.tracer.refusal_of_call(id, status) {
            self.retire(refusal);
        }
    }

    /// The first reason is kept.
    fn retire(&self, reason: String) {
        let _ = self.retirement.set(reason);
    }

    /// It fails if no further pass may begin.
    fn check_may_count(&self) -> Result<(), Error> {
        if let Some(reason) = self.retirement.get() {
            Err(reason.as_str().into())
        } else if self.is_ending() {
            Err(quiet::ENDING.into())
        } else if self.destroyers.load(SeqCst) > 0 {
            Err("a context is being destroyed".into())
        } else {
            Ok(())
        }
    }

    fn lost_contexts(&self) -> MutexGuard<'_, Vec<usize>> {
        self.lost_contexts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn engine(&self) -> MutexGuard<'_, Option<Engine>> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
