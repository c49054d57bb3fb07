//! Accounts for the gaps between each device's operations, from its first kernel to its last.
//! `docs/reports.md` has the rules.
//!
//! ```text
//! host events ─► history ─┐
//! operations ─► in order ─► device ─► ledger ─► rows, and steps
//! ```

mod device;
mod history;
mod ledger;
mod steps;

pub use device::{Role, Waiting};
pub use history::History;
pub use steps::{StepEnd, StepFinder};

use super::tally::Tally;
use super::timeline_writer::TimelineLog;
use super::tree::Path;
use crate::base::limits;
use crate::base::time::Interval;
use crate::profile::Cause;
use crate::settings::Settings;
use device::DeviceWalk;
use history::Horizon;
use std::collections::{BTreeMap, VecDeque};

/// Nearly every kernel has a shorter gap before it, and those would treble a timeline.
const MIN_SHOWN_GAP_NS: u64 = 10_000;

/// One device's operations that have not been walked through, and its totals.
#[derive(Default)]
struct Device {
    waiting: VecDeque<Waiting>,
    is_unsorted: bool,
    last_kernel_start: u64,
    kernels: u64,
    walk: DeviceWalk,
    idle_ns: u64,
}

/// When work was not timed or not recorded, so that a gap says nothing.
#[derive(Default)]
struct Unseen(VecDeque<Interval>);

/// The gaps of all devices.
pub struct Idle {
    pub history: History,
    pub steps: StepFinder,
    devices: BTreeMap<u32, Device>,
    unseen: Unseen,
    /// Only for a timeline: what has been charged, and not yet written.
    parts: Option<Vec<GapPart>>,
}

/// A stretch of a gap that has one cause and one path.
pub struct GapPart {
    pub device: u32,
    pub time: Interval,
    pub cause: Cause,
    pub path: Path,
}

impl Unseen {
    fn set(&mut self, is_unseen: bool, at: u64) {
        if self.0.len() == limits::INTERVALS
            && let Some(oldest) = self.0.pop_front()
        {
            self.0[0].start = oldest.start;
        }
        match self.0.back_mut() {
            Some(last) if last.end == u64::MAX && is_unseen => {}
            Some(last) if last.end == u64::MAX => last.end = at.max(last.start),
            Some(last) if is_unseen && at <= last.end => last.end = u64::MAX,
            _ if is_unseen => self.0.push_back(Interval { start: at, end: u64::MAX }),
            _ => {}
        }
    }

    /// A switch stalls the program, and untimed work may run on after it, so nothing is known of a
    /// gap that has one in it.
    #[inline]
    fn spares(&self, gap: Interval) -> bool {
        let next = self.0.get(self.0.partition_point(|it| it.end <= gap.start));
        next.is_none_or(|unseen| unseen.start >= gap.end)
    }
}

impl Device {
    /// `steps` is `None` for a device that steps are not measured on.
    fn post(&mut self, id: u32, tally: &mut Tally, mut steps: Option<&mut StepFinder>) {
        for entry in self.walk.ledger.take() {
            if entry.idle_ns > 0 {
                self.idle_ns += entry.idle_ns;
                let ledger::Account { path, cause, line, .. } = &entry.account;
                tally.idle(path, (id, *cause, *line), entry.idle_ns, entry.gaps);
            }
            if let Some(steps) = &mut steps {
                steps.add(&entry);
            }
        }
    }

    /// Ends the steps that had ended on the host by `launched`.
    fn end_steps(&mut self, id: u32, launched: u64, tally: &mut Tally, steps: &mut StepFinder) {
        if steps.has_ended_by(launched) {
            self.post(id, tally, Some(steps));
            steps.end_until(launched, self.walk.reached);
        }
    }
}

impl Idle {
    pub fn new(settings: &Settings, root: Path, timeline: Option<TimelineLog>) -> Self {
        Self {
            history: History::new(root),
            steps: StepFinder::new(settings.step.clone(), timeline),
            parts: settings.timeline.then(Vec::new),
            devices: BTreeMap::new(),
            unseen: Unseen::default(),
        }
    }

    pub fn set_unseen(&mut self, is_unseen: bool, at: u64) {
        self.unseen.set(is_unseen, at);
    }

    pub fn is_unseen(&self) -> bool {
        self.unseen.0.back().is_some_and(|last| last.end == u64::MAX)
    }

    /// For a moment of the recorded time, on the GPU's clock.
    #[inline]
    pub fn host_end(&mut self, at: u64, end: StepEnd) {
        self.steps.host_end(at, end, self.is_unseen());
    }

