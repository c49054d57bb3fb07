//! Gives hardware readings to the ranges whose time they are from.
//!
//! A sample, and the record of a kernel that ran during it, come at different times. So ranges
//! claim time in short slots, and a slot gets its readings once neither can be missing:
//!
//! ```text
//! kernels ──────┐                       ┌── readings, each for the time since the last
//! open ranges ──┴─► claims ─► slots ◄───┘
//!                               └─► each claimant's row, and the whole run
//! ```

use super::tree::{Node, Path};
use crate::base::stats::Merge;
use crate::base::time::{Interval, Nanos};
use crate::event::hardware::{HardwareMetric, SamplerEvent, Uuid, WHOLE};
use crate::profile::hardware::{Basis, Sensor, Usage, WholeRun};
use foldhash::{HashMap, HashSet};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

const SLOTS_IN_SAMPLE: u64 = 10;
const MIN_SLOT_NS: u64 = 10_000_000;
const MAX_SLOT_NS: u64 = 6_000_000_000;
/// NVML gives a moment's utilisation up to this much later.
const REACH_NS: u64 = 300_000_000;
/// Slots wait this long for that, and for the records of conditional graph nodes.
const LAG_NS: u64 = 1_000_000_000;
/// Half of these may wait for a long kernel.
const MAX_SLOTS: u64 = 1 << 16;
const MAX_CLAIMS: usize = 1 << 19;
/// A kernel that misses its slots by no more is not worth a mention.
const SKEW_NS: u64 = 1_000_000;

/// Nanoseconds by path, and by the device of its kernels or `None` for its time on the host.
type Claims = HashMap<(*const Node, Option<u32>), (Path, u64)>;

/// The recent readings of one GPU or of the host.
#[derive(Default)]
struct SensorReadings {
    /// With its board. `None` for the host.
    gpu: Option<[Uuid; 2]>,
    steps: BTreeMap<HardwareMetric, VecDeque<(u64, u64)>>,
}

impl SensorReadings {
    /// Forgets what is older. `sample` is the one that `moment` is in.
    fn values_at(&mut self, moment: u64, sample: Interval) -> Vec<(HardwareMetric, u64)> {
        let near = moment.saturating_sub(REACH_NS)..=sample.end.saturating_add(REACH_NS);
        let value = |(metric, steps): (&HardwareMetric, &mut VecDeque<(u64, u64)>)| {
            let older = steps.partition_point(|step| step.0 < moment);
            steps.drain(..older.min(steps.len().saturating_sub(1)));
            steps.front().filter(|step| near.contains(&step.0)).map(|step| (*metric, step.1))
        };
        self.steps.iter_mut().filter_map(value).collect()
    }

    fn sensor(&self, basis: Basis) -> Sensor {
        self.gpu.map_or(Sensor::Host, |[uuid, _]| Sensor::Gpu(uuid, basis))
    }
}

/// One collection.
#[derive(Default)]
pub struct Readings {
    slot_ns: u64,
    /// From its start to its latest sample.
    sampled: Interval,
    has_stopped: bool,
    /// Everything before this is in the totals, and the first of `slots` holds it.
    done: u64,
    slots: VecDeque<Claims>,
    claims: usize,
    /// The ranges that are open have claimed their time up to this.
    cut: u64,
    /// Every kernel that ran before this has been seen.
    kernels_known: u64,
    samples: VecDeque<Interval>,
    sources: BTreeMap<Option<u32>, SensorReadings>,
    /// Who has counted the first of `samples`. The whole run is null.
    counted: HashSet<(*const Node, Sensor)>,
    /// Since the last reset, and before it.
    recent: WholeRun,
    archived: WholeRun,
}

impl Readings {
    pub fn new(at: Nanos, interval_ns: u64) -> Self {
        Self {
            slot_ns: (interval_ns / SLOTS_IN_SAMPLE).clamp(MIN_SLOT_NS, MAX_SLOT_NS),
            sampled: Interval { start: at.0, end: at.0 },
            done: at.0,
            cut: at.0,
            ..Self::default()
        }
    }

