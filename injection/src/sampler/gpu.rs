//! Reads one GPU through NVML.

use crate::os::clock::wall_ns;
use cupti_sys::DeviceInfo;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::event::hardware::HardwareMetric::*;
use kerntally_collector::event::hardware::{GpuSample, HardwareMetric, WHOLE};
use kerntally_collector::profile::hardware::Gpu;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, Sampling, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_POWER_INSTANT;
use nvml_wrapper::{Device, Nvml};
use std::time::Duration;

const PERCENT: u64 = WHOLE / 100;
/// GPM gives zeros for two samples that are under 100 ms apart.
const GPM_NS: u64 = 150_000_000;
/// GPM's counters are copied every 100 ms, and a sample shows a copy from 70 ms after that.
const GPM_LAG_NS: u64 = 120_000_000;
const ACTIVITIES: [(HardwareMetric, GpmMetricId); 7] = [
    (SmActivity, GpmMetricId::SmUtil),
    (TensorActivity, GpmMetricId::AnyTensorUtil),
    (Occupancy, GpmMetricId::SmOccupancy),
    (DramActivity, GpmMetricId::DramBwUtil),
    (Fp64Activity, GpmMetricId::Fp64Util),
    (Fp32Activity, GpmMetricId::Fp32Util),
    (Fp16Activity, GpmMetricId::Fp16Util),
];
/// The driver keeps some two seconds of power readings.
const MAX_FOR_HISTORY: Duration = Duration::from_secs(1);
/// The first reading also stands for a little time before it, so it must be of no kernel of ours.
const BEFORE_USE_NS: u64 = 100_000_000;
/// A history with nothing new for so long is not being kept.
const STALE_NS: u64 = 500_000_000;

/// Those that slow a GPU which has work.
const THROTTLES: [(ThrottleReasons, &str); 6] = [
    (ThrottleReasons::SW_POWER_CAP, "sw_power_cap"),
    (ThrottleReasons::HW_SLOWDOWN, "hw_slowdown"),
    (ThrottleReasons::SYNC_BOOST, "sync_boost"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "sw_thermal_slowdown"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "hw_thermal_slowdown"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "hw_power_brake_slowdown"),
];
const OTHER_REASONS: [(ThrottleReasons, &str); 3] = [
    (ThrottleReasons::GPU_IDLE, "idle"),
    (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, "application_clocks"),
    (ThrottleReasons::DISPLAY_CLOCK_SETTING, "display_clock"),
];

/// A metric's value for the time up to that moment.
pub type MetricStep = (HardwareMetric, Nanos, u64);

/// The driver's own readings, every 20 ms for power, which place a change better than ours can.
struct History {
    metric: HardwareMetric,
    kind: Sampling,
    scale: u64,
    /// The newest, by NVML's clock and by ours.
    seen_us: u64,
    newest: Option<Nanos>,
}

/// Reads one GPU through NVML.
pub struct GpuReader {
    pub described: Gpu,
    /// These differ for a MIG instance, which has only its memory to itself.
    device: Device<'static>,
    board: Device<'static>,
    histories: Vec<History>,
    /// The energy counter's first value, and its latest.
    energy: Option<(u64, Nanos, u64)>,
    gpm: Option<(Nanos, GpmSample<'static>)>,
    activity: Vec<(HardwareMetric, u64)>,
}

fn number(value: &SampleValue) -> u64 {
    match *value {
        SampleValue::F64(value) => value as u64,
        SampleValue::U32(value) => value.into(),
        SampleValue::U64(value) => value,
        SampleValue::I64(value) => value.max(0).cast_unsigned(),
    }
}

pub fn reason(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => "libnvidia-ml.so.1 cannot be loaded".into(),
        NvmlError::FailedToLoadSymbol(_) => "this driver's NVML lacks the call".into(),
        NvmlError::NotSupported => "not supported by this GPU".into(),
        other => other.to_string(),
    }
}

