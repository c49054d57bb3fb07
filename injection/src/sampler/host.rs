//! The host's figures, from `/proc`.

use crate::os::procfs::labelled_bytes;
use kerntally_collector::event::hardware::{HardwareMetric, Values, WHOLE};
use procfs::{FromBufReadSI, KernelStats};
use std::collections::BTreeMap;

/// Reads the host's processor and memory.
#[derive(Default)]
pub struct Host {
    /// The busy and the total ticks of all processors, when their share was last worked out.
    ticks: Option<[u64; 2]>,
    cpu: Option<u64>,
    pub unavailable: BTreeMap<String, String>,
}

impl Host {
    pub fn read(&mut self) -> Values {
        let ticks = self.parse("/proc/stat", &[HardwareMetric::HostCpu], cpu_ticks);
        if let Some(now) = ticks {
            let then = *self.ticks.get_or_insert(now);
            let [busy, total] = [0, 1].map(|index| now[index].saturating_sub(then[index]));
            if let Some(share) = (busy.min(total) * WHOLE).checked_div(total) {
                (self.cpu, self.ticks) = (Some(share), ticks);
            }
        }
        let of_host = [HardwareMetric::HostMemoryUsed, HardwareMetric::HostMemoryAvailable];
        let memory = self.parse("/proc/meminfo", &of_host, |text| {
            let available = labelled_bytes(text, "MemAvailable:")?;
            Some([labelled_bytes(text, "MemTotal:")?.saturating_sub(available), available])
        });
        let resident = self.parse("/proc/self/status", &[HardwareMetric::Resident], |text| {
            labelled_bytes(text, "VmRSS:")
        });

        let mut values: Values = of_host.into_iter().zip(memory.into_iter().flatten()).collect();
        values.extend(ticks.and(self.cpu).map(|cpu| (HardwareMetric::HostCpu, cpu)));
        values.extend(resident.map(|resident| (HardwareMetric::Resident, resident)));
        values
    }

    /// Keeps the reason for a failure under each of those metrics.
    fn parse<T>(
        &mut self,
        path: &str,
        of: &[HardwareMetric],
        parse: fn(&str) -> Option<T>,
    ) -> Option<T> {
        let reason = match std::fs::read(path).map(|text| parse(&String::from_utf8_lossy(&text))) {
            Ok(Some(value)) => return Some(value),
            Ok(None) => format!("{path} does not have it"),
            Err(error) => format!("cannot read {path}: {error}"),
        };
        self.unavailable.extend(of.iter().map(|metric| (metric.column().0.into(), reason.clone())));
        None
    }
}

fn cpu_ticks(stat: &str) -> Option<[u64; 2]> {
    let all =
        KernelStats::from_buf_read(stat.as_bytes(), procfs::current_system_info()).ok()?.total;
    // The time of guests is counted in the user's as well.
    let others = [all.irq, all.softirq, all.steal].into_iter().flatten().sum::<u64>();
    let busy = all.user + all.nice + all.system + others;
    Some([busy, busy + all.idle + all.iowait.unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_disk_is_idle_and_guests_count_once() {
        let stat = "cpu  10 1 5 100 20 2 3 4 9 1\nctxt 1\nbtime 2\nprocesses 3\n";
        assert_eq!(cpu_ticks(stat), Some([25, 145]));
    }
}
