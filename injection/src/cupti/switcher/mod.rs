//! Turns kernel timing on and off, for a pause or a budget. It runs on the flush thread, so a
//! switch never meets a flush.
//!
//! Timing goes off by detaching from CUPTI, which leaves none of its cost. Where there is an
//! [`Obstacle`] to that, only its records are turned off.

mod quiet;
mod retries;
mod switch;
mod units;

use super::CuptiParts;
use super::driver_calls::DRIVER_CALLS;
use super::guest::Need;
use super::obstacle::Obstacle;
use super::subscribe::Callbacks;
use crate::os::requests::Ticket;
use crate::queue::freeze;
use kerntally_collector::budget::{Plan, Planner, Wanted};
use kerntally_collector::event::Timing;
use quiet::SetupWatch;
use retries::{Retries, Urgency};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use switch::{Attempt, Failure, Switch};
use units::UnitSteering;

/// How often a window's length is looked at.
const WINDOW_POLL: Duration = Duration::from_millis(20);
const AWAITED_POLL: Duration = Duration::from_millis(1);
/// How long a switch at the end of one of the program's waits holds it, and how soon after a
/// failure it looks for the next such moment.
const IDLE_PATIENCE: Duration = Duration::from_millis(1);
const IDLE_REST: Duration = Duration::from_millis(200);
/// Timing stays on for this long while a guest needs only CUPTI, in the hope of detaching after.
const GUEST_PATIENCE: Duration = Duration::from_secs(10);

/// The plan that is being followed, and how the last switches went.
pub struct TimingSwitcher {
    parts: &'static CuptiParts,
    callbacks: Callbacks,
    planner: Option<Planner>,
    units: UnitSteering,
    setups: SetupWatch,
    retries: Retries,
    last_idle_try: Option<Instant>,
    /// A launch that the planner awaited has come, and its window has not opened yet.
    has_met_wanted: bool,
    was_paused: bool,
    /// What the guest needed at the last step, and since when.
    guest_need: (Need, Instant),
    last_guest_request: Option<Ticket>,
    /// The collector has been told that a guest decides whether timing is on.
    is_guest_in_charge: bool,
    /// How long the program has launched in this window, as of that look and count of launches.
    window: Duration,
    last_look: (Instant, u64),
    last_skipped: (Instant, u64),
}

impl TimingSwitcher {
    pub fn new(parts: &'static CuptiParts, callbacks: Callbacks) -> Self {
        let settings = &parts.context.settings;
        let seed = std::hash::RandomState::new().hash_one(std::process::id());
        let max_gap_ns = settings.max_gap.map(|gap| gap.as_nanos() as u64);
        let budget = settings.budget.filter(|_| parts.timing.can_switch());
        Self {
            parts,
            callbacks,
            planner: budget.map(|budget| Planner::new(budget, max_gap_ns, seed)),
            units: UnitSteering::default(),
            setups: SetupWatch::new(),
            retries: Retries::default(),
            last_idle_try: None,
            has_met_wanted: false,
            was_paused: settings.start_paused,
            guest_need: (Need::Nothing, Instant::now()),
            last_guest_request: None,
            is_guest_in_charge: false,
            window: Duration::ZERO,
            last_look: (Instant::now(), 0),
            last_skipped: (Instant::now(), 0),
        }
    }

