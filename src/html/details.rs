//! What happened in each range besides its kernels: idle time, copies, CUDA calls and counters. Each
//! entry begins with its row.

use kerntally_collector::base::kernel_names::KernelName;
use kerntally_collector::base::text::printable;
use kerntally_collector::metrics::roofline;
use kerntally_collector::output::{details, idle, metrics};
use kerntally_collector::profile::Profile;
use serde_json::{Value, json};

/// The cause, its line and its time.
pub fn idle(profile: &Profile) -> Value {
    let outside = profile.no_range();
    let entry = |idle::IdleRow { range, key, sum }| {
        let location = key.line.as_ref().map(|line| printable(&line.location()).into_owned());
        json!([range.or(outside), key.cause.name(), location, sum.ns])
    };
    idle::rows(profile).map(entry).collect()
}

/// The operation, its count, its time and its bytes.
pub fn copies(profile: &Profile) -> Value {
    let entries = details::MEMORY.entries(profile);
    entries
        .map(|it| {
            json!([
                it.range,
                it.name,
                it.value.durations.count(),
                it.value.durations.sum(),
                it.value.bytes.sum()
            ])
        })
        .collect()
}

/// The function, its count and its time.
pub fn calls(profile: &Profile) -> Value {
    let entries = details::API.entries(profile);
    entries
        .map(|it| json!([it.range, printable(&it.name), it.value.count(), it.value.sum()]))
        .collect()
}

/// The kernel, its launches, each metric's name, unit and mean, and its place in a roofline.
pub fn counters(profile: &Profile, names: &[KernelName]) -> Value {
    let entry = |kernel: metrics::Kernel| {
        let means = kernel.metrics.iter().map(|(&(metric, unit), counter)| {
            json!([printable(metric), printable(unit), metrics::figures(metric, counter)[0]])
        });
        let name = printable(&kernel.name.short);
        json!([kernel.range, name, kernel.launches(), Value::from_iter(means), point(&kernel)])
    };
    metrics::kernels(profile, names).into_iter().map(entry).collect()
}

/// Operations and bytes a second, and the percentages of the peaks of DRAM and the SMs.
fn point(kernel: &metrics::Kernel) -> Option<Value> {
    let [bytes, operations, _, of_dram, _, of_sms] = roofline::METRICS;
    let counter = |metric: &str| kernel.metrics.iter().find(|it| it.0.0 == metric).map(|it| it.1);
    let rate = |metric| {
        let counter = counter(metric)?;
        Some(1e9 * counter.total(metric)? / counter.ns).filter(|it| it.is_normal())
    };
    let mean = |metric| counter(metric).and_then(|it| it.mean(metric));
    Some(json!({
        "operations": rate(operations)?,
        "bytes": rate(bytes)?,
        "dramPercent": mean(of_dram),
        "smPercent": mean(of_sms),
    }))
}