impl GpuReader {
    /// CUDA and NVML number their devices differently, so only the UUID is trusted. The process
    /// began to use the GPU at most `used_ns` ago, and its histories are read from before that.
    pub fn find(
        nvml: &'static Nvml,
        cuda: &DeviceInfo,
        interval: Duration,
        used_ns: u64,
    ) -> Result<Self, NvmlError> {
        let instance = cuda.uuid.replacen("GPU", "MIG", 1);
        let (uuid, device, board) = match nvml.device_by_uuid(cuda.uuid.as_str()) {
            Ok(device) => (cuda.uuid.clone(), device, nvml.device_by_uuid(cuda.uuid.as_str())?),
            Err(error) => {
                let device = nvml.device_by_uuid(instance.as_str()).or(Err(error))?;
                let board = device.mig_parent_device()?;
                (instance, device, board)
            }
        };
        let seen_us = wall_ns().saturating_sub(used_ns + BEFORE_USE_NS) / 1000;
        let history =
            |(metric, kind, scale)| History { metric, kind, scale, seen_us, newest: None };
        let kinds = [(Power, Sampling::Power, 1), (Utilization, Sampling::GpuUtilization, PERCENT)];
        Ok(Self {
            described: Gpu {
                id: cuda.ordinal,
                name: cuda.name.clone(),
                uuid,
                board_uuid: board.uuid()?,
                nvml_index: board.index().ok(),
                ..Gpu::default()
            },
            histories: kinds
                .into_iter()
                .filter(|_| interval <= MAX_FOR_HISTORY)
                .map(history)
                .collect(),
            device,
            board,
            energy: None,
            gpm: None,
            activity: Vec::new(),
        })
    }

    fn is_instance(&self) -> bool {
        self.described.uuid != self.described.board_uuid
    }

    /// Keeps the reason for a failure under each of those columns.
    fn check<T>(&mut self, columns: &[&str], result: Result<T, NvmlError>) -> Option<T> {
        let note = |error| {
            let reasons = columns.iter().map(|&column| (column.into(), reason(&error)));
            self.described.unavailable.extend(reasons);
        };
        result.map_err(note).ok()
    }

