//! Puts the parts for counters together, when some are first asked for.

use super::arming::Arming;
use super::hooks::CounterHooks;
use super::queries::CounterQueries;
use super::shared::Shared;
use super::worker::Worker;
use crate::cupti::CuptiParts;
use crate::cupti::obstacle::Obstacle;
use crate::os::leak;
use crate::process::{self, Context};
use cupti_sys::driver::Driver;
use std::sync::OnceLock;

/// The place of those parts, or of the reason why there are none.
pub struct CountersSlot {
    queries: &'static CounterQueries,
    hooks: OnceLock<Result<CounterHooks, String>>,
}

impl CountersSlot {
    pub fn new(queries: &'static CounterQueries) -> Self {
        Self { queries, hooks: OnceLock::new() }
    }

    #[inline]
    pub fn get(&self) -> Option<&CounterHooks> {
        let hooks = self.hooks.get()?.as_ref().ok()?;
        // A forked child has no worker.
        std::ptr::eq(process::current()?, hooks.worker.shared.context).then_some(hooks)
    }

    /// Starts the worker, the first time.
    pub fn get_or_start(&self, cupti: &'static CuptiParts) -> Result<&CounterHooks, String> {
        if self.hooks.get().is_none() && !cupti.timing.stay_attached_for(Obstacle::Counters) {
            return Err("CUPTI is detached, and cannot be attached just now".into());
        }
        let hooks = self.hooks.get_or_init(|| {
            let driver = Driver::open().map_err(|error| error.to_string())?;
            let shared = leak(Shared::new(cupti, driver));
            let arming = Arming::new(cupti, shared.hazards, shared.availability);
            let worker = Worker::start(shared, arming)
                .map_err(|error| format!("cannot start a thread: {error}"))?;
            worker.arming.follow_hazards();
            Ok(CounterHooks {
                worker,
                queries: self.queries,
                calls: cupti.calls,
                gate: cupti.gate,
                flushes: cupti.flushes,
            })
        });
        hooks.as_ref().map_err(String::clone)
    }

    /// Follows `--metrics`.
    pub fn follow_settings(&self, cupti: &'static CuptiParts) {
        let Context { settings, warnings, .. } = cupti.context;
        if settings.counted_range().is_none() {
            return;
        }
        match self.get_or_start(cupti) {
            Ok(CounterHooks { worker, .. }) => {
                worker.choose(settings.metrics.clone(), true);
                worker.arming.arm(true);
            }
            Err(reason) => warnings.warn(format!("no kernel gets counters: {reason}")),
        }
    }
}