    pub fn has_seen(&self, time: Interval) -> bool {
        self.unseen.spares(time)
    }

    #[inline]
    pub fn add(&mut self, id: u32, operation: Waiting, tally: &mut Tally) {
        let device = self.devices.entry(id).or_default();
        let start = operation.time.start;
        device.is_unsorted |= device.waiting.back().is_some_and(|last| last.time.start > start);
        if operation.is_kernel() {
            device.last_kernel_start = device.last_kernel_start.max(start);
            device.kernels += 1;
        }
        device.waiting.push_back(operation);
        if device.waiting.len() >= limits::INTERVALS {
            self.walk(id, 0, limits::INTERVALS / 2, tally);
        }
    }

    /// Every operation that starts before `known` has come.
    pub fn settle(&mut self, known: u64, tally: &mut Tally) {
        self.catch_up(known, tally);
        let reached = self.devices.values().filter_map(|device| device.walk.reached);
        let mut open_gaps = Vec::from_iter(reached);
        open_gaps.sort_unstable();
        let oldest = open_gaps.first().map_or(known, |&first| first.min(known));
        self.unseen.0.drain(..self.unseen.0.partition_point(|it| it.end <= oldest));
        self.history.set_horizon(Horizon { open_gaps, known });
    }

    /// Charges the gaps before `known`, whether or not all operations have come.
    pub fn catch_up(&mut self, known: u64, tally: &mut Tally) {
        for id in Vec::from_iter(self.devices.keys().copied()) {
            self.walk(id, known, usize::MAX, tally);
        }
    }

    /// No operation will come any more.
    pub fn close(&mut self, tally: &mut Tally) {
        self.catch_up(u64::MAX, tally);
        if let Some((&id, device)) = self.devices.iter_mut().find(|it| *it.0 == self.steps.device) {
            device.walk.charge_exposed(u64::MAX);
            device.end_steps(id, u64::MAX, tally, &mut self.steps);
        }
    }

    /// Goes past `known` where more than `kept` operations would wait otherwise. Copies after the
    /// last kernel wait for another, since the device's span may end there.
    fn walk(&mut self, id: u32, known: u64, kept: usize, tally: &mut Tally) {
        let kernels_of = |id| self.devices.get(&id).map_or(0, |device| device.kernels);
        if kernels_of(id) > 2 * kernels_of(self.steps.device) {
            self.steps.move_to(id);
        }
        let Some(device) = self.devices.get_mut(&id) else { return };
        if std::mem::take(&mut device.is_unsorted) {
            device.waiting.make_contiguous().sort_by_key(|it| it.time.start);
        }
        let mut steps = Some(&mut self.steps).filter(|steps| steps.device == id);
        let known = known.min(device.last_kernel_start.saturating_add(1));
        while device
            .waiting
            .front()
            .is_some_and(|it| it.time.start < known || device.waiting.len() > kept)
            && let Some(next) = device.waiting.pop_front()
        {
            // A copy on another stream may be for a step that the device is far from.
            let is_in_turn =
                next.role == Role::Compute || device.walk.reached <= Some(next.time.start);
            if let Some(steps) = steps.as_mut().filter(|_| is_in_turn) {
                device.walk.charge_exposed(next.time.start);
                device.end_steps(id, next.launched, tally, steps);
            }
            let gap = device.walk.gap_before(&next);
            let is_whole = gap.is_none_or(|gap| self.unseen.spares(gap));
            if let Some(gap) = gap.filter(|_| is_whole) {
                let parts = self.parts.as_mut().filter(|_| gap.length() >= MIN_SHOWN_GAP_NS);
                device.walk.ledger.begin_gap(parts.is_some());
                device.walk.charge(gap, &next, &self.history);
                if let Some(parts) = parts {
                    let mut end = gap.start;
                    parts.extend(device.walk.ledger.take_parts().map(|(account, ns)| {
                        end += ns;
                        let time = Interval { start: end - ns, end };
                        GapPart { device: id, time, cause: account.cause, path: account.path }
                    }));
                }
            }
            if let Some(steps) = &mut steps {
                steps.add_operation(&next, is_whole);
            }
            device.walk.pass(&next);
        }
        device.waiting.shrink_to(4 * device.waiting.len().max(1024));
        device.post(id, tally, steps);
    }

    pub fn take_parts(&mut self) -> Vec<GapPart> {
        self.parts.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn idle_ns(&self, device: u32) -> Option<u64> {
        self.devices.get(&device).map(|device| device.idle_ns)
    }
}
