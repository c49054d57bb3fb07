//! What to show, and which rows in which order.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use kerntally_collector::base::stats::Distribution;
use kerntally_collector::profile::{KernelSum, Profile, RangeId};
use regex_lite::Regex;
use std::cmp::Ordering;

const DEFAULT_TOP: usize = 30;
const DEFAULT_KERNELS: usize = 3;

/// The flags that choose a view and its rows
#[derive(clap::Args, Default)]
pub struct Options {
    /// What a row stands for
    #[arg(long, value_enum, default_value_t)]
    pub by: By,
    /// Print one of Nsight Systems' summaries, with its columns
    #[arg(long, value_enum, value_name = "NAME", conflicts_with_all = ["by", "depth", "sort", "kernels"])]
    pub report: Option<Report>,
    /// Print the five slowest calls of the range with this path or name: by GPU time, or by host
    /// time with --sort host
    #[arg(long, value_name = "RANGE", conflicts_with_all = ["by", "report", "filter", "depth", "top", "kernels"])]
    pub slowest: Option<String>,
    /// Show only rows whose path or name matches, and their parents
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Show only this many levels of ranges
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    depth: Option<u16>,
    /// Show only the first N rows of the sort order, and their parents; 0 shows all [default: 30
    /// in a table or Markdown, else all]. With no such flag, a table is an overview of one screen
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Kernels listed under each range of a table [default: 3]
    #[arg(long, value_name = "N")]
    kernels: Option<usize>,
    /// The order of rows, largest first [default: gpu; for CSV and JSON by path, order]
    #[arg(long, value_enum)]
    pub sort: Option<Sort>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// It is one of the short tables under another.
    #[arg(skip)]
    pub is_brief: bool,
}

/// What a row stands for.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum By {
    /// A range with the ranges around it
    #[default]
    Path,
    /// A range name, wherever it appears
    Name,
    Kernel,
    /// A line of Python, with the library's line that it called
    Line,
    /// Why a GPU was idle, in each range
    Idle,
    Process,
    Device,
    /// Each range's minimum, median and maximum over the ranks of a job
    Rank,
    /// Copies and memsets in each range
    Memory,
    /// CUDA calls in each range
    Api,
    /// NVTX marks in each range
    Mark,
    /// Values that the program reported in each range
    Gauge,
    /// Memory, power and energy of each range on each GPU
    Hardware,
    /// Hardware counters of the kernels that were replayed
    Metric,
}

/// One of Nsight Systems' summaries.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "these are Nsight Systems' names")]
pub enum Report {
    NvtxSum,
    NvtxKernSum,
    NvtxGpuProjSum,
    CudaGpuKernSum,
    CudaApiSum,
    CudaGpuMemTimeSum,
    CudaGpuMemSizeSum,
}

/// How a view is written.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
    /// Stacks of ranges and a kernel, for flame graph tools
    Folded,
}

/// What rows are sorted by.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Sort {
    /// GPU time, children included
    #[default]
    #[value(alias = "total")]
    Gpu,
    /// GPU time without children
    #[value(name = "self")]
    Own,
    Calls,
    Mean,
    P99,
    Host,
    /// Alphabetical
    Name,
    /// As the program first ran them
    Order,
}

/// What any kind of row is sorted by.
#[derive(Default)]
pub struct Figures {
    pub name: String,
    pub calls: u64,
    pub gpu_ns: u64,
    pub self_ns: u64,
    /// What those two come from, with children and without, where they may be estimates.
    pub sums: [KernelSum; 2],
    pub host_ns: Option<u64>,
    pub is_host_estimate: bool,
    pub mean_ns: Option<u64>,
    pub p99_ns: Option<u64>,
}

impl Figures {
    /// With the mean and the 99th percentile of `samples`.
    pub fn of(name: impl Into<String>, samples: &Distribution) -> Self {
        Self {
            name: name.into(),
            calls: samples.count(),
            gpu_ns: samples.sum(),
            self_ns: samples.sum(),
            sums: [KernelSum::timed(samples); 2],
            host_ns: None,
            is_host_estimate: false,
            mean_ns: samples.mean().map(|mean| mean.round() as u64),
            p99_ns: samples.percentile(99),
        }
    }

    pub fn with_sums(self, all: KernelSum, own: KernelSum) -> Self {
        Self { gpu_ns: all.gpu_ns, self_ns: own.gpu_ns, sums: [all, own], ..self }
    }
}

