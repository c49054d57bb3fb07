//! Lets a gap's units be repeats, and ends those before a window.

use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::python::torch::passes;
use crate::queue::host_queues::HostQueues;
use crate::{python, repeats};
use kerntally_collector::budget::{Feedback, Plan, Units};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// A unit that lasts longer is cut, since it may be doing anything.
const MAX_UNIT: Duration = Duration::from_secs(1);
/// How long a window waits for the repeats to end. A forward pass may never have its backward one.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// What the units are, and since when a window has been waiting.
#[derive(Default)]
pub struct UnitSteering {
    units: Units,
    waiting_since: Option<Instant>,
}

impl UnitSteering {
    /// Returns the plan to follow for now.
    pub fn steer(&mut self, queues: &HostQueues, plan: Plan, feedback: &Feedback) -> Plan {
        let is_in_gap = DRIVER_CALLS.is_detached.load(SeqCst)
            && DRIVER_CALLS.is_counting.load(SeqCst)
            && !DRIVER_CALLS.is_setting_up()
            && !DRIVER_CALLS.captures.has_any();
        let units =
            if is_in_gap && python::allows(feedback.units) { feedback.units } else { Units::None };
        repeats::steer(units, feedback.may_repeat && plan == Plan::Rest);
        let is_same = std::mem::replace(&mut self.units, units) == units && units != Units::None;
        repeats::cut(queues, if is_same { MAX_UNIT } else { Duration::ZERO });
        if plan == Plan::Rest {
            self.waiting_since = None;
            return plan;
        }
        let may_wait = self.waiting_since.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT;
        let is_repeating = repeats::is_in_repeat() || passes::owe_a_repeat();
        if is_same && is_repeating && may_wait { Plan::Rest } else { plan }
    }
}
