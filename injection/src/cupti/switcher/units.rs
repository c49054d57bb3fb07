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
/// How long a window or other units wait for the repeats to end.
/// A forward pass may never have its backward one.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// Once a launch has been awaited for so long, it is in no repeat, and those go on.
const AWAITED_IN_REPEATS: Duration = Duration::from_secs(3);

/// What the units are, and since when the plan has been of its kind and those units been wanted.
#[derive(Default)]
pub struct UnitSteering {
    units: Units,
    waiting: Option<((Discriminant<Plan>, Units), Instant)>,
}

impl UnitSteering {
    /// Returns the plan to follow for now.
    pub fn steer(&mut self, queues: &HostQueues, plan: Plan, feedback: &Feedback) -> Plan {
        let is_in_gap = DRIVER_CALLS.is_detached.load(SeqCst)
            && DRIVER_CALLS.is_counting.load(SeqCst)
            && !DRIVER_CALLS.is_setting_up()
            && !DRIVER_CALLS.captures.has_any();
        let [units, wanted] = [self.units, feedback.units]
            .map(|units| if is_in_gap && python::allows(units) { units } else { Units::None });
        let aim = (discriminant(&plan), wanted);
        self.waiting.take_if(|it| it.0 != aim);
        let waited = self.waiting.get_or_insert((aim, Instant::now())).1.elapsed();
        let is_resting = plan == Plan::Rest || (plan != Plan::Time && waited > AWAITED_IN_REPEATS);
        repeats::steer(units, feedback.may_repeat && is_resting && units == wanted);

        let is_repeating = repeats::is_repeating() || passes::owe_a_repeat();
        let must_wait = units != Units::None && is_repeating && waited < MAX_WAIT;
        if self.units != wanted && !must_wait {
            repeats::suspend(queues);
            self.units = wanted;
        }
        repeats::cut(queues, MAX_UNIT);
        if must_wait { Plan::Rest } else { plan }
    }
}