impl Sort {
    /// Rows that compare equal keep their order.
    pub fn compare(self, a: &Figures, b: &Figures) -> Ordering {
        match self {
            Self::Gpu => (b.gpu_ns, b.host_ns).cmp(&(a.gpu_ns, a.host_ns)),
            Self::Own => b.self_ns.cmp(&a.self_ns),
            Self::Calls => b.calls.cmp(&a.calls),
            Self::Mean => b.mean_ns.cmp(&a.mean_ns),
            Self::P99 => b.p99_ns.cmp(&a.p99_ns),
            Self::Host => b.host_ns.cmp(&a.host_ns),
            Self::Name => a.name.cmp(&b.name),
            Self::Order => Ordering::Equal,
        }
    }
}

/// The rows to show, and how many matched before `--top`.
pub struct Selection<T> {
    pub rows: Vec<(Figures, T)>,
    pub matched: usize,
}

impl Options {
    /// A view of something that was not collected would look as if nothing had happened.
    pub(super) fn check_collected(&self, profile: &Profile) -> Result<()> {
        let is_tree = self.by == By::Path && self.report.is_none() && self.slowest.is_none();
        ensure!(
            self.format != Format::Folded || (is_tree && self.top.unwrap_or(0) == 0),
            "--format folded is the whole tree of ranges, which only --filter and --depth change"
        );
        ensure!(
            !profile.has_estimates()
                || matches!(self.report, None | Some(Report::NvtxSum | Report::CudaApiSum)),
            "that summary has no place for the estimates of --budget; try --by kernel or --by name"
        );
        let mut processes = profile.processes.iter();
        match (self.by, self.report) {
            (By::Api, _) | (_, Some(Report::CudaApiSum)) => {
                ensure!(
                    processes.any(|p| p.has_api),
                    "CUDA calls were not collected; run again with --api"
                );
            }
            (By::Line, _) => ensure!(
                profile.has_lines(),
                "no kernel has a line of Python; run again with --annotate torch or --annotate python"
            ),
            (By::Idle, _) => ensure!(
                profile.has_idle(),
                "these results have no idle times: no kernel was timed, or an older kerntally made them"
            ),
            (By::Hardware, _) => ensure!(
                profile.has_hardware(),
                "hardware was not sampled; run again with --hardware"
            ),
            (By::Metric, _) => ensure!(
                profile.has_metrics(),
                "no counters were collected; run again with --metrics and --metrics-range"
            ),
            (By::Rank, _) => ensure!(
                processes.any(|p| p.rank.is_some()),
                "no process had a rank; try --by process"
            ),
            (By::Memory, _) | (_, Some(Report::CudaGpuMemTimeSum | Report::CudaGpuMemSizeSum)) => {
                ensure!(
                    processes.any(|p| p.has_memory),
                    "copies and memsets were not collected; run again without --no-memory"
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether no flag chooses the rows of a report for people.
    pub fn is_overview(&self) -> bool {
        let Self { by, slowest, filter, depth, top, kernels, sort, .. } = self;
        let chooses = [
            slowest.is_some(),
            filter.is_some(),
            depth.is_some(),
            top.is_some(),
            kernels.is_some(),
            sort.is_some(),
        ];
        *by == By::Path && !chooses.contains(&true)
    }

    /// The same choice of rows, cut to the first few.
    pub fn brief(&self, top: usize) -> Self {
        let (filter, depth) = (self.filter.clone(), self.depth);
        Self { filter, top: Some(top), depth, is_brief: true, ..Self::default() }
    }

    pub fn kernels(&self) -> usize {
        self.kernels.unwrap_or(DEFAULT_KERNELS)
    }

    pub fn is_within_depth(&self, profile: &Profile, id: RangeId) -> bool {
        self.depth.is_none_or(|depth| profile.depth(id) < depth.into())
    }

    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.is_match(text))
    }

    /// Sorts and cuts `rows`, which the view has filtered.
    pub fn select<T>(&self, rows: impl IntoIterator<Item = (Figures, T)>) -> Selection<T> {
        let mut rows: Vec<_> = rows.into_iter().collect();
        let matched = rows.len();
        rows.sort_by(|a, b| self.sort.unwrap_or_default().compare(&a.0, &b.0));
        let is_for_people = matches!(self.format, Format::Table | Format::Markdown);
        if let Some(top) = self.top.or(is_for_people.then_some(DEFAULT_TOP)).filter(|&top| top > 0)
        {
            rows.truncate(top);
        }
        Selection { rows, matched }
    }

    /// Filters by name too.
    pub fn select_by_name<T>(&self, rows: impl IntoIterator<Item = (Figures, T)>) -> Selection<T> {
        self.select(rows.into_iter().filter(|row| self.matches(&row.0.name)))
    }
}
