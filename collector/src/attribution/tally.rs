//! Adds placed operations to their rows, their calls and their devices.

use super::busy::Busy;
use super::call::Place;
use crate::event::Interval;
use crate::limits;
use crate::profile::{Counts, Device, DeviceTotals, KernelKey, NameId, OTHER};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use std::collections::BTreeMap;

struct DeviceLoad {
    kernels: u64,
    gpu_ns: u64,
    busy: Busy,
}

#[derive(Default)]
pub struct Tally {
    names: IndexSet<String, RandomState>,
    name_bytes: usize,
    detail_rows: usize,
    devices: BTreeMap<u32, DeviceLoad>,
    /// No operation from now on starts before this.
    pub gpu_floor: u64,
    /// The counts that concern operations.
    pub counts: Counts,
}

impl Tally {
    pub fn kernel(&mut self, place: &Place, name: &str, device: u32, time: Interval) {
        self.counts.kernels += 1;
        self.counts.finished_early += place.add_kernel(device, time, self.gpu_floor);

        let load = self.devices.entry(device);
        let load =
            load.or_insert_with(|| DeviceLoad { kernels: 0, gpu_ns: 0, busy: Busy::new(time) });
        load.kernels += 1;
        load.gpu_ns += time.length();
        load.busy.add(time, self.gpu_floor);

        let mut totals = place.path.totals();
        let known = self.names.get_index_of(name).map(|index| NameId(index as u32));
        if let Some(durations) =
            known.and_then(|name| totals.kernels.get_mut(&KernelKey { name, device }))
        {
            durations.add(time.length());
        } else {
            let key = KernelKey { name: self.name_for_new_row(name), device };
            totals.kernels.entry(key).or_default().add(time.length());
        }
    }

    /// The name's id, or that of `(other)` if a limit is reached.
    fn name_for_new_row(&mut self, mut name: &str) -> NameId {
        let has_room = self.name_bytes < limits::KERNEL_NAMES_BYTES || self.names.contains(name);
        if has_room && self.detail_rows < limits::DETAIL_ROWS {
            self.detail_rows += 1;
        } else {
            self.counts.over_limit += 1;
            name = OTHER;
        }
        let index = self.names.get_index_of(name).unwrap_or_else(|| {
            self.name_bytes += name.len() + size_of::<String>();
            self.names.insert_full(name.into()).0
        });
        NameId(index as u32)
    }

    pub fn names(&self) -> Vec<String> {
        self.names.iter().cloned().collect()
    }

    /// Puts each device's totals beside what the source knows of it.
    pub fn describe_devices(&mut self, devices: &mut Vec<Device>) {
        for (&id, load) in &mut self.devices {
            let totals = DeviceTotals {
                kernels: load.kernels,
                gpu_ns: load.gpu_ns,
                busy_ns: load.busy.length(),
                active: Some(load.busy.hull),
            };
            match devices.iter_mut().find(|device| device.id == id) {
                Some(device) => device.totals = totals,
                None => devices.push(Device { id, totals, ..Device::default() }),
            }
        }
    }
}
