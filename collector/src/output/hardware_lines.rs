//! The figures of each range on each GPU, with its children, and with shared energy counted once.

use crate::event::hardware::HardwareMetric::*;
use crate::event::hardware::Uuid;
use crate::profile::hardware::{Basis, Gpu, Sensor, Sharing, Usage};
use crate::profile::{Profile, RangeId};
use foldhash::HashMap;
use std::collections::BTreeMap;

const FEW_SAMPLES: u64 = 5;
/// A range whose energy is divided by more has only a share that is worked out, not measured.
const NEGLIGIBLE_MULTIPLE: f64 = 1.01;

/// GPM's readings are long and late, so they are of a range alone only if its kernels fill this
/// share of its samples. It takes calls of about 0.4 s, or many in a row.
const FILLED_SHARE: f64 = 0.8;
/// Memory or computing bounds work that uses this percentage of it, and that many times the other.
const BOUNDING_PERCENT: f64 = 30.0;
const CLEAR_RATIO: f64 = 1.5;

/// What a range's kernels use up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Memory,
    Compute,
    Both,
    Neither,
}

impl Bound {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Compute => "compute",
            Self::Both => "both",
            Self::Neither => "neither",
        }
    }
}

/// The hardware figures of one path on one GPU.
#[derive(Clone, Default)]
pub struct HardwareLine<'a> {
    /// `None` for the whole run.
    pub range: Option<RangeId>,
    /// With its host. `None` where only the host was read.
    pub gpu: Option<(&'a str, &'a Gpu)>,
    pub follows_kernels: bool,
    /// The GPU's, and only if there is none the host's.
    pub usage: Usage,
    pub host: Option<&'a Usage>,
    /// These two allow for other processes on the GPU, and for kernels that a budget left
    /// unsampled.
    pub ns: f64,
    pub joules: Option<f64>,
    pub is_shared: bool,
    pub is_estimate: bool,
}

impl HardwareLine<'_> {
    pub fn has_few_samples(&self) -> bool {
        self.usage.samples < FEW_SAMPLES
    }

    /// Whether its samples mostly saw other things.
    pub fn is_mixed(&self) -> bool {
        self.usage.ns < self.usage.samples_ns / 2
    }

    /// The use of the busiest kind of arithmetic unit, in percent. Tensor cores alone do not tell.
    pub fn compute(&self) -> Option<f64> {
        self.usage.mean(Fp32Activity)?;
        let pipes = [TensorActivity, Fp64Activity, Fp32Activity, Fp16Activity];
        pipes.into_iter().filter_map(|pipe| self.usage.mean(pipe)).reduce(f64::max)
    }

    /// `None` unless the readings are of its own kernels.
    pub fn bound(&self) -> Option<Bound> {
        let is_filled = self.usage.ns as f64 >= FILLED_SHARE * self.usage.samples_ns as f64;
        let is_own =
            self.follows_kernels && is_filled && !self.has_few_samples() && !self.is_shared;
        let (memory, compute) = (self.usage.mean(DramActivity)?, self.compute()?);
        is_own.then_some(match () {
            _ if memory.max(compute) < BOUNDING_PERCENT => Bound::Neither,
            _ if memory >= CLEAR_RATIO * compute => Bound::Memory,
            _ if compute >= CLEAR_RATIO * memory => Bound::Compute,
            _ => Bound::Both,
        })
    }

    fn add_child(&mut self, child: &Self) {
        self.usage.add_child(&child.usage);
        self.ns += child.ns;
        self.joules = self.joules.into_iter().chain(child.joules).reduce(|a, b| a + b);
        self.is_shared |= child.is_shared;
        self.is_estimate |= child.is_estimate;
    }
}

/// The GPUs of a profile, and how far each was shared.
struct Gpus<'a> {
    /// As the first process saw each, and its board.
    known: HashMap<Uuid, (&'a str, &'a Gpu, Uuid)>,
    /// With how many instances of it were read.
    boards: HashMap<Uuid, (Sharing, u64)>,
}

