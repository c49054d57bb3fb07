//! `kernels.csv`: one row per path, kernel and device.

use super::{Cell, Table};
use crate::base::kernel_names::KernelName;
use crate::base::stats::{Distribution, Merge};
use crate::event::LaunchConfig;
use crate::profile::{KernelKey, KernelSum, PathTexts, Profile, RangeId, Totals};
use foldhash::HashMap;
use std::cmp::Reverse;

const HEADER: &str = "range_id,path,kernel,full_name,device,count,gpu_ns,mean_ns,stddev_ns,\
    min_ns,p50_ns,p99_ns,max_ns,grid,block,shared_bytes,registers,\
    estimated,timed_kernels,unknown_kernels,gpu_low_ns,gpu_high_ns,overlap_ns";

/// One kernel's launches, over whatever `group` does not keep apart.
pub struct Group<'a, K> {
    pub name: &'a KernelName,
    pub key: K,
    /// Of those that were timed.
    pub durations: Distribution,
    pub sum: KernelSum,
}

/// Adds up the kernels of `rows` by name and by `key`, longest first. Two symbols can
/// demangle alike, and are then one kernel.
pub fn group<'a, 'r, K: Copy + Ord + std::hash::Hash>(
    rows: impl IntoIterator<Item = &'r Totals>,
    names: &'a [KernelName],
    key: impl Fn(&KernelKey) -> K,
) -> Vec<Group<'a, K>> {
    let mut groups: HashMap<(&str, K), Group<K>> = HashMap::default();
    let mut add = |kernel: &KernelKey, durations: &Distribution, sum: KernelSum| {
        let (name, key) = (&names[kernel.name.index()], key(kernel));
        let empty =
            || Group { name, key, durations: Distribution::default(), sum: KernelSum::default() };
        let group = groups.entry((&name.short, key)).or_insert_with(empty);
        group.durations.merge(durations);
        group.sum.merge(&sum);
    };
    for totals in rows {
        totals.each_kernel(&mut add);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (Reverse(group.sum.gpu_ns), &group.name.short, group.key));
    groups
}

/// `4x2x1`.
pub fn shape([x, y, z]: [u32; 3]) -> String {
    format!("{x}x{y}x{z}")
}

/// Grid, block, shared bytes and registers.
pub fn config_cells(config: Option<LaunchConfig>) -> [Cell<'static>; 4] {
    [
        config.map(|config| shape(config.grid)).into(),
        config.map(|config| shape(config.block)).into(),
        config.map(|config| config.shared_bytes).into(),
        config.map(|config| u32::from(config.registers)).into(),
    ]
}

pub fn table<'a>(profile: &'a Profile, names: &'a [KernelName]) -> Table<'a> {
    let paths = PathTexts::new(profile);
    let rows_of = move |id: RangeId| {
        let path = paths.of(id);
        let groups =
            group([&profile.row(id).totals], names, |kernel| (kernel.device, kernel.config));
        groups.into_iter().map(move |group| {
            let mut cells: Vec<Cell> = vec![
                id.0.into(),
                path.clone().into(),
                group.name.short.as_str().into(),
                group.name.full.as_str().into(),
                Some(group.key.0).filter(|&device| device != KernelKey::NO_DEVICE).into(),
                group.sum.kernels.into(),
                group.sum.known_ns().into(),
            ];
            cells.extend(Cell::statistics(&group.durations));
            cells.extend(config_cells(group.key.1));
            cells.extend(Cell::estimate(&group.sum));
            cells.push(group.sum.overlap_ns.into());
            cells
        })
    };
    Table::new(HEADER, profile.ids().flat_map(rows_of))
}