    /// Does whatever is due, and returns how soon it must be called again, if it must.
    pub fn step(&mut self) -> Option<Duration> {
        let CuptiParts { context, queues, timing, flushes, guest, .. } = *self.parts;
        let (pause, suspension) = (context.pause.request(), context.suspension.request());
        let (guest_request, need) = (guest.visits.requests.pending(), guest.need());
        if guest_request > self.last_guest_request {
            (self.retries, self.last_guest_request) = (Retries::default(), guest_request);
        }
        if need != self.guest_need.0 {
            self.guest_need = (need, Instant::now());
        }
        self.report_waits();
        self.report_skipped();
        self.setups.look(DRIVER_CALLS.setups.load(Relaxed), timing.graph_launches.load(Relaxed));
        if pause.is_on() {
            // Nothing is recorded from here on, whether or not timing can be turned off yet.
            queues.grant_pause(&context.pause, pause);
            if !self.was_paused {
                self.setups.end_run();
            }
        }
        self.was_paused = pause.is_on();
        DRIVER_CALLS.is_counting.store(self.planner.is_some() && !pause.is_on(), SeqCst);

        let plan = self.plan(pause.is_on());
        let is_planned = plan == Plan::Time;
        let must_time = !pause.is_on() && (suspension.is_on() || self.planner.is_none());
        let is_detached = DRIVER_CALLS.is_detached.load(SeqCst);
        let is_needed_for_setup = is_detached
            && DRIVER_CALLS.is_setting_up()
            && !DRIVER_CALLS.setups_go_unseen.load(SeqCst);
        let is_for_guest = need == Need::Timing
            || (is_detached && (need != Need::Nothing || guest_request.is_some()));
        let is_yielded = need == Need::NoTiming && !is_detached;
        let should_time =
            !is_yielded && (must_time || is_planned || is_needed_for_setup || is_for_guest);
        let is_awaited = pause.is_pending() || suspension.is_pending();
        let does_guest_wait = guest_request.is_some() && (is_yielded || should_time);
        let urgency = if does_guest_wait && self.retries.may_press_for_guest() {
            Urgency::ForGuest
        } else if is_needed_for_setup || (must_time && is_awaited) {
            Urgency::Awaited
        } else if must_time || (is_planned && timing.feedback().wanted.was_never_timed) {
            Urgency::Needed
        } else {
            Urgency::Usual
        };

        let is_guest_in_charge = is_yielded || need == Need::Timing;
        self.report_guest(self.is_guest_in_charge || is_guest_in_charge);
        let is_done = match self.choose(should_time) {
            Some(switch) => {
                self.try_switch(switch, urgency, is_planned, !must_time && !is_for_guest)
            }
            None => self.stop_trying(),
        };
        // A guest that needs timing off may first have needed CUPTI back.
        let is_halfway = need == Need::NoTiming && is_detached && is_done;
        if is_done || urgency != Urgency::ForGuest {
            self.report_guest(is_guest_in_charge);
            guest_request.filter(|_| !is_halfway).inspect(|&it| guest.visits.requests.serve(it));
        }
        // A program that is paused need not wait for timing to go off.
        if is_done || !must_time {
            queues.grant_pause(&context.pause, pause);
            context.pause.confirm(pause);
            context.suspension.confirm(suspension);
        }
        if pause.is_on() && DRIVER_CALLS.is_detached.load(SeqCst) {
            freeze::freeze(&queues.clock);
        }
        if is_halfway || (!is_done && matches!(urgency, Urgency::Awaited | Urgency::ForGuest)) {
            return Some(AWAITED_POLL);
        }
        let is_watching =
            timing.is_timing.load(SeqCst) && (self.planner.is_some() || pause.is_on());
        (is_watching && timing.can_switch() && !flushes.may_doze()).then_some(WINDOW_POLL)
    }

    /// Tells the collector how long launchers have waited.
    fn report_waits(&self) {
        let waited_ns = DRIVER_CALLS.gate.take_waited_ns() + self.parts.gate.take_waited_ns();
        if waited_ns > 0 && !self.is_guest_in_charge {
            self.parts.queues.emit_timing_event(Timing::Waited(waited_ns));
        }
    }

    fn report_guest(&mut self, is_in_charge: bool) {
        if std::mem::replace(&mut self.is_guest_in_charge, is_in_charge) != is_in_charge {
            self.parts.queues.emit_timing_event(Timing::Guest(is_in_charge));
        }
    }

    /// Tells it that the program goes on using the GPU in a pause.
    fn report_skipped(&mut self) {
        let look = (Instant::now(), DRIVER_CALLS.skipped());
        let (then, skipped) = std::mem::replace(&mut self.last_skipped, look);
        if look.1 > skipped {
            let (launches, ns) = (look.1 - skipped, (look.0 - then).as_nanos() as u64);
            self.parts.queues.emit_timing_event(Timing::Skipped { launches, ns });
        }
    }

    fn plan(&mut self, is_paused: bool) -> Plan {
        let timing = self.parts.timing;
        let look = (Instant::now(), timing.launches.load(Relaxed));
        let (then, launches) = std::mem::replace(&mut self.last_look, look);
        if launches != look.1 {
            self.window += (look.0 - then).min(2 * WINDOW_POLL);
        }
        let feedback = timing.feedback();
        let plan = match self.planner.as_mut().filter(|_| !is_paused) {
            Some(planner) => planner.plan(feedback, self.window.as_nanos() as u64),
            None => Plan::Rest,
        };
        self.has_met_wanted |= DRIVER_CALLS.has_met_wanted.swap(false, SeqCst);
        self.has_met_wanted &= !is_paused && DRIVER_CALLS.is_detached.load(SeqCst);
        let plan = if self.has_met_wanted { Plan::Time } else { plan };
        let plan = self.units.steer(self.parts.queues, plan, &feedback);
        DRIVER_CALLS.want(match plan {
            Plan::Await(wanted) => wanted,
            _ => Wanted::default(),
        });
        plan
    }

