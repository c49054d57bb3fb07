//! Collects the last kernels, at the program's end or for a checkpoint.

use super::Drain;
use crate::os::wait::{self, Deadline};
use crate::repeats;
use crate::save::profile::ProfileWriter;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::{Action, DomainId, Event, StackAfterGap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often CUPTI is asked for the last kernels.
const POLL: Duration = Duration::from_millis(2);

const FORCED_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

impl Drain {
    /// Returns whether it was saved, or `None` if that did not end in time.
    pub(super) fn checkpoint(&mut self, writer: &mut ProfileWriter) -> Option<bool> {
        repeats::suspend(self.profiler.queues);
        self.round();
        if self.has_changed || !writer.renew_checkpoint() {
            let moment = self.reached.time;
            self.catch_up(moment);
            self.sample_last(false);
            self.has_changed = false;
            let process = self.last_process(self.reached.time);
            writer.checkpoint(self.collector.checkpoint(process));
        }
        writer.has_checkpoint_succeeded()
    }

    /// Ends the open ranges and collects the last kernels. Returns when the program ended.
    pub(super) fn end(&mut self) -> Nanos {
        repeats::suspend(self.profiler.queues);
        self.round();
        let end = self.reached.time;
        self.exit_boundary.end();
        self.dropped_at_end = Some(self.profiler.queues.dropped.load(Relaxed));
        // A thread whose last events were dropped never said what became of its ranges.
        let emptied = (0..=self.domains as u16).map(|id| StackAfterGap {
            domain: DomainId(id),
            lowest: 0,
            depth: 0,
        });
        let emptied: Vec<_> = emptied.collect();
        for thread in self.merger.in_gap() {
            self.collector.handle(Event::Host { at: end, thread, action: Action::Gap(&emptied) });
        }
        self.collector.handle(Event::Ending { at: end });
        if let Some(cupti) = self.profiler.cupti.get()
            && !self.catch_up(end)
        {
            let ticket = cupti.flushes.ask_forced();
            wait::wait_until(FORCED_FLUSH_TIMEOUT, || cupti.flushes.has_served(ticket));
            self.round();
            if self.settler.settled < end {
                self.collector.handle(Event::Abandoned);
            }
        }
        if let Some(cupti) = self.profiler.cupti.get() {
            cupti.buffers.dropped_records.fetch_add(self.profiler.exit_filter.take_lost(), Relaxed);
        }
        end
    }

    /// Waits for the kernels launched before `moment`, without synchronising anything. Returns
    /// false if some were still running at the exit timeout.
    fn catch_up(&mut self, moment: Nanos) -> bool {
        let Some(cupti) = self.profiler.cupti.get() else { return true };
        // Even with no time to wait for kernels, there is time for one flush.
        let timeout = self.context.settings.exit_timeout;
        let [mut for_kernels, mut for_flush] =
            [timeout, timeout + FORCED_FLUSH_TIMEOUT].map(Deadline::after);
        let mut ticket = cupti.flushes.ask();
        loop {
            let has_flushed = cupti.flushes.has_served(ticket);
            self.round();
            if has_flushed && self.settler.settled >= moment {
                return true;
            }
            if cupti.library.has_failed() {
                return false;
            }
            if (for_kernels.has_passed() && has_flushed) || for_flush.has_passed() {
                return false;
            }
            if has_flushed {
                std::thread::sleep(POLL);
                ticket = cupti.flushes.ask();
            }
            std::thread::park_timeout(POLL);
        }
    }
}
