//! What profiling costs a program, from counts and from figures that `benches/overhead` measured.
//! It stands in where [`super::pace`] has nothing to compare.
//!
//! Time spent on the host slows a program only if its GPU is kept waiting. So the host's costs
//! count no further than the GPU was then seen to wait for that thread's launches. Threads that
//! launch at once lose their time side by side, so they share each cost.

use crate::base::time::{Interval, Nanos};
use crate::event::ThreadId;

/// On the host, over no tool: for a launch and for a graph node, timed and not, and for a range.
const TIMED_LAUNCH_NS: u64 = 1700;
const TIMED_NODE_NS: u64 = 1300;
pub const UNTIMED_LAUNCH_NS: u64 = 400;
pub const UNTIMED_NODE_NS: u64 = 250;
/// For a launch while CUPTI is detached: in a gap, with cold caches, in a repeat and in a pause.
pub const DETACHED_LAUNCH_NS: u64 = 180;
pub const REPEATED_LAUNCH_NS: u64 = 70;
pub const SKIPPED_LAUNCH_NS: u64 = 35;
pub const RANGE_NS: u64 = 60;
/// A range of `--annotate torch`, with the Python that makes it, and a read of Python's stack.
pub const ANNOTATION_NS: u64 = 450;
pub const STACK_NS: u64 = 270;
/// The Python around a pass that is a repeat, with its half of the optimizer's. It is always cold.
pub const REPEATED_PASS_NS: u64 = 16_000;
/// What CUPTI adds to every untimed launch for good, once timing has been turned on while a context
/// existed.
pub const RESIDUE_NS: u64 = 600;
/// Those are a tight loop's. With other work between launches, CUPTI's code and data leave the
/// caches, and a launch costs up to `COLD` times as much.
const WARM_PERIOD_NS: f64 = 6000.0;
const COLD_PERIOD_NS: f64 = 30_000.0;
const COLD: f64 = 2.4;
/// On the GPU, for each timed operation.
pub const OPERATION_NS: u64 = 200;

/// Measuring is noisy, so a measured cost is taken to be at least this share of the model's.
pub const MIN_MEASURED_SHARE: f64 = 0.75;

/// A cost that the GPU has not waited for by the end of its slice of time was hidden.
const SLICE_NS: u64 = 100_000_000;
/// The GPU was waiting for a kernel that starts this soon after its launch, and for a graph launch
/// that is launched no longer than this before the last work ends.
const LAUNCH_LATENCY_NS: u64 = 100_000;
const MAX_FEEDS: usize = 64;
/// Threads whose launches come this close together are launching at once.
const AT_ONCE_NS: u64 = 500_000;

/// Running totals of what timing has cost.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    /// All that timing would cost on the host, and how much of that is for graph nodes.
    pub host_ns: u64,
    pub graph_ns: u64,
    /// How much of it slowed the program.
    pub exposed_ns: u64,
    pub gpu_ns: u64,
}

impl Costs {
    /// Of a cost on the host, the part that slows this program.
    pub fn exposed(&self, host_ns: u64) -> u64 {
        let share =
            if self.host_ns == 0 { 1.0 } else { self.exposed_ns as f64 / self.host_ns as f64 };
        (host_ns as f64 * share) as u64
    }

    fn charge(&mut self, is_node: bool, [host_ns, exposed_ns, gpu_ns]: [u64; 3]) {
        self.host_ns += host_ns;
        self.graph_ns += u64::from(is_node) * TIMED_NODE_NS;
        self.exposed_ns += exposed_ns;
        self.gpu_ns += gpu_ns;
    }
}

/// One thread's work on one device. Records of different threads come in no common order.
#[derive(Default)]
struct ThreadOnDevice {
    key: (u32, u32),
    slice: u64,
    end: u64,
    /// Costs that no wait has exposed yet, and what is left of the wait before the latest launch.
    unmatched_ns: u64,
    waited_ns: u64,
}

/// Estimates those costs from the timed operations.
#[derive(Default)]
pub struct Meter {
    pub costs: Costs,
    /// How far the GPU's clock, which follows the wall clock, is ahead of the launches' times.
    pub wall_offset_ns: i64,
    /// The recent time between launches.
    period_ns: f64,
    /// The threads that have just launched and when, and how many others there usually are.
    launchers: Vec<(ThreadId, Nanos)>,
    other_launchers: f64,
    window: u32,
    feeds: Vec<ThreadOnDevice>,
}

