//! Decides which calls are a gap's units, whose launches need not be recorded while they repeat.

use super::cost::{ANNOTATION_NS, Costs, DETACHED_LAUNCH_NS};

/// A unit with fewer costs more than it spares.
pub const MIN_LAUNCHES_IN_UNIT: u64 = 32;
/// There are units only where recording all would take this share of the budget.
const WORTHWHILE_SHARE: f64 = 0.25;
/// The choice is made anew after this much launching, from the ranges that have opened this often.
const PERIOD_NS: u64 = 250_000_000;
const MIN_CALLS: u64 = 2;
const LEVELS: usize = 8;

/// The calls that are units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Units {
    #[default]
    None,
    /// The push/pop ranges at that depth of the default domain.
    Ranges { level: u32 },
    /// The forward and backward passes of `--annotate torch`.
    Passes,
}

/// What the program has done since the last choice.
#[derive(Default)]
pub struct Census {
    since_ns: u64,
    pub launches: u64,
    pub module_calls: u64,
    pushes: [u64; LEVELS],
}

impl Census {
    pub fn add_push(&mut self, level: u64) {
        if let Some(count) = self.pushes.get_mut(level as usize) {
            *count += 1;
        }
    }

    /// `None` until a period has passed. `active_ns` is the time in which the program has launched.
    pub fn choose(&mut self, budget: f64, active_ns: u64, costs: &Costs) -> Option<Units> {
        let period_ns = Some(active_ns - self.since_ns).filter(|&ns| ns >= PERIOD_NS)?;
        let Self { launches, module_calls, pushes, .. } =
            std::mem::replace(self, Self { since_ns: active_ns, ..Self::default() });
        let cost_ns = costs.exposed(launches * DETACHED_LAUNCH_NS + module_calls * ANNOTATION_NS);
        let outermost = (0..).zip(pushes).find(|&(_, calls)| calls >= MIN_CALLS);
        Some(match outermost {
            _ if (cost_ns as f64) < WORTHWHILE_SHARE * budget * period_ns as f64 => Units::None,
            _ if module_calls > 0 => Units::Passes,
            Some((level, calls)) if launches >= MIN_LAUNCHES_IN_UNIT * calls => {
                Units::Ranges { level }
            }
            _ => Units::None,
        })
    }
}
