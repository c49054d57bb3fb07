//! Self-contained pages. The scripts in `assets/` draw each from the JSON that is made here.

pub mod comparison;
mod details;
mod document;
mod ranges;
mod samples;

pub use document::is_report;
pub use samples::Samples;

use crate::results::Results;
use crate::views::{diagnosis, summary};
use kerntally_collector::base::kernel_names;
use kerntally_collector::base::text::printable;
use kerntally_collector::event::hardware::HardwareMetric;
use kerntally_collector::output::hardware_lines;
use kerntally_collector::profile::{Finding, PathTexts, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

const SCRIPTS: [&str; 9] = [
    include_str!("assets/profile.js"),
    include_str!("assets/search.js"),
    include_str!("assets/flame.js"),
    include_str!("assets/table.js"),
    include_str!("assets/lists.js"),
    include_str!("assets/detail.js"),
    include_str!("assets/roofline.js"),
    include_str!("assets/charts.js"),
    include_str!("assets/main.js"),
];

fn lines(lines: Vec<String>) -> Value {
    lines.iter().map(|it| printable(it)).collect()
}

pub fn write(results: &Results, samples: &Samples, out: &mut impl Write) -> io::Result<()> {
    let Results { profile, run, spread, .. } = results;
    let names = kernel_names::readable(&profile.names);
    let (paths, found) = (PathTexts::new(profile), profile.diagnosis());
    let row_of = |it: &Finding| {
        it.path.as_ref().and_then(|path| profile.ids().find(|&id| paths.of(id) == *path))
    };
    let (rows, kernels, code) = ranges::rows(profile, spread, &names);
    let heading = json!({
        "command": printable(&run.command.join(" ")),
        "heading": lines(summary::heading(profile, summary::MOST_LISTED)),
        "diagnosis": lines(found.as_ref().map(|it| diagnosis::lines(profile, it)).unwrap_or_default()),
        "findingRows": Vec::from_iter(found.iter().flat_map(|it| &it.findings).map(row_of)),
        "limit": found.as_ref().map(|it| it.limit),
        "isGpuKnown": profile.gpu_is_known(),
        "hasIdle": profile.has_idle(),
        "idle": details::idle(profile),
        "copies": details::copies(profile),
        "calls": details::calls(profile),
        "counters": details::counters(profile, &names),
        "verdict": printable(&results.verdict()),
        "warnings": lines([summary::warnings(profile, summary::MOST_LISTED), results.unreadable.clone()].concat()),
        "isComplete": run.is_complete(profile),
        "hasEstimates": profile.has_estimates(),
        "kernels": Value::from_iter(kernels.iter().map(|it| [&it.short, &it.full].map(|it| printable(it).into_owned()).to_vec())),
        "lines": Value::from_iter(code.iter().map(|it| lines(vec![it.location(), it.function.clone(), it.file.clone(), it.text.clone()]))),
        "ranks": spread.totals(profile),
        "straggler": summary::straggler(spread, profile),
        "hardware": usage(profile),
        "samples": samples,
    });
    let data = [("run", heading.to_string()), ("rows", serde_json::to_string(&rows)?)];
    document::write(include_str!("assets/page.html"), &data, &SCRIPTS, out)
}

/// For each range, its energy on all its GPUs, its mean power on one, and the most memory in use.
fn usage(profile: &Profile) -> Vec<Value> {
    let lines = hardware_lines::lines(profile);
    let of_range = |lines: &[hardware_lines::HardwareLine]| {
        let joules = lines.iter().filter_map(|line| line.joules).reduce(|a, b| a + b)?;
        let seconds = lines.iter().map(|line| line.ns).sum::<f64>() / 1e9;
        let peaks = lines.iter().filter_map(|line| line.usage.peak(HardwareMetric::MemoryUsed));
        let is_rough = |it: &hardware_lines::HardwareLine| {
            it.is_estimate || it.has_few_samples() || it.is_mixed()
        };
        Some(json!({
            "row": lines[0].range?.0,
            "joules": joules,
            "watts": joules / seconds,
            "bytes": peaks.reduce(f64::max),
            "isRough": lines.iter().any(is_rough),
        }))
    };
    lines.chunk_by(|a, b| a.range == b.range).filter_map(of_range).collect()
}
