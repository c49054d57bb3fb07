//! Follows the switching of kernel timing: which window a launch is in, which graph launches a
//! switch may have corrupted, and what all of it costs.

use crate::attribution::launches::origin::Origin;
use crate::base::time::Nanos;
use crate::budget::Feedback;
use crate::budget::cost::{self, Meter, Timed};
use crate::event::{
    Correlation, DomainId, InstanceHandle, Launch, LaunchKind, Operation, ThreadId, Timing,
};
use crate::profile::{Overhead, TimingWindow};
use crate::settings::Settings;
use foldhash::HashMap;
use std::collections::VecDeque;

/// A longer time between launches counts as only this long, so that a server's idle time does not
/// pay for slowing its requests.
const MAX_PAUSE_NS: u64 = 25_000_000;
/// Past this many, handles are forgotten whose graph launches are long over.
const MAX_INSTANCES: usize = 1 << 16;

/// The state of kernel timing, and what it has cost so far.
#[derive(Default)]
pub struct Switching {
    budget: Option<f64>,
    has_whole_graphs: bool,
    /// `None` while timing is off.
    window: Option<TimingWindow>,
    windows: u32,
    /// Each instance's last launch since timing came on, and the one before in case it is
    /// cancelled.
    last_launches: HashMap<InstanceHandle, [Option<Correlation>; 2]>,
    /// Those, for each switch that the operations have not reached yet.
    suspects: VecDeque<Vec<Correlation>>,
    /// From then on, an operation of an unknown graph launch could be one.
    pub has_had_suspects: bool,
    pub meter: Meter,
    seen: Feedback,
    last_launch: Nanos,
    has_come_back_on: bool,
    /// On the host, for launches that were not timed: what attaching costs, and what CUPTI adds
    /// once timing has come back on.
    untimed_ns: u64,
    residue_ns: u64,
    switching_ns: u64,
    /// The domain of `--annotate torch`, and how many ranges it has had.
    torch_domain: Option<DomainId>,
    annotations: u64,
}

impl Switching {
    pub fn new(settings: &Settings) -> Self {
        Self { budget: settings.budget, window: Some(TimingWindow::default()), ..Self::default() }
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    pub fn is_timing(&self) -> bool {
        self.window.is_some()
    }

    pub fn name_torch_domain(&mut self, id: DomainId) {
        self.torch_domain = Some(id);
    }

    #[inline]
    pub fn count_push(&mut self, domain: DomainId) {
        self.annotations += u64::from(self.torch_domain == Some(domain));
    }

    pub fn change(&mut self, timing: Timing) {
        match timing {
            Timing::On { weight } => {
                self.windows += 1;
                self.has_come_back_on |= self.window.is_none();
                self.window = Some(TimingWindow { number: self.windows, weight });
            }
            Timing::Off { corrupts_graph_launches } => {
                self.window = None;
                let last = self.last_launches.drain().filter_map(|(_, [last, _])| last);
                self.suspects.push_back(last.filter(|_| corrupts_graph_launches).collect());
            }
            Timing::WholeGraphs => self.has_whole_graphs = true,
            Timing::Waited(ns) => self.switching_ns += ns,
            _ => {}
        }
    }

    /// The graph launches whose operations can no longer be trusted.
    pub fn reach_switch(&mut self) -> Vec<Correlation> {
        let suspects = self.suspects.pop_front().unwrap_or_default();
        self.seen.discarded_graph_launches += suspects.len() as u64;
        self.has_had_suspects |= !suspects.is_empty();
        suspects
    }

    /// The window that a launch of so many graph nodes is timed in, if it is.
    pub fn launch(
        &mut self,
        at: Nanos,
        thread: ThreadId,
        launch: &Launch,
        nodes: usize,
        is_pending: impl Fn(Correlation) -> bool,
    ) -> Option<TimingWindow> {
        self.seen.launches += 1;
        let pause_ns = at.since(std::mem::replace(&mut self.last_launch, at));
        self.seen.active_ns += pause_ns.min(MAX_PAUSE_NS);
        self.meter.follow_pace(pause_ns);
        self.meter.follow_threads(at, thread);
        let is_whole = self.has_whole_graphs && matches!(launch.kind, LaunchKind::Graph(_));
        if is_whole || self.window.is_none() {
            self.untimed_ns +=
                self.meter.at_pace(cost::UNTIMED_LAUNCH_NS) + nodes as u64 * cost::UNTIMED_NODE_NS;
            if self.has_come_back_on {
                self.residue_ns += self.meter.at_pace(cost::RESIDUE_NS);
            }
        } else if let LaunchKind::Graph(handle) = launch.kind {
            if self.last_launches.len() >= MAX_INSTANCES
                && self.last_launches.len().is_power_of_two()
            {
                self.last_launches.retain(|_, [last, _]| last.is_some_and(&is_pending));
            }
            let last = self.last_launches.entry(handle).or_default();
            *last = [Some(launch.correlation), last[0]];
            self.seen.graph_launches += 1;
        }
        self.window.or(is_whole.then_some(TimingWindow { number: self.windows, weight: 0.0 }))
    }

    pub fn cancel(&mut self, kind: LaunchKind, correlation: Correlation) {
        if let LaunchKind::Graph(handle) = kind
            && let Some([last, before]) = self.last_launches.get_mut(&handle)
            && *last == Some(correlation)
        {
            *last = before.take();
        }
    }

    pub fn operation(&mut self, origin: &Origin, operation: &Operation) {
        let Origin { launched, is_first, thread, .. } = *origin;
        let (is_node, device) = (operation.node.is_some(), operation.device);
        match origin.window.zip(operation.time) {
            Some((TimingWindow { number: window, .. }, time)) => {
                self.meter.add(Timed { window, launched, is_first, is_node, thread, device, time })
            }
            None if is_node => self.meter.add_alike(is_first, is_node),
            None => {}
        }
    }

    pub fn feedback(&self) -> Feedback {
        let cost::Costs { host_ns, exposed_ns, gpu_ns, launches, .. } = self.meter.costs;
        Feedback { costed_launches: launches, host_ns, exposed_ns, gpu_ns, ..self.seen }
    }

    pub fn overhead(&self, ranges: u64) -> Overhead {
        let costs = self.meter.costs;
        let timing_ns =
            costs.exposed_ns + costs.gpu_ns + costs.exposed(self.switching_ns + self.residue_ns);
        let annotation_ns = costs.exposed(self.annotations * cost::ANNOTATION_NS);
        Overhead {
            annotation_ns,
            total_ns: timing_ns
                + annotation_ns
                + costs.exposed(self.untimed_ns + ranges * cost::RANGE_NS),
            timing_ns,
            graph_ns: costs.exposed(costs.graph_ns),
            budget: self.budget,
        }
    }
}
