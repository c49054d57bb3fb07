//! `metrics.csv`: one row per path, kernel, device and metric.

use super::{Cell, Table};
use crate::base::kernel_names::KernelName;
use crate::base::stats::Merge;
use crate::profile::{Counter, PathTexts, Profile, RangeId};
use std::collections::BTreeMap;

const HEADER: &str = "range_id,path,kernel,full_name,device,metric,unit,count,mean,min,max,total";

/// One kernel in one path on one device.
pub struct Kernel<'a> {
    pub range: RangeId,
    pub name: &'a KernelName,
    pub device: u32,
    /// By name and unit.
    pub metrics: BTreeMap<(&'a str, &'a str), Counter>,
}

impl Kernel<'_> {
    pub fn launches(&self) -> u64 {
        self.metrics.values().map(|counter| counter.values.count).max().unwrap_or(0)
    }

    /// How long those took in their passes.
    pub fn ns(&self) -> f64 {
        self.metrics.values().map(|counter| counter.ns).fold(0.0, f64::max)
    }
}

/// Two symbols can demangle alike, and are then one kernel.
pub fn kernels<'a>(profile: &'a Profile, names: &'a [KernelName]) -> Vec<Kernel<'a>> {
    let mut kernels = BTreeMap::new();
    for range in profile.ids() {
        for (key, counter) in &profile.row(range).totals.counters {
            let (name, device) = (&names[key.name.index()], key.device);
            let new = || Kernel { range, name, device, metrics: BTreeMap::new() };
            let kernel = kernels.entry((range, &name.short, device)).or_insert_with(new);
            kernel.metrics.entry((&key.metric, &key.unit)).or_default().merge(counter);
        }
    }
    kernels.into_values().collect()
}

/// Mean, minimum, maximum and total.
pub fn figures(metric: &str, counter: &Counter) -> [Option<f64>; 4] {
    let (values, has_any) = (&counter.values, counter.values.count > 0);
    let [least, most] = [values.min, values.max].map(|value| has_any.then_some(value));
    [counter.mean(metric), least, most, counter.total(metric)]
        .map(|value| value.filter(|value| value.is_finite()))
}

pub fn table<'a>(profile: &'a Profile, kernels: Vec<Kernel<'a>>) -> Table<'a> {
    let paths = PathTexts::new(profile);
    let rows_of = move |Kernel { range, name, device, metrics }: Kernel<'a>| {
        let path = paths.of(range);
        metrics.into_iter().map(move |((metric, unit), counter)| {
            let mut cells: Vec<Cell> = vec![
                range.0.into(),
                path.clone().into(),
                name.short.as_str().into(),
                name.full.as_str().into(),
                device.into(),
                metric.into(),
                unit.into(),
                counter.values.count.into(),
            ];
            cells.extend(figures(metric, &counter).map(|it| it.map_or(Cell::Empty, Cell::Real)));
            cells
        })
    };
    Table::new(HEADER, kernels.into_iter().flat_map(rows_of))
}
