//! Puts the sampler's messages among the host events, and makes the raw samples' rows.

use super::Drain;
use crate::sampler::SamplerMessage;
use kerntally_collector::event::Event;
use kerntally_collector::event::hardware::SamplerEvent;
use kerntally_collector::output::hardware::{sample_rows, samples_path};

impl Drain {
    pub(super) fn handle_samples(&mut self) {
        let sampler = &self.profiler.sampler;
        sampler.lateness.warn_if_stuck();
        let messages =
            (0..sampler.output.messages.len()).map_while(|_| sampler.output.messages.pop());
        for SamplerMessage { reading, signals, sample } in messages {
            if reading.ticks > self.reached.ticks {
                self.handle_host_events(reading);
            }
            for signal in signals {
                if let SamplerEvent::Started { at, .. } = signal {
                    self.sampling_began = at;
                    let asked = self.context.settings.hardware_path.as_deref();
                    sampler.file.begin(samples_path(
                        asked,
                        &self.context.output,
                        &self.identity,
                        at,
                    ));
                }
                self.collector.handle(Event::Hardware(signal));
            }
            if let Some((sample, moment)) = sample.zip(self.collector.moment()) {
                sampler.file.append(sample_rows(&sample, self.sampling_began, &moment));
                self.has_changed = true;
            }
        }
    }

    /// Takes a sample now that the last kernels have ended, so that they have readings too.
    pub(super) fn sample_last(&mut self, should_stop: bool) {
        let sampler = &self.profiler.sampler;
        if sampler.is_on() {
            let is_in_time = if should_stop { sampler.stop() } else { sampler.sample() };
            if !is_in_time {
                let warning =
                    "the last hardware sample did not come in time, so those figures end early";
                self.context.warnings.warn(warning.into());
            }
            // A moment settles in the round after its own.
            self.round();
            self.round();
        }
        sampler.file.sync();
    }
}
