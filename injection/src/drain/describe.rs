//! What a profile says of its process that the collector cannot know.

use super::Drain;
use crate::nvtx::{extensions, strings};
use kerntally_collector::event::Nanos;
use kerntally_collector::profile::{Counts, Device, Process, Tracing};
use std::sync::atomic::Ordering::Relaxed;

impl Drain {
    /// [`Self::process`], once the timeline is on disk.
    pub(super) fn last_process(&mut self, end: Nanos) -> Process {
        self.note_helpers();
        self.send_chunks();
        self.samples_file.iter().for_each(|samples_file| _ = samples_file.catch_up());
        let unwritten = self.timeline.as_ref().map_or(0, |timeline| timeline.catch_up());
        let mut process = self.process(end);
        process.counts.unwritten_slices = unwritten;
        process.counts.unwritten_samples = self.recorder.sampler.file.unwritten(true);
        process
    }

    pub(super) fn process(&self, end: Nanos) -> Process {
        let recorder = self.recorder;
        let tracer = recorder.tracer();
        let devices = tracer.and_then(|tracer| tracer.flusher.devices.get()).into_iter().flatten();
        let devices = devices.map(|device| Device {
            id: device.ordinal,
            name: Some(device.name.clone()),
            uuid: Some(device.uuid.clone()),
            ..Device::default()
        });
        Process {
            end,
            tracing: match recorder.tracer.get() {
                None => self.identity.tracing,
                Some(Some(_)) => Tracing::On,
                Some(None) => Tracing::Unavailable,
            },
            cupti: tracer.map(|tracer| tracer.library.clone()),
            devices: devices.collect(),
            counts: Counts {
                // A launch that came during a switch may have a wrong time or none.
                dropped: self
                    .dropped_at_end
                    .unwrap_or_else(|| recorder.queues.dropped.load(Relaxed))
                    + tracer.map_or(0, |tracer| tracer.gate.breaches.load(Relaxed)),
                switches: tracer.map_or(0, |tracer| tracer.switch.switches.load(Relaxed)),
                dropped_records: tracer
                    .map_or(0, |tracer| tracer.buffers.dropped_records.load(Relaxed)),
                cut_names: self.cut_names + strings::CUT_NAMES.load(Relaxed),
                untimed_transfers: self.untimed_migrations,
                unseen_migrations: tracer
                    .is_some_and(|it| it.lacks_migrations.load(Relaxed))
                    .into(),
                cupti_failures: tracer.is_some_and(|it| it.has_failed()).into(),
                cupti_errors: tracer.map_or(0, |it| it.errors.load(Relaxed)),
                spoiled_replays: recorder.counting.spoiled_replays.load(Relaxed),
                deferred_events: extensions::DEFERRED_EVENTS.load(Relaxed),
                missed_samples: recorder.sampler.lateness.missed(recorder),
                unwritten_samples: recorder.sampler.file.unwritten(false),
                ..Counts::default()
            },
            hardware: recorder.sampler.collection().clone(),
            warnings: recorder.warnings(),
            ..self.identity.clone()
        }
    }
}
