//! Copies the running totals into a profile.

use super::{Collector, hardware};
use crate::attribution::tree;
use crate::base::stats::Merge;
use crate::base::time::Nanos;
use crate::event::Event;
use crate::profile::{Counts, KernelSum, Process, Profile, Row, Tracing};

fn kernels_in(rows: &[Row]) -> KernelSum {
    let mut all = KernelSum::default();
    for row in rows {
        all.merge(&row.totals.own());
    }
    all
}

impl Collector {
    /// The totals so far, with each open range as a call that ends at `process.end`. `process`
    /// holds what only the source knows; its counts are added to.
    pub fn snapshot(&mut self, process: Process) -> Profile {
        self.profile(process, true, true)
    }

    /// The rows since the last reset, with a process that describes the whole run so far, for
    /// [`crate::profile::SnapshotParts`]. At a reset, a call that is open is left to the part that
    /// it ends in.
    pub fn since_reset(&mut self, process: Process, should_reset: bool) -> Profile {
        self.catch_up();
        let profile = self.profile(process, false, !should_reset);
        if should_reset {
            self.tree.archive();
            self.tally.recount(&self.tree);
            if let Some(readings) = &mut self.hardware.readings {
                readings.archive();
            }
        }
        profile
    }

    /// The operations of a benchmark's annotations since this was last called, as JSON.
    pub fn take_benchmark_work(&mut self, mut process: Process) -> String {
        self.place_late_work(true);
        self.describe(&mut process, KernelSum::default());
        self.benchmark.take(&process)
    }

    /// Counts what was only waiting for better knowledge.
    fn catch_up(&mut self) {
        self.place_late_work(true);
        self.place_migrations(u64::MAX);
        self.count_unsampled(true);
        self.idle.catch_up(u64::MAX, &mut self.tally);
        if let Some(readings) = &mut self.hardware.readings {
            readings.catch_up();
        }
    }

    fn profile(&mut self, mut process: Process, with_archived: bool, with_open: bool) -> Profile {
        self.advance(process.end);
        let mut rows = self.rows(with_archived);
        if with_open {
            self.threads.preview(process.end, &mut rows);
        }
        let idle_outside = tree::prune(&mut rows);
        let key = process.key();
        for row in &mut rows {
            row.totals.slowest.assign_to(key);
        }
        let all = match self.tally.counts.unsampled {
            0 => KernelSum::default(),
            _ if with_archived => kernels_in(&rows),
            _ => kernels_in(&self.rows(true)),
        };
        self.describe(&mut process, all);

        process.steps =
            with_archived.then(|| self.idle.steps.describe(&self.tree, &self.tally.code)).flatten();

        let names = self.tally.names();
        let mut profile =
            Profile { rows, names, processes: vec![process], idle_outside, ..Profile::default() };
        if let Some(readings) = &self.hardware.readings {
            profile.whole_run = readings.whole_run(with_archived);
            hardware::choose_bases(&mut profile);
        }
        profile
    }

    /// In them, the latest window stands for all the time since.
    fn rows(&self, with_archived: bool) -> Vec<Row> {
        let (mut rows, weight) = (self.tree.rows(with_archived), self.switching.weight(1.0));
        for (&name, sampled) in rows.iter_mut().flat_map(|row| &mut row.totals.sampled) {
            sampled.close_window(weight);
            // Those times may have come after the last unsampled launch.
            sampled.look_elsewhere(|shape| self.tally.strata.mean_anywhere_ns(name, shape));
        }
        rows
    }

    /// `all` is needed only where a budget left kernels untimed.
    fn describe(&mut self, process: &mut Process, all: KernelSum) {
        let counts = &mut process.counts;
        let skipped_by_source = counts.skipped_launches;
        for part in [&self.threads.counts, &self.launches.counts, &self.tally.counts] {
            counts.merge(part);
        }
        counts.ambiguous_graph_work += self.late_work.ambiguous;
        counts.over_limit += self.tree.over_limit + self.tally.code.over_limit;
        counts.skipped_launches =
            self.skipped_at_end.map_or(counts.skipped_launches, |count| count + skipped_by_source);
        counts.never_sampled = all.unknown;
        counts.hardware_samples = self.hardware.samples;
        counts.without_readings = self.hardware.unmatched;
        process.has_gauges = !self.hardware.gauges.is_empty();
        let is_ours = process.nsys_report.is_none() && process.tracing != Tracing::Unavailable;
        self.tally.describe_devices(&mut process.devices, all);
        for device in process.devices.iter_mut().filter(|device| device.totals.active.is_some()) {
            device.totals.idle_ns = self.idle.idle_ns(device.id);
        }
        let busy_ns = process.devices.iter().map(|device| device.totals.busy_ns).max().unwrap_or(0);
        process.overhead = is_ours.then(|| self.switching.overhead(self.threads.opened, busy_ns));
        self.launches.lost.describe(&self.tree, process);
    }

    /// What the final totals would be if the process ended now, as it does if an `exec` succeeds.
    pub fn checkpoint(&mut self, mut process: Process) -> Profile {
        self.catch_up();
        self.launches.count_lost(&mut process.counts);
        self.snapshot(Process { finished: true, ..process })
    }

    /// Ends every call, which completes the timeline. Unanswered launches count as untimed.
    pub fn close(&mut self, end: Nanos) {
        self.handle(Event::Ending { at: end });
        self.launches.settle(Nanos(u64::MAX));
        self.place_late_work(true);
        self.launches.counts.ambiguous_graph_work += std::mem::take(&mut self.late_work).ambiguous;
        self.know_kernels(Nanos(u64::MAX), 0);
        self.catch_up();
        self.idle.close(&mut self.tally);
    }

    /// The final totals.
    pub fn finish(mut self, mut process: Process) -> Profile {
        self.close(process.end);
        // A helper, such as a data loader's worker, has its own ranges and never the awaited one.
        let Counts { launches, skipped_launches, .. } = self.launches.counts;
        let is_helper = launches + skipped_launches == 0 && process.tracing != Tracing::Unavailable;
        if !is_helper {
            process.warnings.extend(self.period.warning());
            process.warnings.extend(self.naming.warning());
            process.warnings.extend(self.repeats.warning());
            process.warnings.extend(self.idle.steps.warning());
        }
        self.snapshot(Process { finished: true, ..process })
    }
}
