//! Follows a gap's units: writes down what a recorded one runs, and has repeats counted.

use super::Collector;
use crate::attribution::budget::repeats::Ended;
use crate::attribution::budget::script::{Script, Scripted};
use crate::attribution::launches::origin::Origin;
use crate::attribution::ranges::open_range::Closed;
use crate::attribution::tree::Path;
use crate::base::time::Nanos;
use crate::event::{Action, LaunchKind, ThreadId, Unit};
use foldhash::quality::FixedState;
use std::hash::BuildHasher;

/// The unit that has begun and not ended.
pub struct OpenUnit {
    thread: ThreadId,
    path: Path,
    began: Nanos,
    active_before_ns: u64,
    is_repeat: bool,
    is_pass: bool,
    is_recorded: bool,
    /// Something in it would be missed or misplaced in a repeat.
    is_spoiled: bool,
    /// A hash of the ranges inside, since the same launches may be made in others.
    ranges: u64,
    script: Script,
}

impl Collector {
    /// The timeline and the hardware's figures need each call of a module.
    pub(super) fn can_count_repeats(&self) -> bool {
        self.period.is_open() && self.timeline.is_none() && self.hardware.readings.is_none()
    }

    pub(super) fn unit(&mut self, at: Nanos, thread: ThreadId, edge: Unit) {
        match edge {
            Unit::Begin { is_repeat, is_pass } => {
                let ranges = self.threads.own_context(&mut self.tree, thread);
                if is_repeat {
                    ranges.mark_unsampled();
                }
                self.switching.is_in_repeat = is_repeat;
                self.unit = Some(OpenUnit {
                    thread,
                    path: ranges.path,
                    began: at,
                    active_before_ns: self.switching.active_ns,
                    is_repeat,
                    is_pass,
                    is_recorded: self.period.is_open(),
                    is_spoiled: false,
                    ranges: 0,
                    script: Script::default(),
                });
            }
            Unit::End { launches, transfers, checksum } => {
                self.switching.is_in_repeat = false;
                let Some(unit) = self.unit.take() else { return };
                self.tally.counts.unsampled_transfers += transfers * u64::from(unit.is_recorded);
                let (path, checksum) = (&unit.path.clone(), checksum.map(|it| it ^ unit.ranges));
                let ended = Ended { path, launches, checksum, host_ns: at.since(unit.began) };
                match unit.is_repeat {
                    true => self.end_repeat(at, unit, ended),
                    false => self.end_recorded(unit, ended),
                }
            }
        }
    }

    fn end_recorded(&mut self, unit: OpenUnit, ended: Ended) {
        let OpenUnit { active_before_ns, is_spoiled, script, .. } = unit;
        if !is_spoiled && script.launches.len() as u64 == ended.launches {
            let active_ns = self.switching.active_ns - active_before_ns;
            let script = Script { host_ns: ended.host_ns, active_ns, ..script };
            self.repeats.add_recorded(&mut self.tree, &mut self.tally, ended, script);
        } else if ended.checksum.is_some() {
            self.repeats.surprise();
        }
    }

    fn end_repeat(&mut self, at: Nanos, unit: OpenUnit, ended: Ended) {
        let (counts, launches) = (&mut self.launches.counts, ended.launches);
        if !unit.is_recorded {
            return counts.skipped_launches += launches;
        }
        counts.launches += launches;
        counts.repeated_launches += launches;
        let is_surprise = unit.is_spoiled && ended.checksum.is_some();
        let script = self.repeats.add_repeat(&mut self.tree, &mut self.tally, ended);
        self.switching.census.module_calls += script.map_or(0, |it| it.calls.len() as u64);
        self.switching.repeat(at, launches, script.map(|it| it.active_ns), unit.is_pass);
        self.tally.last_unsampled = self.gpu_time(at);
        if is_surprise {
            self.repeats.surprise();
        }
    }

    /// Call with each of a thread's actions, while a unit is open.
    pub(super) fn check_unit(&mut self, thread: ThreadId, action: &Action) {
        let Some(unit) = &mut self.unit else { return };
        let needs_modules = match action {
            Action::Push(range) | Action::Start(_, range) | Action::Mark(range) => {
                self.naming.keeps(range.domain) && !self.switching.is_torch(range.domain)
            }
            Action::DetachedLaunch(launch) => {
                !matches!(launch.kind, LaunchKind::Kernel | LaunchKind::Transfer)
            }
            Action::Gauge { .. } => true,
            _ => false,
        };
        unit.is_spoiled |= matches!(action, Action::Launch(_) | Action::Gap(_))
            || unit.script.is_full()
            || (unit.is_pass && needs_modules && self.threads.whereabouts(thread).0 == unit.thread);
    }

    /// For the launch of a kernel that is not timed.
    pub(super) fn add_launch_to_unit(&mut self, origin: &Origin) {
        let unit = self.unit.as_mut().filter(|it| it.thread == origin.leader);
        if let Some(unit) = unit.filter(|it| !it.is_repeat && !it.is_spoiled) {
            let Origin { ref ranges, shape, kernel, .. } = *origin;
            let name = kernel.unwrap_or_else(|| self.tally.other());
            let (path, is_inferred) = (ranges.path.clone(), ranges.is_inferred);
            unit.script.launches.push(Scripted { path, name, shape, is_inferred });
        }
    }

    /// For a range of `--annotate torch`.
    pub(super) fn add_call_to_unit(&mut self, at: Nanos, thread: ThreadId, closed: &Closed) {
        let Some(unit) = self.unit.as_mut().filter(|it| it.is_pass && !it.is_spoiled) else {
            return;
        };
        let (path, is_own) = (&closed.opened_in, self.threads.whereabouts(thread).0 == unit.thread);
        if is_own && path.depth() > unit.path.depth() {
            unit.is_spoiled |= self.idle.steps.is_named(path.name());
            let opened = closed.opened.unwrap_or(at);
            unit.script.calls.push((path.clone(), opened, at.since(opened)));
        }
    }

    /// For the range that has just opened.
    #[inline]
    pub(super) fn add_range_to_unit(&mut self, thread: ThreadId) {
        let Some(unit) = self.unit.as_mut().filter(|unit| !unit.is_pass) else { return };
        let is_own = self.threads.whereabouts(thread).0 == unit.thread;
        let Some(range) = self.threads.newest(thread).filter(|_| is_own) else { return };
        let path = range.opened_in.live();
        let depth = path.depth().wrapping_sub(unit.path.depth());
        unit.ranges = FixedState::default().hash_one((unit.ranges, depth, path.name()));
        // It has no launch to show that its GPU time is unknown.
        if unit.is_repeat && self.repeats.launches_in(path) {
            range.call().mark_unsampled();
        }
    }
}
