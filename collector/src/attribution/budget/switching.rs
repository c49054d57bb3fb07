//! Follows the switching of kernel timing: which window a launch is in, and what all of it costs.

use crate::attribution::launches::origin::Origin;
use crate::base::time::Nanos;
use crate::budget::Feedback;
use crate::budget::cost::{self, Meter, Timed};
use crate::budget::pace::Paces;
use crate::budget::units::{Census, Units};
use crate::event::{DomainId, Launch, LaunchKind, Operation, ThreadId, Timing};
use crate::profile::{Overhead, TimingWindow};
use crate::settings::Settings;

/// A longer time between launches counts as only this long, so that a server's idle time does not
/// pay for slowing its requests.
const MAX_PAUSE_NS: u64 = 25_000_000;

/// Whether launches are timed.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Timing,
    /// CUPTI is attached, and not timing.
    Disabled,
    Detached,
}

/// How long the program launched in a window and around it.
#[derive(Default)]
struct LatestWindow {
    before_ns: u64,
    own_ns: u64,
    after_ns: u64,
}

/// The state of kernel timing, and what it has cost so far.
#[derive(Default)]
pub struct Switching {
    budget: Option<f64>,
    has_whole_graphs: bool,
    state: State,
    /// The one that began last.
    pub window: TimingWindow,
    latest: LatestWindow,
    pub meter: Meter,
    paces: Paces,
    pub last_launch: Option<Nanos>,
    /// The time in which the program launched, and the part of that in windows.
    pub active_ns: u64,
    timed_ns: u64,
    /// The same in pauses, where its launches were not recorded.
    paused_ns: u64,
    /// The same for the launches whose operations have come, and those operations' time.
    costed_ns: u64,
    costed_gpu_ns: u64,
    has_come_back_on: bool,
    /// The program's own profiler decides whether timing is on.
    pub has_guest: bool,
    /// On the host, for launches that were not timed.
    untimed_ns: u64,
    switches: u64,
    switching_ns: u64,
    longest_stall_ns: u64,
    /// The domain of `--annotate torch`, and what `--annotate` has cost on the host.
    torch_domain: Option<DomainId>,
    annotation_ns: u64,
    launches: u64,
    is_by_another_tool: bool,
    pub census: Census,
    units: Units,
    /// A repeat is open, or the time since the last launch that was recorded holds one.
    pub is_in_repeat: bool,
    is_after_repeat: bool,
}

