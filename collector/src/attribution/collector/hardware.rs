//! The collector's side of hardware samples and gauges.

use super::Collector;
use crate::attribution::readings::Readings;
use crate::attribution::timeline_writer::TimelineLog;
use crate::attribution::tree::Path;
use crate::base::limits;
use crate::base::time::{Interval, Nanos};
use crate::event::ThreadId;
use crate::event::hardware::{ProgramState, SamplerEvent};
use crate::files::timeline::Chunk;
use crate::profile::Profile;
use crate::profile::hardware::{Basis, Sensor};
use std::collections::BTreeMap;

/// What the collector keeps of hardware samples and gauges.
#[derive(Default)]
pub struct HardwareState {
    /// The latest collection, once there has been one.
    pub readings: Option<Readings>,
    /// The latest value of each.
    pub gauges: BTreeMap<String, f64>,
    /// What another tool's report lacks, for importing it later.
    pub samples_log: Option<TimelineLog>,
    /// Recording was on when the program ended, so samples of its last kernels are wanted too.
    pub has_ended_open: bool,
    pub samples: u64,
    pub unmatched: u64,
}

impl Collector {
    /// From now on, samples and gauges are also kept for [`Self::take_samples`].
    pub fn keep_samples_apart(&mut self) {
        self.hardware.samples_log.get_or_insert_default();
    }

    pub fn take_samples(&mut self) -> Vec<Chunk> {
        self.hardware.samples_log.as_ref().map(TimelineLog::take_chunks).unwrap_or_default()
    }

    /// `None` outside the recorded time. Of several threads' ranges it has the newest.
    pub fn moment(&self) -> Option<ProgramState<'_>> {
        let range = self.threads.newest_open().map(|path| self.tree.text_of(path));
        self.keeps_samples().then_some(ProgramState { range, gauges: &self.hardware.gauges })
    }

    fn keeps_samples(&self) -> bool {
        self.period.is_open() || self.hardware.has_ended_open
    }

    pub(super) fn hardware(&mut self, event: SamplerEvent) {
        match event {
            SamplerEvent::Started { at, interval_ns } => {
                self.tree.forget_hardware();
                self.hardware.readings = Some(Readings::new(at, interval_ns));
            }
            SamplerEvent::Sampled { at } => {
                self.advance(at);
                self.claim_open_ranges(at);
                self.hardware.samples += u64::from(self.keeps_samples());
            }
            _ => {}
        }
        if let Some(readings) = &mut self.hardware.readings {
            readings.event(event);
        }
        for timeline in self.hardware.samples_log.iter().chain(&self.timeline) {
            timeline.hardware(event);
        }
    }

    pub(super) fn gauge(&mut self, at: Nanos, thread: ThreadId, name: &[u8], value: f64) {
        let (name, gauges) = (String::from_utf8_lossy(name), &mut self.hardware.gauges);
        let has_room = gauges.len() < limits::GAUGES;
        match gauges.get_mut(&*name) {
            Some(latest) => *latest = value,
            None if has_room => _ = gauges.insert(name.to_string(), value),
            None => return self.tally.counts.over_limit += 1,
        }
        if self.period.is_open() {
            self.tally.make_room(&mut self.tree);
            self.tally.gauge(&self.threads.path(&mut self.tree, thread), &name, value);
            let (thread, timelines) =
                (self.threads.os_id(thread), [&self.hardware.samples_log, &self.timeline]);
            for timeline in timelines.into_iter().flatten() {
                timeline.gauge(thread, at, &name, value);
            }
        }
    }

    /// The root claims all the time that is recorded.
    pub(super) fn claim_open_ranges(&mut self, at: Nanos) {
        let HardwareState { readings: Some(readings), unmatched, .. } = &mut self.hardware else {
            return;
        };
        let root = self.threads.is_recording().then_some((self.tree.root(), Nanos(0)));
        for (path, opened) in self.threads.open_ranges().chain(root) {
            *unmatched += u64::from(!readings.claim_open(path, opened, at));
        }
        readings.cut(at);
    }

    #[inline]
    pub(super) fn claim_closed(&mut self, path: &Path, opened: Option<Nanos>, at: Nanos) {
        if let (Some(readings), Some(opened)) = (&mut self.hardware.readings, opened) {
            self.hardware.unmatched += u64::from(!readings.claim_open(path, opened, at));
        }
    }

    #[inline]
    pub(super) fn claim_kernel(&mut self, path: &Path, device: u32, time: Interval) {
        let [start, end] = [time.start, time.end].map(|moment| self.on_host_clock(moment));
        if let Some(readings) = &mut self.hardware.readings {
            let is_matched = readings.claim(path, Some(device), Interval { start, end });
            self.hardware.unmatched += u64::from(!is_matched);
        }
    }

    pub(super) fn know_kernels(&mut self, before: Nanos, gpu_floor: u64) {
        let until = before.0.max(self.on_host_clock(gpu_floor));
        if let Some(readings) = &mut self.hardware.readings {
            readings.know_kernels(until);
        }
    }

    fn on_host_clock(&self, moment: u64) -> u64 {
        moment.saturating_add_signed(self.switching.meter.wall_offset_ns.saturating_neg())
    }
}

/// Leaves a GPU's readings over a range's host time only to the ranges without kernels.
pub fn choose_bases(profile: &mut Profile) {
    let mut has_kernels = vec![false; profile.rows.len()];
    for (index, row) in profile.rows.iter_mut().enumerate().rev() {
        let totals = &mut row.totals;
        if has_kernels[index] || !totals.kernels.is_empty() || !totals.sampled.is_empty() {
            totals.hardware.retain(|sensor, _| !matches!(sensor, Sensor::Gpu(_, Basis::Host)));
            if let Some(parent) = row.parent {
                has_kernels[parent.index()] = true;
            }
        }
        for usage in totals.hardware.values_mut() {
            usage.processes = 1;
        }
    }
    for usage in profile.whole_run.usage.values_mut() {
        usage.processes = 1;
    }
}