impl<'a> Gpus<'a> {
    fn of(profile: &'a Profile) -> Self {
        let boards = profile.whole_run.boards.iter().map(|(id, board)| (*id, (board.sharing(), 0)));
        let mut gpus = Self { known: HashMap::default(), boards: boards.collect() };
        for process in &profile.processes {
            for gpu in process.hardware.iter().flat_map(|collection| &collection.gpus) {
                let Some((uuid, board)) = gpu.uuids() else { continue };
                gpus.known.entry(uuid).or_insert_with(|| {
                    gpus.boards.entry(board).or_default().1 += 1;
                    (&process.host, gpu, board)
                });
            }
        }
        gpus
    }

    /// `scale` is how much longer the kernels ran than those that were timed.
    fn line(
        &self,
        uuid: Uuid,
        basis: Basis,
        usage: &Usage,
        scale: f64,
    ) -> Option<HardwareLine<'a>> {
        let &(host, gpu, board) = self.known.get(&uuid)?;
        let (sharing, instances) = self.boards.get(&board)?;
        let [sampled, claimed] = usage.when.map_or([1.0; 2], |when| sharing.multiples(when));
        let (multiple, scale) = match basis {
            Basis::Kernels => (claimed, scale),
            // Ranks that have the same range are taken to be in it together.
            Basis::Host => (sampled.min(usage.processes.max(1) as f64 * *instances as f64), 1.0),
        };
        Some(HardwareLine {
            gpu: Some((host, gpu)),
            follows_kernels: basis == Basis::Kernels,
            usage: usage.clone(),
            ns: usage.ns as f64 * scale / multiple,
            joules: usage.joules().map(|joules| joules * scale / multiple),
            is_shared: sampled > 1.0,
            is_estimate: scale > 1.0 || (basis == Basis::Kernels && multiple > NEGLIGIBLE_MULTIPLE),
            ..HardwareLine::default()
        })
    }

    /// Kernels come first, so they win where ranks disagree on whether a range has any.
    fn lines<'u>(
        &self,
        usages: impl IntoIterator<Item = (&'u Sensor, &'u Usage)>,
        scale: f64,
    ) -> BTreeMap<Uuid, HardwareLine<'a>> {
        let mut lines = BTreeMap::new();
        for (sensor, usage) in usages.into_iter().collect::<BTreeMap<_, _>>() {
            if let Sensor::Gpu(uuid, basis) = *sensor
                && let Some(line) = self.line(uuid, basis, usage, scale)
            {
                lines.entry(uuid).or_insert(line);
            }
        }
        lines
    }
}

/// The whole run, and then the ranges in the order of their rows.
pub fn lines(profile: &Profile) -> Vec<HardwareLine<'_>> {
    let gpus = Gpus::of(profile);
    let own = profile.rows.iter().map(|row| {
        let kernels = row.totals.own();
        let timed_ns = kernels.gpu_ns.saturating_sub(kernels.estimated_ns).max(1);
        gpus.lines(&row.totals.hardware, 1.0 + kernels.estimated_ns as f64 / timed_ns as f64)
    });
    let mut rows: Vec<_> = own.collect();
    for (index, row) in profile.rows.iter().enumerate().rev() {
        let (earlier, rest) = rows.split_at_mut(index);
        let Some(parent) = row.parent.map(|parent| &mut earlier[parent.index()]) else { continue };
        for (uuid, child) in rest[0].iter().filter(|(_, child)| child.follows_kernels) {
            if let Some(line) = parent.get_mut(uuid) {
                line.add_child(child);
            }
        }
    }

    let run = &profile.whole_run.usage;
    let mut lines = completed(None, gpus.lines(run, 1.0), run.get(&Sensor::Host));
    for (id, of_row) in profile.ids().zip(rows) {
        let host = profile.row(id).totals.hardware.get(&Sensor::Host);
        lines.extend(completed(Some(id), of_row, host));
    }
    lines
}

fn completed<'a>(
    range: Option<RangeId>,
    by_gpu: BTreeMap<Uuid, HardwareLine<'a>>,
    host: Option<&'a Usage>,
) -> Vec<HardwareLine<'a>> {
    let mut lines: Vec<_> = by_gpu.into_values().collect();
    lines.sort_by_key(|line| line.gpu.map(|(host, gpu)| (host, gpu.id, gpu.nvml_index)));
    if let Some(usage) = host.filter(|_| lines.is_empty()) {
        lines.push(HardwareLine {
            usage: usage.clone(),
            ns: usage.ns as f64,
            ..HardwareLine::default()
        });
    }
    lines.into_iter().map(|line| HardwareLine { range, host, ..line }).collect()
}