/// A timed operation.
pub struct Timed {
    pub window: u32,
    pub launched: Nanos,
    pub is_first: bool,
    pub is_node: bool,
    pub thread: u32,
    pub device: u32,
    pub time: Interval,
}

/// How many times a tight loop's cost a launch has, where they come this far apart.
fn coldness(period_ns: f64) -> f64 {
    let share = (period_ns - WARM_PERIOD_NS) / (COLD_PERIOD_NS - WARM_PERIOD_NS);
    1.0 + (COLD - 1.0) * share.clamp(0.0, 1.0)
}

/// What so many launches cost, which came in `ns` and would cost `launch_ns` each in a tight loop.
pub fn of_launches(launches: u64, ns: u64, launch_ns: u64) -> u64 {
    ((launches * launch_ns) as f64 * coldness(ns as f64 / launches.max(1) as f64)) as u64
}

impl Meter {
    /// Takes the time since the last launch.
    pub fn follow_pace(&mut self, pause_ns: u64) {
        self.period_ns += ((pause_ns as f64).min(2.0 * COLD_PERIOD_NS) - self.period_ns) / 64.0;
    }

    pub fn follow_threads(&mut self, at: Nanos, thread: ThreadId) {
        self.launchers.retain(|&(other, last)| other != thread && at.since(last) < AT_ONCE_NS);
        self.other_launchers += (self.launchers.len() as f64 - self.other_launchers) / 1024.0;
        if self.launchers.len() < MAX_FEEDS {
            self.launchers.push((thread, at));
        }
    }

    fn shared(&self, ns: u64) -> u64 {
        (ns as f64 / (1.0 + self.other_launchers)) as u64
    }

    pub fn at_pace(&self, launch_ns: u64) -> u64 {
        (launch_ns as f64 * coldness(self.period_ns)) as u64
    }

    pub fn host_ns(&self, is_first: bool, is_node: bool) -> u64 {
        u64::from(is_node) * TIMED_NODE_NS
            + if is_first { self.at_pace(TIMED_LAUNCH_NS) } else { 0 }
    }

    pub fn add(&mut self, timed: Timed) {
        let Timed { window, launched, is_first, is_node, thread, device, time } = timed;
        // What the GPU did between two windows is unknown.
        if window != std::mem::replace(&mut self.window, window) || self.feeds.len() > MAX_FEEDS {
            self.feeds.clear();
        }
        let (key, host_ns) = ((thread, device), self.host_ns(is_first, is_node));
        let Some(feed) = self.feeds.iter_mut().find(|feed| feed.key == key) else {
            self.feeds.push(ThreadOnDevice { key, end: time.end, ..ThreadOnDevice::default() });
            return self.add_alike(is_first, is_node);
        };
        let slice = launched.0 / SLICE_NS;
        if slice != std::mem::replace(&mut feed.slice, slice) {
            feed.unmatched_ns = 0;
        }
        if is_first {
            let ready = launched.0.saturating_add_signed(self.wall_offset_ns);
            let was_awaited = ready.saturating_add(LAUNCH_LATENCY_NS)
                > if is_node { feed.end } else { time.start };
            feed.waited_ns = if was_awaited { time.start.saturating_sub(feed.end) } else { 0 };
        }
        feed.end = feed.end.max(time.end);

        feed.unmatched_ns += host_ns;
        let exposed_ns = feed.unmatched_ns.min(feed.waited_ns);
        feed.unmatched_ns -= exposed_ns;
        feed.waited_ns -= exposed_ns;
        let costs = [host_ns, self.shared(exposed_ns), self.shared(OPERATION_NS)];
        self.costs.charge(is_node, costs);
    }

    /// An operation whose wait is unknown is taken to cost what those before it did.
    pub fn add_alike(&mut self, is_first: bool, is_node: bool) {
        let host_ns = self.host_ns(is_first, is_node);
        let costs = [host_ns, self.costs.exposed(host_ns), self.shared(OPERATION_NS)];
        self.costs.charge(is_node, costs);
    }
}