    /// At a sample, call [`Self::cut`] first.
    pub fn event(&mut self, event: SamplerEvent) {
        match event {
            SamplerEvent::Started { .. } => {}
            SamplerEvent::Gpu { device, uuid, board } => {
                self.sources.entry(Some(device)).or_default().gpu = Some([uuid, board])
            }
            SamplerEvent::Reading { device, metric, at, value } => {
                let source = self.sources.entry(device).or_default();
                if metric.is_attributed() && source.gpu.is_some() == device.is_some() {
                    let steps = source.steps.entry(metric).or_default();
                    steps.extend(
                        steps.back().is_none_or(|last| last.0 < at.0).then_some((at.0, value)),
                    );
                }
            }
            SamplerEvent::Sampled { at } if at.0 > self.sampled.end => {
                self.samples.push_back(Interval { start: self.sampled.end, end: at.0 });
                self.sampled.end = at.0;
                let overdue = at.0.saturating_sub(self.slot_ns.saturating_mul(MAX_SLOTS / 2));
                let ready = self.kernels_known.min(at.0.saturating_sub(LAG_NS)).max(overdue);
                self.advance(ready - ready % self.slot_ns);
            }
            SamplerEvent::Sampled { .. } => {}
            SamplerEvent::Stopped => {
                self.has_stopped = true;
                self.catch_up();
            }
        }
    }

    pub fn know_kernels(&mut self, until: u64) {
        self.kernels_known = self.kernels_known.max(until);
        if self.has_stopped {
            self.catch_up();
        }
    }

    /// Adds all that can be known now to the totals, without waiting for later readings.
    pub fn catch_up(&mut self) {
        self.advance(self.kernels_known.min(self.sampled.end));
    }

    /// For a range that was open until `end`. Returns false if there was no room.
    pub fn claim_open(&mut self, path: &Path, opened: Nanos, end: Nanos) -> bool {
        self.claim(path, None, Interval { start: opened.0.max(self.cut), end: end.0 })
    }

    /// Says that every open range has made its claim up to `at`.
    pub fn cut(&mut self, at: Nanos) {
        self.cut = self.cut.max(at.0);
    }

    /// Returns false if some of the time gets no readings, although it was sampled.
    pub fn claim(&mut self, path: &Path, device: Option<u32>, time: Interval) -> bool {
        let end = if self.has_stopped { self.sampled.end } else { u64::MAX };
        let wanted = Interval { end, ..self.sampled }.clip(time);
        let horizon = self.done.saturating_add(self.slot_ns.saturating_mul(MAX_SLOTS));
        let mut rest = Interval { start: self.done, end: horizon }.clip(wanted);
        let mut lost_ns = wanted.length() - rest.length();
        while rest.start < rest.end {
            let index = (rest.start / self.slot_ns - self.done / self.slot_ns) as usize;
            let ns = rest.length().min(self.slot_ns - rest.start % self.slot_ns);
            rest.start += ns;
            if index >= self.slots.len() {
                self.slots.resize_with(index + 1, Claims::default);
            }
            let (slot, key) = (&mut self.slots[index], (Rc::as_ptr(path), device));
            match slot.get_mut(&key) {
                Some(claim) => claim.1.merge(&ns),
                None if self.claims < MAX_CLAIMS => {
                    self.claims += 1;
                    slot.insert(key, (path.clone(), ns));
                }
                None => lost_ns = u64::MAX,
            }
        }
        lost_ns <= SKEW_NS
    }

