//! Lets a gap's units be repeats, and ends those before a window.

use crate::cupti::driver_calls::DRIVER_CALLS;
use crate::python::torch::passes;
use crate::queue::host_queues::HostQueues;
use crate::{python, repeats};
use kerntally_collector::budget::{Feedback, Plan, Units};
use std::mem::{Discriminant, discriminant};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// A unit that lasts longer is cut, since it may be doing anything.
const MAX_UNIT: Duration = Duration::from_secs(1);
/// How long a window waits for the repeats to end. A forward pass may never have its backward one.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// Once a launch has been awaited for so long, it is in no repeat, and those go on.
const AWAITED_IN_REPEATS: Duration = Duration::from_secs(3);

/// What the units are, and since when the plan has been of its kind.
#[derive(Default)]
pub struct UnitSteering {
    units: Units,
    waiting: Option<(Discriminant<Plan>, Instant)>,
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
        self.waiting.take_if(|it| it.0 != discriminant(&plan));
        let waited = self.waiting.get_or_insert((discriminant(&plan), Instant::now())).1.elapsed();
        let is_resting = plan == Plan::Rest || (plan != Plan::Time && waited > AWAITED_IN_REPEATS);
        repeats::steer(units, feedback.may_repeat && is_resting);
        let is_same = std::mem::replace(&mut self.units, units) == units && units != Units::None;
        repeats::cut(queues, if is_same { MAX_UNIT } else { Duration::ZERO });
        let is_repeating = repeats::is_repeating() || passes::owe_a_repeat();
        if is_same && is_repeating && waited < MAX_WAIT { Plan::Rest } else { plan }
    }
}
