//! Turns kernel timing on and off, for a pause or a budget. It runs on the flusher's thread, so a
//! switch never meets a flush.

use super::{TRANSFER_RECORDS, Tracer};
use cupti_sys::cupti::*;
use kerntally_collector::budget::{Feedback, Plan, Planner};
use kerntally_collector::event::Timing;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// While nobody waits at it, the gate may stay closing for this long.
const SHUT_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a launcher waits there for other threads' calls. Where long copies overlap, no short
/// wait would ever do, so it doubles with each wait in vain and halves with each switch.
const MIN_PATIENCE: Duration = Duration::from_millis(2);
const MAX_PATIENCE: Duration = Duration::from_millis(32);
/// The next try is this many times a vain wait later, unless a caller is waiting for it.
const BACK_OFF: u32 = 200;

/// What the hooks and the other threads share with the switcher.
#[derive(Default)]
pub struct TimingState {
    /// Counted only under a budget, which is looked at again when they reach `due`.
    launches: AtomicU64,
    due: AtomicU64,
    feedback: Mutex<Feedback>,
    pub is_timing: AtomicBool,
    pub switches: AtomicU64,
    pub is_possible: AtomicBool,
}

impl TimingState {
    /// Returns whether the switcher must be woken.
    #[inline]
    pub fn count_launch(&self) -> bool {
        self.launches.fetch_add(1, Relaxed) + 1 == self.due.load(Relaxed)
    }

    pub fn tell(&self, feedback: Feedback) {
        *self.feedback.lock().unwrap_or_else(PoisonError::into_inner) = feedback;
    }

