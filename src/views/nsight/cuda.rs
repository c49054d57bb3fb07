//! The summaries that take no account of ranges.

use super::{Summary, group, largest_first, median};
use kerntally_collector::base::kernel_names::demangle;
use kerntally_collector::base::stats::Distribution;
use kerntally_collector::event::Transfer;
use kerntally_collector::output::Cell;
use kerntally_collector::profile::{Profile, Transfers};

pub fn kernels(profile: &Profile) -> Summary {
    const HEADER: &str =
        "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name";
    let names: Vec<_> = profile.names.iter().map(|name| demangle(name)).collect();
    let kernels = profile.rows.iter().flat_map(|row| row.totals.raw_kernels());
    let groups = group(kernels.map(|(key, times)| (&names[key.name.index()], times)));
    Summary::of_times(HEADER, groups, |name| vec![name.clone().into()])
}

pub fn api(profile: &Profile) -> Summary {
    const HEADER: &str =
        "Time (%),Total Time (ns),Num Calls,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name";
    let groups = group(profile.rows.iter().flat_map(|row| &row.totals.api));
    Summary::of_times(HEADER, groups, |name| vec![name.clone().into()])
}

fn transfers(profile: &Profile) -> impl Iterator<Item = (&Transfer, &Transfers)> {
    profile.rows.iter().flat_map(|row| &row.totals.transfers)
}

fn operation(kind: &Transfer) -> Cell<'static> {
    format!("[CUDA {kind}]").into()
}

pub fn transfer_times(profile: &Profile) -> Summary {
    const HEADER: &str =
        "Time (%),Total Time (ns),Count,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Operation";
    let groups = group(transfers(profile).map(|(kind, transfers)| (kind, &transfers.durations)));
    Summary::of_times(HEADER, groups, |kind| vec![operation(kind)])
}

pub fn transfer_sizes(profile: &Profile) -> Summary {
    const HEADER: &str =
        "Total (MB),Count,Avg (MB),Med (MB),Min (MB),Max (MB),StdDev (MB),Operation";
    let megabytes = |bytes: Option<f64>| Cell::Decimal(bytes.unwrap_or(0.0) / 1e6, 3);
    let row = |(kind, bytes): (_, Distribution)| {
        let [sum, min, max] =
            [Some(bytes.sum()), bytes.min(), bytes.max()].map(|n| n.map(|n| n as f64));
        let mut row = vec![megabytes(sum), bytes.count().into()];
        row.extend([bytes.mean(), median(&bytes), min, max, bytes.stddev()].map(megabytes));
        row.push(operation(kind));
        row
    };
    let groups = group(transfers(profile).map(|(kind, transfers)| (kind, &transfers.bytes)));
    Summary {
        header: HEADER,
        name: 7,
        rows: largest_first(groups, Distribution::sum).map(row).collect(),
    }
}
