//! Turns kernel timing on and off, for a pause or a budget. It runs on the flush thread's thread,
//! so a switch never meets a flush.

use super::CuptiParts;
use kerntally_collector::budget::{Planner, TimingPlan};
use kerntally_collector::event::Timing;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

/// While nobody waits at it, the gate may stay closing for this long.
const SHUT_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a launcher waits there for other threads' calls. Where long copies overlap, no short
/// wait would ever do, so it doubles with each wait in vain and halves with each switch.
const MIN_PATIENCE: Duration = Duration::from_millis(2);
const MAX_PATIENCE: Duration = Duration::from_millis(32);
/// The next try is this many times a vain wait later, unless a caller is waiting for it.
const BACK_OFF: u32 = 200;

/// The plan that is being followed, and how the last switches went.
pub struct TimingSwitcher {
    parts: &'static CuptiParts,
    planner: Option<Planner>,
    plan: TimingPlan,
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
    pub fn new(parts: &'static CuptiParts) -> Self {
        let seed = std::hash::RandomState::new().hash_one(std::process::id());
        let budget = parts.context.settings.budget.filter(|_| parts.timing.can_switch());
        let planner = budget.map(|budget| Planner::new(budget, seed));
        Self {
            parts,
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
        let CuptiParts { context, queues, timing, .. } = *self.parts;
        let (pause, suspension) = (context.pause.request(), context.suspension.request());
        let progress = || (timing.launches.load(Relaxed), timing.feedback().active_ns);
        if pause.is_on() {
            // Nothing is recorded from here on, whether or not timing can be turned off yet.
            queues.grant_pause(&context.pause, pause);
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

        let is_timing = timing.is_timing.load(SeqCst);
        let should_time = !pause.is_on() && (self.plan.is_timing || suspension.is_on());
        let is_new_plan = self.began.is_none() && self.set_aside.is_none();
        let is_new_window = context.suspension.grant(suspension) || is_new_plan;
        self.weight = if suspension.is_on() { 0.0 } else { self.plan.weight };
        if should_time != is_timing && timing.can_switch() {
            let is_awaited = pause.is_pending() || suspension.is_pending();
            let back_off = if is_awaited { 1 } else { BACK_OFF };
            let may_try = self.failure.is_none_or(|(at, wait)| at.elapsed() >= wait * back_off);
            if !may_try || !self.flip(should_time, pause.is_on()) {
                return is_awaited;
            }
        } else if is_new_window && should_time && is_timing && self.planner.is_some() {
            self.announce(true);
        }
        queues.grant_pause(&context.pause, pause);
        context.pause.confirm(pause);
        context.suspension.confirm(suspension);

        if is_new_plan {
            self.begin(progress());
        }
        false
    }

    fn begin(&mut self, progress: (u64, u64)) {
        self.began = Some(progress);
        self.parts.timing.due.store(progress.0 + self.plan.launches, Relaxed);
    }

    fn follow_plan(&mut self) {
        let timing = self.parts.timing;
        let (Some(planner), Some((first, began_ns))) = (&mut self.planner, self.began) else {
            return;
        };
        let (launches, feedback) = (timing.launches.load(Relaxed) - first, timing.feedback());
        // The active time is a little behind, so at first it is all the last plan's.
        let active_ns = if feedback.launches > first { feedback.active_ns - began_ns } else { 0 };
        if self.plan.is_over(launches, active_ns) {
            self.plan =
                planner.next(launches, feedback, [self.waited_ns, timing.switches.load(Relaxed)]);
            self.began = None;
        }
    }

    /// Tells the collector.
    fn announce(&self, is_on: bool) {
        if is_on {
            self.parts.queues.emit_timing_event(Timing::On { weight: self.weight });
        } else {
            self.parts.timing.announce_off();
        }
    }

    /// Returns false if some launcher's call kept the switch from happening.
    fn flip(&mut self, is_on: bool, is_pause: bool) -> bool {
        let CuptiParts { context, queues, library, flushes, gate, timing, .. } = *self.parts;
        // Graph launches that have ended are then delivered before anything can overwrite their
        // times.
        if is_pause && flushes.is_cuda_up() {
            flushes.flush(library, false, false);
        }
        let is_shut = gate.shut(SHUT_TIMEOUT, self.patience);
        if is_shut {
            self.announce(is_on);
            let outcome = timing.set_timing(is_on).inspect_err(|_| self.announce(!is_on));
            gate.open();
            timing.switches.fetch_add(1, Relaxed);
            if let Err(reason) = outcome {
                timing.stop_switching();
                context.warnings.warn(format!("CUPTI refused to switch kernel timing ({reason})"));
            }
        }
        let waited_ns = gate.take_waited_ns();
        self.waited_ns += waited_ns;
        queues.emit_timing_event(Timing::Waited(waited_ns));
        self.failure = (!is_shut).then(|| (Instant::now(), Duration::from_nanos(waited_ns)));
        if is_shut {
            self.patience = MIN_PATIENCE.max(self.patience / 2);
        } else if waited_ns > 0 && self.patience < MAX_PATIENCE {
            self.patience *= 2;
        } else if waited_ns > 0 {
            context.warnings.warn(
                "long copies or launches kept kernel timing from being switched for a while, so \
                 too many or too few kernels may be timed"
                    .into(),
            );
        }
        if gate.breaches.load(Relaxed) > 0 && is_on {
            timing.stop_switching();
            context.warnings.warn(
                "CUPTI took over a second to switch kernel timing, so timing now stays on".into(),
            );
        }
        is_shut
    }
}