    fn feedback(&self) -> Feedback {
        *self.feedback.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct TimingSwitcher {
    tracer: &'static Tracer,
    planner: Option<Planner>,
    plan: Plan,
    /// The launches and the active time when the plan came into force, or `None` until it does.
    began: Option<(u64, u64)>,
    /// The same when a pause or a suspension began, which is no part of any plan.
    set_aside: Option<(u64, u64)>,
    /// Of the window that is next announced.
    weight: f32,
    waited_ns: u64,
    patience: Duration,
    /// When the last try failed, and how long a launcher had waited.
    failure: Option<(Instant, Duration)>,
}

impl TimingSwitcher {
    pub fn new(tracer: &'static Tracer) -> Self {
        let seed = std::hash::RandomState::new().hash_one(std::process::id());
        let budget =
            tracer.recorder.settings.budget.filter(|_| tracer.switch.is_possible.load(SeqCst));
        let planner = budget.map(|budget| Planner::new(budget, seed));
        Self {
            tracer,
            planner,
            plan: Planner::FIRST_PLAN,
            began: None,
            set_aside: None,
            weight: 0.0,
            waited_ns: 0,
            patience: MIN_PATIENCE,
            failure: None,
        }
    }

    /// Does whatever is due, and returns whether to be called again at once.
    pub fn step(&mut self) -> bool {
        let (recorder, switch) = (self.tracer.recorder, &self.tracer.switch);
        let (pause, suspension) = (recorder.pause.request(), recorder.suspension.request());
        let progress = || (switch.launches.load(Relaxed), switch.feedback().active_ns);
        if pause.is_on() {
            // Nothing is recorded from here on, whether or not timing can be turned off yet.
            recorder.grant_pause(pause);
        }
        if pause.is_on() || suspension.is_on() {
            self.set_aside.get_or_insert_with(progress);
        } else {
            if let (Some(since), Some(began)) = (self.set_aside.take(), self.began) {
                let now = progress();
                self.begin((began.0 + now.0 - since.0, began.1 + now.1 - since.1));
            }
            self.follow_plan();
        }

        let is_timing = switch.is_timing.load(SeqCst);
        let should_time = !pause.is_on() && (self.plan.is_timing || suspension.is_on());
        let is_new_plan = self.began.is_none() && self.set_aside.is_none();
        let is_new_window = recorder.suspension.grant(suspension) || is_new_plan;
        self.weight = if suspension.is_on() { 0.0 } else { self.plan.weight };
        if should_time != is_timing && switch.is_possible.load(SeqCst) {
            let is_awaited = pause.is_pending() || suspension.is_pending();
            let back_off = if is_awaited { 1 } else { BACK_OFF };
            let may_try = self.failure.is_none_or(|(at, wait)| at.elapsed() >= wait * back_off);
            if !may_try || !self.flip(should_time, pause.is_on()) {
                return is_awaited;
            }
        } else if is_new_window && should_time && is_timing && self.planner.is_some() {
            self.announce(true);
        }
        recorder.grant_pause(pause);
        recorder.pause.confirm(pause);
        recorder.suspension.confirm(suspension);

        if is_new_plan {
            self.begin(progress());
        }
        false
    }

    fn begin(&mut self, progress: (u64, u64)) {
        self.began = Some(progress);
        self.tracer.switch.due.store(progress.0 + self.plan.launches, Relaxed);
    }

    fn follow_plan(&mut self) {
        let switch = &self.tracer.switch;
        let (Some(planner), Some((first, began_ns))) = (&mut self.planner, self.began) else {
            return;
        };
        let (launches, feedback) = (switch.launches.load(Relaxed) - first, switch.feedback());
        // The active time is a little behind, so at first it is all the last plan's.
        let active_ns = if feedback.launches > first { feedback.active_ns - began_ns } else { 0 };
        if self.plan.is_over(launches, active_ns) {
            self.plan =
                planner.next(launches, feedback, [self.waited_ns, switch.switches.load(Relaxed)]);
            self.began = None;
        }
    }

    /// Tells the collector.
    fn announce(&self, is_on: bool) {
        if is_on {
            self.tracer.recorder.emit_timing_event(Timing::On { weight: self.weight });
        } else {
            self.tracer.announce_off();
        }
    }

    /// Returns false if some launcher's call kept the switch from happening.
    fn flip(&mut self, is_on: bool, is_pause: bool) -> bool {
        let Tracer { recorder, gate, switch, .. } = self.tracer;
        // Replays that have ended are then delivered before anything can overwrite their times.
        if is_pause && self.tracer.flusher.is_cuda_up() {
            self.tracer.flush(false, false);
        }
        let is_shut = gate.shut(SHUT_TIMEOUT, self.patience);
        if is_shut {
            self.announce(is_on);
            let outcome = self.tracer.set_timing(is_on).inspect_err(|_| self.announce(!is_on));
            gate.open();
            switch.switches.fetch_add(1, Relaxed);
            if let Err(reason) = outcome {
                switch.is_possible.store(false, SeqCst);
                recorder.warn(format!("CUPTI refused to switch kernel timing ({reason})"));
            }
        }
        let waited_ns = gate.take_waited_ns();
        self.waited_ns += waited_ns;
        recorder.emit_timing_event(Timing::Waited(waited_ns));
        self.failure = (!is_shut).then(|| (Instant::now(), Duration::from_nanos(waited_ns)));
        if is_shut {
            self.patience = MIN_PATIENCE.max(self.patience / 2);
        } else if waited_ns > 0 && self.patience < MAX_PATIENCE {
            self.patience *= 2;
        } else if waited_ns > 0 {
            recorder.warn(
                "long copies or launches kept kernel timing from being switched for a while, so \
                 too many or too few kernels may be timed"
                    .into(),
            );
        }
        if gate.breaches.load(Relaxed) > 0 && is_on {
            switch.is_possible.store(false, SeqCst);
            recorder.warn(
                "CUPTI took over a second to switch kernel timing, so timing now stays on".into(),
            );
        }
        is_shut
    }
}

impl Tracer {
    /// Marks the moment among both the host events and the GPU's records.
    pub(super) fn announce_off(&self) {
        let corrupts_replays = self.version.corrupts_replays();
        self.recorder.emit_timing_event(Timing::Off { corrupts_replays });
        self.buffers.mark_switch();
    }

    /// No thread may be inside a launch call.
    pub(super) fn set_timing(&self, is_on: bool) -> Result<(), String> {
        self.set_records(is_on).map(|()| self.switch.is_timing.store(is_on, SeqCst))
    }

    /// The same, unknown to the switcher, which must be kept waiting until it is undone.
    pub(super) fn set_records(&self, is_on: bool) -> Result<(), String> {
        if !is_on && self.version.may_deadlock_in_disabling() {
            return Err(
                "the first release of CUPTI 13.0 can deadlock in that; use 13.0 update 1 or later"
                    .into(),
            );
        }
        let set = |kind| self.set_record_kind(kind, is_on);
        set(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)?;
        for kind in TRANSFER_RECORDS.into_iter().filter(|_| !self.recorder.settings.no_memory) {
            if let (Err(reason), true) = (set(kind), is_on) {
                self.recorder.warn(format!(
                    "some copies cannot be timed: CUPTI refused record kind {kind} ({reason})"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn set_record_kind(
        &self,
        kind: CUpti_ActivityKind,
        is_on: bool,
    ) -> Result<(), String> {
        if self.has_failed() {
            return Err("it has failed".into());
        }
        let cupti = &self.cupti;
        // SAFETY: neither call takes a pointer.
        cupti.check(unsafe {
            if is_on { cupti.cuptiActivityEnable(kind) } else { cupti.cuptiActivityDisable(kind) }
        })
    }
}