    fn advance(&mut self, until: u64) {
        while self.done < until {
            let Some(mut claims) = self.slots.pop_front() else { break };
            let slot_end = (self.done - self.done % self.slot_ns).saturating_add(self.slot_ns);
            let time = Interval { start: self.done, end: slot_end.min(until) };
            self.hand_out(time, &mut claims);
            self.done = time.end;
            if time.end < slot_end {
                self.slots.push_front(claims);
            } else {
                self.claims -= claims.len();
            }
        }
        // Nothing claimed the rest, but its readings must still go.
        if self.done < until {
            self.hand_out(Interval { start: until - 1, end: until }, &mut Claims::default());
            self.done = until;
        }
    }

    /// Takes what fits in `time` from `claims`.
    fn hand_out(&mut self, time: Interval, claims: &mut Claims) {
        let middle = time.start + time.length() / 2;
        while self.samples.front().is_some_and(|sample| sample.end <= middle) {
            self.samples.pop_front();
            self.counted.clear();
        }
        let Some(&sample) = self.samples.front() else { return };

        // Kernels that run at once share the device. A path that is open twice has it once.
        let mut kernels_ns: BTreeMap<u32, u64> = BTreeMap::new();
        for (&(_, device), (_, ns)) in claims.iter() {
            if let Some(device) = device {
                kernels_ns.entry(device).or_default().merge(ns);
            }
        }
        let take = |(&(_, device), (path, ns)): (&(_, Option<u32>), &mut (Path, u64))| {
            let whole = device.map_or(*ns, |device| kernels_ns[&device]).max(time.length());
            let taken = (u128::from(*ns) * u128::from(time.length()) / u128::from(whole)) as u64;
            *ns -= taken;
            (taken > 0).then(|| (path.clone(), device, taken))
        };
        let taken: Vec<_> = claims.iter_mut().filter_map(take).collect();

        let mut count = |who: *const Node, sensor, usage: &mut Usage| {
            let is_new = self.counted.insert((who, sensor));
            usage.samples += u64::from(is_new);
            usage.samples_ns.merge(&(u64::from(is_new) * sample.length()));
            is_new
        };
        for (&device, source) in &mut self.sources {
            let values = source.values_at(middle, sample);
            if values.is_empty() {
                continue;
            }
            let (mut recorded_ns, mut claimed_ns) = (0, 0);
            for (path, on, ns) in &taken {
                let basis = match on {
                    None if path.is_root() => {
                        recorded_ns = *ns;
                        continue;
                    }
                    None => Basis::Host,
                    _ if *on == device => Basis::Kernels,
                    _ => continue,
                };
                let sensor = source.sensor(basis);
                path.totals().hardware.entry(sensor).or_default().add(time, *ns, &values);
                claimed_ns += if basis == Basis::Kernels { *ns } else { 0 };
                let around = path.ancestry().skip(1);
                let around = around.take_while(|node| basis == Basis::Kernels && !node.is_root());
                for node in [path.live()].into_iter().chain(around) {
                    if !count(
                        Rc::as_ptr(node),
                        sensor,
                        node.totals().hardware.entry(sensor).or_default(),
                    ) {
                        break;
                    }
                }
            }

            let (ns, sensor) = (recorded_ns.max(claimed_ns), source.sensor(Basis::Host));
            if ns > 0 {
                let usage = self.recent.usage.entry(sensor).or_default();
                usage.add(time, ns, &values);
                count(std::ptr::null(), sensor, usage);
                if let Some([_, board]) = source.gpu {
                    let busy = values.iter().find(|value| value.0 == HardwareMetric::Utilization);
                    let busy_ns =
                        busy.map_or(ns, |busy| ns.saturating_mul(busy.1.min(WHOLE)) / WHOLE);
                    self.recent.boards.entry(board).or_default().add(time, ns, claimed_ns, busy_ns);
                }
            }
        }
    }

    pub fn whole_run(&self, with_archived: bool) -> WholeRun {
        let mut run = if with_archived { self.archived.clone() } else { WholeRun::default() };
        run.merge(&self.recent);
        run
    }

    pub fn archive(&mut self) {
        self.archived.merge(&std::mem::take(&mut self.recent));
        for board in self.archived.boards.values_mut() {
            board.keep_small();
        }
    }
}