impl Switching {
    pub fn new(settings: &Settings) -> Self {
        Self { budget: settings.budget, ..Self::default() }
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    pub fn is_timing(&self) -> bool {
        self.state == State::Timing
    }

    pub fn name_torch_domain(&mut self, id: DomainId) {
        self.torch_domain = Some(id);
    }

    #[inline]
    pub fn count_push(&mut self, domain: DomainId) {
        let is_module = u64::from(self.is_torch(domain));
        self.annotation_ns += is_module * cost::ANNOTATION_NS;
        self.census.module_calls += is_module;
    }

    pub fn is_torch(&self, domain: DomainId) -> bool {
        self.torch_domain == Some(domain)
    }

    #[inline]
    pub fn count_stack_read(&mut self, was_read: bool) {
        self.annotation_ns += u64::from(was_read) * cost::STACK_NS;
    }

    pub fn change(&mut self, timing: Timing) {
        let state = match timing {
            Timing::On => State::Timing,
            Timing::Off { is_detached: true } => State::Detached,
            Timing::Off { is_detached: false } => State::Disabled,
            Timing::WholeGraphs => return self.has_whole_graphs = true,
            Timing::ByAnotherTool => return self.is_by_another_tool = true,
            Timing::Guest(has_guest) => return self.has_guest = has_guest,
            Timing::Skipped { launches, ns } => {
                self.untimed_ns += cost::of_launches(launches, ns, cost::SKIPPED_LAUNCH_NS);
                return self.paused_ns += ns.min(launches * MAX_PAUSE_NS);
            }
            Timing::Waited(ns) => {
                self.longest_stall_ns = self.longest_stall_ns.max(ns);
                return self.switching_ns += ns;
            }
            _ => return,
        };
        if state == State::Timing {
            self.window.0 += 1;
            self.latest =
                LatestWindow { before_ns: self.latest.after_ns, ..LatestWindow::default() };
        }
        self.has_come_back_on |= self.state == State::Disabled;
        self.switches += u64::from(state != self.state);
        self.state = state;
        self.paces.switch();
    }

    /// The latest window's, if it stands for that share of the gap after it. Start-up is no sample
    /// of what follows, so its window stands only for itself.
    pub fn weight(&self, share: f64) -> f64 {
        let LatestWindow { before_ns, own_ns, after_ns } = self.latest;
        let [before, after] = match self.window.0 {
            0 => [0.0, 0.0],
            1 => [1.0, share],
            _ => [0.5, share],
        };
        1.0 + (before * before_ns as f64 + after * after_ns as f64) / own_ns.max(1) as f64
    }

    /// The window that a launch of so many graph nodes is timed in, if it is, and its
    /// [`Origin::interval_ns`].
    pub fn launch(
        &mut self,
        at: Nanos,
        thread: ThreadId,
        launch: &Launch,
        nodes: usize,
    ) -> (Option<TimingWindow>, Option<u32>) {
        // A repeat's time is counted at its end.
        let last = (!self.is_in_repeat).then(|| self.last_launch.replace(at)).flatten();
        let pause_ns = last.map_or(0, |last| at.since(last));
        let interval_ns = pause_ns.min(MAX_PAUSE_NS);
        self.active_ns += interval_ns;
        self.launches += 1;
        self.census.launches += 1;
        *if self.is_timing() { &mut self.latest.own_ns } else { &mut self.latest.after_ns } +=
            interval_ns;
        self.meter.follow_pace(pause_ns);
        self.meter.follow_threads(at, thread);
        let is_whole = self.has_whole_graphs && matches!(launch.kind, LaunchKind::Graph(_));
        let window = (self.is_timing() || is_whole).then_some(self.window);
        // The guest would have caused that cost without us, and its own is no part of the budget.
        if self.has_guest {
            self.paces.switch();
            return (window, None);
        }
        if self.has_budget() && !self.is_in_repeat && !std::mem::take(&mut self.is_after_repeat) {
            self.paces.add(launch.shape, interval_ns, self.is_timing());
        }
        match self.state {
            State::Timing if !is_whole => self.timed_ns += interval_ns,
            State::Detached => self.untimed_ns += cost::DETACHED_LAUNCH_NS,
            State::Timing | State::Disabled => {
                let residue_ns = u64::from(self.has_come_back_on) * cost::RESIDUE_NS;
                self.untimed_ns += self.meter.at_pace(cost::UNTIMED_LAUNCH_NS + residue_ns)
                    + nodes as u64 * cost::UNTIMED_NODE_NS;
            }
        }
        (window, Some(interval_ns as u32))
    }

    /// For a repeat that has just ended. `usual_ns` is how long such a call launches, if that is
    /// known.
    pub fn repeat(&mut self, at: Nanos, launches: u64, usual_ns: Option<u64>, is_pass: bool) {
        let pause_ns = self.last_launch.replace(at).map_or(0, |last| at.since(last));
        let ns = pause_ns.min(usual_ns.unwrap_or(0) + MAX_PAUSE_NS);
        self.active_ns += ns;
        self.latest.after_ns += ns;
        self.untimed_ns += cost::of_launches(launches, ns, cost::REPEATED_LAUNCH_NS);
        self.annotation_ns += u64::from(is_pass) * cost::REPEATED_PASS_NS;
        self.census.launches += launches;
        self.is_after_repeat = true;
    }

    pub fn choose_units(&mut self) {
        let choose = |budget| self.census.choose(budget, self.active_ns, &self.meter.costs);
        self.units = self.budget.and_then(choose).unwrap_or(self.units);
    }

    pub fn operation(&mut self, origin: &Origin, operation: &Operation) {
        let Origin { launched, is_first, thread, .. } = *origin;
        let (is_node, device) = (operation.node.is_some(), operation.device);
        let Some(interval_ns) = origin.interval_ns else { return };
        self.costed_ns += u64::from(is_first) * u64::from(interval_ns);
        match origin.window.zip(operation.time) {
            Some((TimingWindow(window), time)) => {
                self.costed_gpu_ns = self.costed_gpu_ns.saturating_add(time.length());
                self.meter.add(Timed { window, launched, is_first, is_node, thread, device, time })
            }
            None if is_node => self.meter.add_alike(is_first, is_node),
            None => {}
        }
    }

    /// What we have cost for an operation, on the host and on the device.
    #[inline]
    pub fn costs_of(&self, origin: &Origin, operation: &Operation) -> [u32; 2] {
        if self.is_by_another_tool {
            return [0; 2];
        }
        let annotation_ns = u64::from(origin.is_first) * self.annotation_ns / self.launches.max(1);
        let host_ns = self.meter.host_ns(origin.is_first, operation.node.is_some());
        [host_ns + annotation_ns, cost::OPERATION_NS].map(|ns| ns as u32)
    }

    /// `ranges` is how many have opened.
    pub fn feedback(&self, ranges: u64) -> Feedback {
        Feedback {
            active_ns: self.active_ns,
            lost_ns: self.lost_ns(ranges),
            untimed_ns: self.lost_ns(ranges) - self.timing_ns(),
            modelled_ns: self.meter.costs.exposed_ns + self.meter.costs.gpu_ns,
            costed_ns: self.costed_ns,
            costed_gpu_ns: self.costed_gpu_ns,
            compared: self.paces.compared,
            switches: self.switches,
            switching_ns: self.switching_ns,
            units: self.units,
            ..Feedback::default()
        }
    }

    /// What was measured, and the model's figure for the rest of the windows' time.
    fn timing_ns(&self) -> u64 {
        let (costs, compared) = (self.meter.costs, self.paces.compared);
        let rest = 1.0 - (compared.ns as f64 / self.timed_ns.max(1) as f64).min(1.0);
        let modelled_ns = (costs.exposed_ns + costs.gpu_ns) as f64;
        let ns = rest * modelled_ns + compared.lost_ns as f64;
        ns.max(cost::MIN_MEASURED_SHARE * modelled_ns) as u64 + self.switching_ns
    }

    /// All that a budget is for.
    fn lost_ns(&self, ranges: u64) -> u64 {
        let host_ns = self.untimed_ns + self.annotation_ns + ranges * cost::RANGE_NS;
        self.timing_ns() + self.meter.costs.exposed(host_ns)
    }

    /// `busy_ns` is that of the busiest device.
    pub fn overhead(&self, ranges: u64, busy_ns: u64) -> Overhead {
        let costs = self.meter.costs;
        Overhead {
            annotation_ns: costs.exposed(self.annotation_ns),
            total_ns: self.lost_ns(ranges),
            timing_ns: self.timing_ns(),
            graph_ns: costs.exposed(costs.graph_ns),
            budget: self.budget,
            in_use_ns: Some(self.active_ns.max(busy_ns) + self.paused_ns),
            is_measured: self.paces.compared.ns > self.timed_ns / 2,
            longest_stall_ns: self.longest_stall_ns,
        }
    }
}