    fn instant_power(&self) -> Result<u64, NvmlError> {
        let fields = self.board.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)]);
        let instant = fields.ok().and_then(|mut fields| fields.pop()?.ok()?.value.ok());
        instant.map_or_else(|| self.board.power_usage().map(u64::from), |value| Ok(number(&value)))
    }

    /// The readings of this moment, and what they and the driver's histories say of the time since
    /// the last call.
    pub fn read(&mut self, now: impl Fn() -> Nanos) -> (GpuSample, Vec<MetricStep>) {
        let Self { device, board, .. } = &*self;
        let memory = device.memory_info();
        let reasons = board.current_throttle_reasons();
        let numbers = [
            (Utilization, device.utilization_rates().map(|rates| PERCENT * u64::from(rates.gpu))),
            (Power, self.instant_power()),
            (Temperature, board.temperature(TemperatureSensor::Gpu).map(u64::from)),
            (SmClock, board.clock_info(Clock::SM).map(u64::from)),
            (MemoryClock, board.clock_info(Clock::Memory).map(u64::from)),
            (Energy, board.total_energy_consumption()),
        ];
        let (id, uuid, at) = (self.described.id, self.described.uuid.clone(), now());
        let mut sample = GpuSample { device: id, uuid, ..GpuSample::default() };
        for (metric, result) in numbers {
            sample.values.extend(self.check(&[metric.column().0], result).map(|it| (metric, it)));
        }
        let of_memory = [MemoryUsed, MemoryFree, MemoryTotal];
        if let Some(memory) = self.check(&of_memory.map(|metric| metric.column().0), memory) {
            sample.values.extend(of_memory.into_iter().zip([
                memory.used,
                memory.free,
                memory.total,
            ]));
        }
        if let Some(reasons) = self.check(&["throttle_reasons"], reasons) {
            let applies = |known: &&(ThrottleReasons, &str)| reasons.contains(known.0);
            let names = THROTTLES.iter().chain(&OTHER_REASONS).filter(applies).map(|known| known.1);
            let names = names.collect::<Vec<_>>().join(" ");
            sample.throttle_reasons = Some(if names.is_empty() { "none".into() } else { names });
            sample
                .values
                .insert(Throttled, WHOLE * u64::from(THROTTLES.iter().any(|it| applies(&it))));
        }

        let mut current = sample.values.clone();
        if let Some(total) = sample.values.get_mut(&Energy) {
            let (first, then, earlier) = self.energy.unwrap_or((*total, at, *total));
            // The counter moves every 100 ms, so it serves only for a much longer time.
            if at.since(then) >= STALE_NS {
                current.insert(
                    Power,
                    total.saturating_sub(earlier) * 1000 / (at.since(then) / 1_000_000),
                );
            }
            self.energy = Some((first, at, *total));
            *total = total.saturating_sub(first);
            current.insert(Energy, *total);
        }
        let mut steps = self.read_histories(&now);
        let is_kept =
            |history: &&History| history.newest.is_some_and(|newest| at.since(newest) < STALE_NS);
        for history in self.histories.iter().filter(is_kept) {
            current.remove(&history.metric);
        }
        if self.read_activity(at) {
            let until = Nanos(at.0.saturating_sub(GPM_LAG_NS));
            steps.extend(self.activity.iter().map(|&(metric, value)| (metric, until, value)));
        }
        sample.values.extend(self.activity.iter().copied());
        steps.extend(current.into_iter().map(|(metric, value)| (metric, at, value)));
        (sample, steps)
    }

    fn read_histories(&mut self, now: impl Fn() -> Nanos) -> Vec<MetricStep> {
        let (mut steps, is_instance) = (Vec::new(), self.is_instance());
        for history in self.histories.iter_mut().filter(|it| it.metric == Power || !is_instance) {
            let mut samples = self.board.samples(history.kind, history.seen_us).unwrap_or_default();
            let (now, now_us) = (now(), wall_ns() / 1000);
            samples.retain(|sample| (history.seen_us + 1..=now_us).contains(&sample.timestamp));
            samples.sort_by_key(|sample| sample.timestamp);
            for sample in samples {
                let at = Nanos(now.0.saturating_sub(1000 * (now_us - sample.timestamp)));
                steps.push((
                    history.metric,
                    at,
                    number(&sample.value).saturating_mul(history.scale),
                ));
                (history.seen_us, history.newest) = (sample.timestamp, Some(at));
            }
        }
        steps
    }

    /// Returns whether `activity` is new.
    fn read_activity(&mut self, at: Nanos) -> bool {
        if self.gpm.as_ref().is_some_and(|(then, _)| at.since(*then) < GPM_NS) {
            return false;
        }
        let (metrics, ids) = (ACTIVITIES.map(|it| it.0), ACTIVITIES.map(|it| it.1));
        let columns = metrics.map(|metric| metric.column().0);
        let taken = match self.board.gpm_support() {
            Ok(true) if !self.is_instance() => self.board.gpm_sample(),
            Ok(_) => Err(NvmlError::NotSupported),
            Err(error) => Err(error),
        };
        let taken = self.check(&columns, taken).map(|sample| (at, sample));
        self.activity.clear();
        let earlier = std::mem::replace(&mut self.gpm, taken);
        let Some(((_, earlier), (_, later))) = earlier.as_ref().zip(self.gpm.as_ref()) else {
            return false;
        };
        let results = gpm_metrics_get(later.nvml(), earlier, later, &ids);
        for (metric, result) in
            metrics.into_iter().zip(self.check(&columns, results).unwrap_or_default())
        {
            let percent = self.check(&[metric.column().0], result).map(|result| result.value);
            let share = percent.filter(|it| it.is_finite()).map(|it| (it * PERCENT as f64) as u64);
            self.activity.extend(share.map(|share| (metric, share)));
        }
        true
    }
}
