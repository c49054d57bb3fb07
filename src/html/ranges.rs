//! Each range as the page needs it.

use crate::results::Spread;
use kerntally_collector::base::kernel_names::KernelName;
use kerntally_collector::base::stats::Distribution;
use kerntally_collector::base::text::printable;
use kerntally_collector::output::kernels;
use kerntally_collector::profile::{KernelSum, Line, Profile, RangeId};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;

const MAX_BARS: usize = 32;
/// A narrower bar, as a share of the largest value, could fall between two bins of a distribution.
const FINEST: f64 = 1.0 / 64.0;
/// From this ratio of the longest to the shortest, the bars are on a logarithmic axis.
const WIDE: u64 = 10;

/// Nanoseconds, if they are known. Only an estimate is an array, with its margin.
#[derive(Serialize)]
#[serde(untagged)]
enum HtmlTime {
    Exact(Option<u64>),
    Estimate(Option<u64>, Option<u64>),
}

/// One path's figures for the page. These are written as arrays, since there can be 100,000.
/// `common.js` names their members.
#[derive(Serialize)]
pub struct HtmlRow<'a>(
    Option<RangeId>,
    Cow<'a, str>,
    u64,
    u64,
    HtmlTime,
    HtmlTime,
    Option<u64>,
    Option<PerCall>,
    Option<PerCall>,
    Vec<(usize, u64, HtmlTime)>,
    Option<([u64; 3], u32, [u64; 3])>,
    Vec<([Option<usize>; 2], u64, HtmlTime)>,
);

/// The distribution of a figure per call: count, sum, minimum, median, 99th percentile and maximum;
/// whether the axis is logarithmic; the bars' counts between commas, with nothing for 0; and whether
/// these are estimates. The page splits only the bars that it draws.
#[derive(Serialize)]
struct PerCall(u64, u64, u64, u64, u64, u64, u8, String, u8);

impl PerCall {
    fn of(values: &Distribution, is_estimate: bool) -> Option<Self> {
        let (min, max) = (values.min()?, values.max()?);
        let is_wide = min > 0 && max / min >= WIDE;
        let scaled = |value: u64| if is_wide { (value as f64).ln() } else { value as f64 };
        let width = (((max - min) as f64 / max as f64 / FINEST) as usize).clamp(1, MAX_BARS);
        let mut bars = vec![0; width];
        for (value, count) in values.bins() {
            let place = (scaled(value) - scaled(min)) / (scaled(max) - scaled(min));
            bars[((place * width as f64) as usize).min(width - 1)] += count;
        }
        let (median, p99) = (values.percentile(50)?, values.percentile(99)?);
        let text = |count: u64| if count == 0 { String::new() } else { count.to_string() };
        let bars = Vec::from_iter(bars.into_iter().map(text)).join(",");
        Some(Self(
            values.count(),
            values.sum(),
            min,
            median,
            p99,
            max,
            is_wide.into(),
            bars,
            is_estimate.into(),
        ))
    }
}

/// Numbers things in the order of their first use.
struct Numbers<K, T> {
    by_key: HashMap<K, usize>,
    used: Vec<T>,
}

impl<K: Eq + Hash, T> Numbers<K, T> {
    fn new() -> Self {
        Self { by_key: HashMap::new(), used: Vec::new() }
    }

    fn of(&mut self, thing: T, key: K) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.used.push(thing);
            self.used.len() - 1
        })
    }
}

/// With the kernels and the lines that the rows' numbers stand for.
pub fn rows<'a>(
    profile: &'a Profile,
    spread: &Spread,
    names: &'a [KernelName],
) -> (Vec<HtmlRow<'a>>, Vec<&'a KernelName>, Vec<&'a Line>) {
    let is_known = profile.gpu_is_known();
    let time = |sum: &KernelSum| {
        let ns = sum.known_ns().filter(|_| is_known);
        if sum.is_estimate() {
            HtmlTime::Estimate(ns, sum.margin_ns())
        } else {
            HtmlTime::Exact(ns)
        }
    };
    let (mut used_kernels, mut used_lines) = (Numbers::new(), Numbers::new());
    let row = |(id, all): (RangeId, KernelSum)| {
        let row = profile.row(id);
        let calls = &row.totals.calls;
        let kernels = kernels::group([&row.totals], names, |_| ()).into_iter();
        let name = row.label.qualified();
        HtmlRow(
            row.parent,
            if printable(&name) == name { name } else { printable(&name).into_owned().into() },
            calls.count,
            all.kernels,
            time(&all),
            time(&row.totals.own()),
            calls
                .span
                .known_sum()
                .filter(|_| is_known && !all.is_estimate())
                .map(|_| calls.busy_ns),
            PerCall::of(&calls.gpu, all.is_estimate()).filter(|_| is_known),
            PerCall::of(&calls.host, calls.estimated_host_ns > 0),
            kernels
                .map(|it| (used_kernels.of(it.name, &it.name.short), it.sum.kernels, time(&it.sum)))
                .collect(),
            spread.of_range(id),
            Vec::from_iter(row.totals.each_line().into_iter().map(|(lines, sum)| {
                let both = [&lines.user, &lines.library].map(Option::as_deref);
                (both.map(|line| line.map(|it| used_lines.of(it, it))), sum.kernels, time(&sum))
            })),
        )
    };
    let rows = profile.ids().zip(profile.inclusive()).map(row).collect();
    (rows, used_kernels.used, used_lines.used)
}