    /// `None` if things are as they should be, or must stay as they are for now.
    fn choose(&self, should_time: bool) -> Option<Switch> {
        let CuptiParts { context, timing, flushes, guest, .. } = *self.parts;
        if should_time == timing.is_timing.load(SeqCst) || !timing.can_switch() {
            return None;
        }
        if should_time {
            let is_detached = DRIVER_CALLS.is_detached.load(SeqCst);
            return Some(if is_detached { Switch::Attach } else { Switch::Enable });
        }
        let detaches = timing.detaches.load(Relaxed);
        if let Some(obstacle) = self.setups.obstacle(detaches, context.settings.max_gap) {
            timing.add_obstacle(obstacle);
        }
        let (need, since) = self.guest_need;
        if need == Need::NoTiming || (need == Need::Attached && since.elapsed() >= GUEST_PATIENCE) {
            timing.add_obstacle(Obstacle::OtherProfiler);
        }
        let is_quiet = self.setups.is_quiet() && need == Need::Nothing && guest.visits.is_quiet();
        match timing.obstacle() {
            Some(_) => Some(Switch::Disable),
            None => (is_quiet && flushes.is_cuda_up()).then_some(Switch::Detach),
        }
    }

    fn stop_trying(&self) -> bool {
        DRIVER_CALLS.wants_idle_moment.store(false, SeqCst);
        DRIVER_CALLS.is_idle_moment.store(false, SeqCst);
        true
    }

    /// Returns whether it was made.
    fn try_switch(
        &mut self,
        switch: Switch,
        urgency: Urgency,
        is_planned: bool,
        is_optional: bool,
    ) -> bool {
        let CuptiParts { context, gate, timing, .. } = *self.parts;
        let is_idle_moment = DRIVER_CALLS.is_idle_moment.swap(false, SeqCst);
        let due = self.retries.due(urgency);
        let Some(patience) = due.or(is_idle_moment.then_some(IDLE_PATIENCE)) else {
            self.look_for_idle_moment(switch);
            return false;
        };
        let (parts, callbacks) = (self.parts, &self.callbacks);
        let is_for_guest = urgency == Urgency::ForGuest;
        let attempt = Attempt { parts, callbacks, patience, is_optional, is_for_guest };
        let failure = attempt.make(switch).err();
        if gate.breaches.load(Relaxed) + DRIVER_CALLS.gate.breaches.load(Relaxed) > 0
            && timing.is_timing.load(SeqCst)
        {
            timing.stop_switching();
            context
                .warnings
                .warn("CUPTI took too long to switch kernel timing, so timing now stays on".into());
        }
        let Some(failure) = failure else {
            self.retries = Retries::default();
            self.begin_phase(switch, is_planned && is_optional);
            return self.stop_trying();
        };

        if due.is_some() {
            let held = gate.waiting_for().max(DRIVER_CALLS.gate.waiting_for());
            self.retries.fail(patience, held, matches!(failure, Failure::Refused(_)));
        } else {
            self.last_idle_try = Some(Instant::now());
        }
        let reason = match failure {
            Failure::Refused(reason) => {
                DRIVER_CALLS.setups_go_unseen.store(true, SeqCst);
                Some(reason)
            }
            Failure::Busy if self.retries.has_long_failed() => {
                Some("the GPU is never idle, or a capture never ends".into())
            }
            Failure::Busy => None,
            Failure::Barred(obstacle) => {
                timing.add_obstacle(obstacle);
                None
            }
        };
        if let Some(reason) = reason {
            let state = if timing.is_timing.load(SeqCst) { "off" } else { "on" };
            context
                .warnings
                .warn(format!("kernel timing cannot be turned {state} for now: {reason}"));
        }
        self.look_for_idle_moment(switch);
        false
    }

    /// Has the wrappers tell when the program's next wait for the GPU ends.
    fn look_for_idle_moment(&self, switch: Switch) {
        let has_rested = self.last_idle_try.is_none_or(|at| at.elapsed() >= IDLE_REST);
        let is_wanted = switch != Switch::Enable && self.retries.was_busy();
        DRIVER_CALLS.wants_idle_moment.store(is_wanted && has_rested, SeqCst);
    }

    fn begin_phase(&mut self, switch: Switch, is_planned: bool) {
        (self.window, self.last_look.0, self.has_met_wanted) =
            (Duration::ZERO, Instant::now(), false);
        DRIVER_CALLS.want(Wanted::default());
        match (&mut self.planner, switch) {
            (Some(planner), Switch::Attach | Switch::Enable) => planner.begin_window(is_planned),
            (Some(planner), _) => planner.begin_gap(switch == Switch::Detach),
            (None, _) => {}
        }
    }
}
