//! One collection: finds the GPUs that the process uses, and turns their readings into messages.

use super::forks;
use super::gpu::{self, GpuReader};
use super::host::Host;
use super::output::{SamplerMessage, SamplerOutput};
use crate::cupti::CuptiSlot;
use crate::os::leak;
use crate::process::Context;
use crate::shutdown::exit;
use cupti_sys::DeviceInfo;
use cupti_sys::driver::Driver;
use kerntally_collector::base::time::Nanos;
use kerntally_collector::environment::other_tools::nsys_has_cuda;
use kerntally_collector::event::hardware::{Sample, SamplerEvent};
use kerntally_collector::profile::hardware::Collection;
use nvml_wrapper::Nvml;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// NVIDIA's libraries, which are left alone until the program has started CUDA itself.
pub struct GpuLibraries {
    cupti: &'static CuptiSlot,
    /// A bit for each device that has run something of this process's.
    used_devices: &'static AtomicU64,
    cuda: Option<(Driver, Vec<DeviceInfo>)>,
    nvml: Option<Result<&'static Nvml, String>>,
}

impl GpuLibraries {
    pub fn new(cupti: &'static CuptiSlot, used_devices: &'static AtomicU64) -> Self {
        Self { cupti, used_devices, cuda: None, nvml: None }
    }

    /// A job's ranks often see all GPUs and use one each, and reading one takes milliseconds.
    fn newly_used(&mut self, is_known: impl Fn(u32) -> bool) -> Vec<DeviceInfo> {
        let may_have_started = || match self.cupti.get() {
            Some(cupti) => cupti.library.devices.get().is_some(),
            None => self.cupti.is_unavailable() || nsys_has_cuda(),
        };
        if self.cuda.is_none() && may_have_started() {
            self.cuda = Driver::if_started();
            // Ours must stop this thread before CUDA's own handler tears it down.
            if self.cuda.is_some() {
                exit::finish_at_exit();
            }
        }
        let Some((driver, devices)) = &self.cuda else { return Vec::new() };
        let has_run = self.used_devices.load(Relaxed);
        let is_used = |id| {
            has_run.checked_shr(id).is_some_and(|bits| bits % 2 == 1)
                || driver.has_primary_context(id)
        };
        devices.iter().filter(|it| !is_known(it.ordinal) && is_used(it.ordinal)).cloned().collect()
    }

    /// It is never shut down, since the program may be using it too.
    fn nvml(&mut self) -> Result<&'static Nvml, String> {
        let start = || {
            let nvml = Nvml::init().map_err(|error| gpu::reason(&error))?;
            exit::finish_at_exit();
            Ok(leak(nvml))
        };
        self.nvml.get_or_insert_with(start).clone()
    }
}

/// The readers of one collection, from a start to its stop.
pub struct SamplingSession {
    context: &'static Context,
    output: &'static SamplerOutput,
    host: Host,
    /// When the GPUs in use were last listed. Starting NVML for a new one can take long.
    listed: Nanos,
    /// By ordinal, or under which key and why it cannot be read.
    readers: BTreeMap<u32, Result<GpuReader, (String, String)>>,
}

impl SamplingSession {
    pub fn start(context: &'static Context, output: &'static SamplerOutput, at: Nanos) -> Self {
        let interval_ns = context.settings.hardware_interval.as_nanos() as u64;
        *output.collection() = Some(Collection { interval_ns, ..Collection::default() });
        let reading = context.clock.read();
        let signals = vec![SamplerEvent::Started { at, interval_ns }];
        output.messages.push(SamplerMessage { reading, signals, sample: None });
        Self { context, output, host: Host::default(), listed: at, readers: BTreeMap::new() }
    }

    pub fn stop(self) {
        let (reading, signals) = (self.context.clock.read(), vec![SamplerEvent::Stopped]);
        self.output.messages.push(SamplerMessage { reading, signals, sample: None });
        forks::between(|| drop(self));
    }

    pub fn has_new_gpu(&self, gpus: &mut GpuLibraries) -> bool {
        let look = || gpus.newly_used(|id| self.readers.contains_key(&id));
        forks::between(look).is_some_and(|found| !found.is_empty())
    }

    fn add_gpus(&mut self, gpus: &mut GpuLibraries) -> Vec<SamplerEvent> {
        let (context, mut signals) = (self.context, Vec::new());
        let unused_at = std::mem::replace(&mut self.listed, context.clock.now());
        for cuda in gpus.newly_used(|id| self.readers.contains_key(&id)) {
            let interval = context.settings.hardware_interval;
            let reader = gpus.nvml().map_err(|reason| ("nvml".into(), reason)).and_then(|nvml| {
                let lost = |error| format!("NVML does not find it: {}", gpu::reason(&error));
                GpuReader::find(nvml, &cuda, interval, context.clock.now().since(unused_at))
                    .map_err(|error| (cuda.uuid.clone(), lost(error)))
            });
            match &reader {
                Ok(GpuReader { described: gpu, .. }) => match gpu.uuids() {
                    Some((uuid, board)) => {
                        signals.push(SamplerEvent::Gpu { device: gpu.id, uuid, board })
                    }
                    None => context.warnings.warn(format!(
                        "no range gets the readings of {:?}, which is no UUID",
                        gpu.uuid
                    )),
                },
                Err((key, reason)) => context
                    .warnings
                    .warn(format!("a GPU has no hardware readings ({key}: {reason})")),
            }
            self.readers.insert(cuda.ordinal, reader);
        }
        signals
    }

    pub fn sample(&mut self, gpus: &mut GpuLibraries) {
        let Self { context, output, .. } = *self;
        let mut sample = Sample::default();
        let read_gpus = || {
            let mut signals = self.add_gpus(gpus);
            for reader in self.readers.values_mut().flatten() {
                let (gpu, steps) = reader.read(|| context.clock.now());
                let device = Some(gpu.device);
                signals.extend(steps.into_iter().map(|(metric, at, value)| {
                    SamplerEvent::Reading { device, metric, at, value }
                }));
                sample.gpus.push(gpu);
            }
            signals
        };
        let mut signals = forks::between(read_gpus).unwrap_or_default();
        sample.host = self.host.read();
        if let Some(collection) = &mut *output.collection() {
            collection.gpus =
                self.readers.values().flatten().map(|it| it.described.clone()).collect();
            collection.unavailable.clone_from(&self.host.unavailable);
            collection
                .unavailable
                .extend(self.readers.values().filter_map(|it| it.as_ref().err().cloned()));
        }

        let reading = context.clock.read();
        let at = reading.time;
        signals.extend(sample.host.iter().map(|(&metric, &value)| SamplerEvent::Reading {
            device: None,
            metric,
            at,
            value,
        }));
        signals.push(SamplerEvent::Sampled { at });
        output.messages.push(SamplerMessage {
            reading,
            signals,
            sample: Some(Sample { at, ..sample }),
        });
    }
}
