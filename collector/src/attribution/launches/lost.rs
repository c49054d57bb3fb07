//! Remembers enough about untimed kernels to say where to look: after a GPU fault the last of
//! them include the culprit, and launches that got no record at all may point to another tool.

use super::origin::Origin;
use crate::attribution::tree::{Path, Tree};
use crate::base::kernel_names::demangle;
use crate::base::text::counted;
use crate::base::time::Nanos;
use crate::profile::{Process, UntimedLaunch};

const MAX_LAUNCHES: usize = 16;

/// The latest launches that should have been timed and were not.
#[derive(Default)]
pub struct LostLaunches {
    /// Ascending by time, with the kernel's name if a record gave one.
    last: Vec<(Nanos, Path, Option<String>)>,
    /// How many launches got no record, and when the first and the last were made.
    silence: Option<(u64, Nanos, Nanos)>,
}

impl LostLaunches {
    pub fn add(&mut self, origin: &Origin, kernel: Option<&str>) {
        let at = origin.launched;
        if kernel.is_none() {
            let (count, first, last) = self.silence.unwrap_or((0, at, at));
            self.silence = Some((count + 1, first.min(at), last.max(at)));
        }
        let index = self.last.partition_point(|entry| entry.0 <= at);
        if index > 0 || self.last.len() < MAX_LAUNCHES {
            self.last.insert(index, (at, origin.ranges.path.clone(), kernel.map(String::from)));
            self.last.drain(..self.last.len().saturating_sub(MAX_LAUNCHES));
        }
    }

    pub fn describe(&self, tree: &Tree, process: &mut Process) {
        let launch = |(at, path, kernel): &(Nanos, Path, Option<String>)| UntimedLaunch {
            kernel: kernel.as_deref().map(demangle),
            path: tree.text_of(path),
            launched_unix_ns: *at,
        };
        process.last_untimed_launches = self.last.iter().map(launch).collect();
        if let Some((count, first, last)) = self.silence {
            let [first, last] = [first, last].map(|at| at.since(process.start) as f64 / 1e9);
            let cause = match process.nsys_report {
                Some(_) => "Nsight Systems drops the kernels that have not ended when it stops",
                None if process.counts.dropped_records > 0 => "GPU records were dropped",
                None => {
                    "another tool, such as torch.profiler or Proton, may have taken CUPTI's buffers"
                }
            };
            process.warnings.push(format!(
                "{} from {first:.3} s to {last:.3} s got no record; {cause}",
                counted(count, "launch")
            ));
        }
    }
}
