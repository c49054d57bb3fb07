//! Finds the program's repeating unit. Which range that is shows only later, so a few are followed
//! side by side.
//!
//! A step ends on the device when its last operation does. The host may be many steps ahead, so its
//! own times would not say how long a step takes.

mod candidates;
mod findings;
mod series;
mod span;

use super::device::Waiting;
use super::ledger::Entry;
use crate::attribution::code::CodeTables;
use crate::attribution::naming::is_called;
use crate::attribution::timeline_writer::TimelineLog;
use crate::attribution::tree::{Path, Tree};
use crate::base::limits;
use crate::event::InstanceHandle;
use crate::profile::Steps;
use candidates::{Candidates, Claim};
use series::Series;
use std::cmp::Reverse;
use std::collections::VecDeque;

/// What may have ended a step.
pub enum StepEnd<'a> {
    /// `has_launched` says whether the call gave the GPU work.
    Range {
        path: &'a Path,
        domain: &'a str,
        has_launched: bool,
    },
    Graph(InstanceHandle),
}

/// A moment at which a candidate ended on the host, and the number of that end.
struct HostEnd {
    at: u64,
    serial: u64,
    number: u64,
}

/// The candidates, and their steps on one device.
#[derive(Default)]
pub struct StepFinder {
    wanted: Option<String>,
    pub device: u32,
    timeline: Option<TimelineLog>,
    candidates: Candidates,
    /// Those that the device has not got to.
    ends: VecDeque<HostEnd>,
    kernels_reached: u64,
}

impl StepFinder {
    pub fn new(wanted: Option<String>, timeline: Option<TimelineLog>) -> Self {
        Self { wanted, timeline, ..Self::default() }
    }

    pub fn move_to(&mut self, device: u32) {
        if std::mem::replace(&mut self.device, device) != device {
            self.kernels_reached = 0;
            for candidate in &mut self.candidates.all {
                candidate.series = Series::default();
            }
        }
    }

    /// Whether `--step` names a range of the default domain.
    pub fn is_named(&self, name: &str) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| is_called(wanted, "", name))
    }

    #[inline]
    fn claim(&self, end: &StepEnd) -> Option<Claim> {
        let StepEnd::Range { path, domain, has_launched } = *end else {
            return self.wanted.is_none().then_some(Claim::Graph);
        };
        let name = path.name();
        match &self.wanted {
            Some(wanted) => is_called(wanted, domain, name).then_some(Claim::Named),
            None if name == "optimizer" || name.starts_with("Optimizer.step#") => {
                Some(Claim::Optimizer)
            }
            None => has_launched.then(|| Claim::Range(path.depth())),
        }
    }

    #[inline]
    pub(super) fn host_end(&mut self, at: u64, end: StepEnd, is_unseen: bool) {
        let Some(claim) = self.claim(&end) else { return };
        self.candidates.ends += 1;
        if !self.candidates.may_follow(claim, at) {
            return;
        }
        let (key, path) = match (end, claim) {
            (StepEnd::Graph(handle), _) => (handle.0, None),
            (StepEnd::Range { path, .. }, Claim::Range(_)) => (path.lineage(), Some(path)),
            (StepEnd::Range { path, .. }, _) => (0, Some(path)),
        };
        let counted = self.candidates.count_end(at, claim, key, path);
        if let Some((serial, number)) = counted.filter(|_| !is_unseen) {
            if self.ends.len() == limits::INTERVALS {
                self.ends.pop_front();
            }
            self.ends.push_back(HostEnd { at, serial, number });
        }
    }

    #[inline]
    pub(super) fn has_ended_by(&self, launched: u64) -> bool {
        self.ends.front().is_some_and(|end| end.at < launched)
    }

    /// `reached` is the end of the device's last operation.
    pub(super) fn end_until(&mut self, launched: u64, reached: Option<u64>) {
        while self.has_ended_by(launched)
            && let Some(HostEnd { serial, number, .. }) = self.ends.pop_front()
        {
            let candidate = self.candidates.all.iter_mut().find(|it| it.serial == serial);
            let timed = candidate.zip(reached).and_then(|(it, at)| it.series.end(number, at));
            if let Some((timeline, time)) = self.timeline.as_ref().zip(timed) {
                timeline.step(serial, number, self.device, time);
            }
        }
    }

    /// Unless it `is_whole`, some work before it was not timed.
    #[inline]
    pub(super) fn add_operation(&mut self, operation: &Waiting, is_whole: bool) {
        let (time, mut busy_ns) = (operation.time, 0);
        if operation.is_kernel() {
            busy_ns = time.end.saturating_sub(time.start.max(self.kernels_reached));
            self.kernels_reached = self.kernels_reached.max(time.end);
        }
        for candidate in &mut self.candidates.all {
            candidate.series.add_operation(operation.gpu_ns, busy_ns, is_whole);
        }
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        for candidate in &mut self.candidates.all {
            candidate.series.add(entry);
        }
    }

    /// Of those that no other outweighs, the one with the best claim that is not just start-up.
    pub fn describe(&self, tree: &Tree, code: &CodeTables) -> Option<Steps> {
        let candidates = Vec::from_iter(self.candidates.eligible().map(|it| (it, it.extent())));
        let extents = || candidates.iter().map(|it| &it.1);
        let contenders =
            candidates.iter().filter(|(_, extent)| !extents().any(|it| it.outweighs(extent)));
        let (chosen, _) = contenders.min_by_key(|(it, extent)| {
            let is_start_up = extents().any(|later| extent.is_start_up_to(later));
            (is_start_up, it.claim, !extent.is_called_a_step, Reverse(it.count), it.serial)
        })?;
        let (name, count, device) = (chosen.name.clone(), chosen.count, self.device);
        Some(Steps {
            name,
            count,
            device,
            series: chosen.serial,
            ..chosen.series.describe(tree, code)?
        })
    }

    pub fn warning(&self) -> Option<String> {
        let wanted = self.wanted.as_ref().filter(|_| self.candidates.all.is_empty())?;
        Some(format!("no range called `{wanted}` ended, so there are no steps"))
    }
}
