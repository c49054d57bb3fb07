//! The host's figures, from `/proc`.

use kerntally_collector::hardware::{Metric, Values, WHOLE};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Host {
    /// The busy and the total ticks of all processors, when their share was last worked out.
    ticks: Option<[u64; 2]>,
    cpu: Option<u64>,
    pub unavailable: BTreeMap<String, String>,
}

impl Host {
    pub fn read(&mut self) -> Values {
        let ticks = self.parse("/proc/stat", &[Metric::HostCpu], cpu_ticks);
        if let Some(now) = ticks {
            let then = *self.ticks.get_or_insert(now);
            let [busy, total] = [0, 1].map(|index| now[index].saturating_sub(then[index]));
            if let Some(share) = (busy.min(total) * WHOLE).checked_div(total) {
                (self.cpu, self.ticks) = (Some(share), ticks);
            }
        }
        let of_host = [Metric::HostMemoryUsed, Metric::HostMemoryAvailable];
        let memory = self.parse("/proc/meminfo", &of_host, |text| {
            let available = bytes(text, "MemAvailable:")?;
            Some([bytes(text, "MemTotal:")?.saturating_sub(available), available])
        });
        let resident =
            self.parse("/proc/self/status", &[Metric::Resident], |text| bytes(text, "VmRSS:"));

        let mut values: Values = of_host.into_iter().zip(memory.into_iter().flatten()).collect();
        values.extend(ticks.and(self.cpu).map(|cpu| (Metric::HostCpu, cpu)));
        values.extend(resident.map(|resident| (Metric::Resident, resident)));
        values
    }

    /// What is wanted is near the start of each file.
    fn parse<T>(&mut self, path: &str, of: &[Metric], parse: fn(&str) -> Option<T>) -> Option<T> {
        let mut start = Vec::with_capacity(4096);
        let read = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
        let reason = match read.map(|_| parse(&String::from_utf8_lossy(&start))) {
            Ok(Some(value)) => return Some(value),
            Ok(None) => format!("{path} does not have it"),
            Err(error) => format!("cannot read {path}: {error}"),
        };
        self.unavailable.extend(of.iter().map(|metric| (metric.column().0.into(), reason.clone())));
        None
    }
}

/// What this process could take before the host or one of its control groups runs out.
pub fn available_host_bytes() -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let number = |path: PathBuf| read(&path)?.trim().parse::<u64>().ok();
    let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    let rooms = groups.lines().filter_map(|line| {
        let (root, [limit, usage]) = match line.split(':').nth(1)? {
            "" => ("/sys/fs/cgroup", ["memory.max", "memory.current"]),
            "memory" => {
                ("/sys/fs/cgroup/memory", ["memory.limit_in_bytes", "memory.usage_in_bytes"])
            }
            _ => return None,
        };
        let group = Path::new(root).join(line.splitn(3, ':').nth(2)?.trim_start_matches('/'));
        let room =
            |it: &Path| Some(number(it.join(limit))?.saturating_sub(number(it.join(usage))?));
        group.ancestors().take_while(|it| it.starts_with(root)).filter_map(room).min()
    });
    rooms.chain([bytes(&read(Path::new("/proc/meminfo"))?, "MemAvailable:")?]).min()
}

fn cpu_ticks(stat: &str) -> Option<[u64; 2]> {
    // The fields after the eighth are counted in the first two as well.
    let fields = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().take(8);
    let ticks: Vec<u64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let (total, idle) = (ticks.iter().sum::<u64>(), ticks.get(3..5)?.iter().sum::<u64>());
    Some([total - idle, total])
}

fn bytes(text: &str, label: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    Some(1024 * value.trim().strip_suffix(" kB")?.parse::<u64>().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_disk_is_idle_and_guests_count_once() {
        assert_eq!(cpu_ticks("cpu  10 1 5 100 20 2 3 4 9 1\ncpu0 1"), Some([25, 145]));
    }
}
