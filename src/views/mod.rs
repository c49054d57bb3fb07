//! Ways to show results. Each `by_*` view makes a [`Grid`] for people or a [`Table`] for programs.

mod by_device;
mod by_kernel;
mod by_name;
mod by_path;
mod by_process;
mod grid;
mod json;
mod options;
mod page;
mod summary;
pub mod units;

pub use options::Options;
pub use page::Screen;

use crate::results::Results;
use crate::say;
use grid::Grid;
use kerntally_collector::kernel_names::{self, KernelName};
use kerntally_collector::output::Table;
use kerntally_collector::profile::{Profile, RowKind};
use options::{By, Format};
use page::Page;
use std::io::{self, Write};

const HOW_TO_GET_RANGES: &str = "The program opened no NVTX range. To see which part of it launched these kernels, \
    wrap its parts in `with torch.cuda.nvtx.range(\"name\"):`, Python's `nvtx.annotate`, or \
    `nvtxRangePushA` and `nvtxRangePop`.";

/// What every view works from.
struct Context<'a> {
    profile: &'a Profile,
    options: &'a Options,
    names: Vec<KernelName>,
    /// All kernel time, unless kernels could not be timed.
    gpu_ns: Option<u64>,
}

impl Context<'_> {
    /// `value`, unless GPU figures are unknown.
    fn gpu<T>(&self, value: T) -> Option<T> {
        self.gpu_ns.map(|_| value)
    }

    fn share(&self, ns: u64) -> String {
        units::percent(ns, self.gpu_ns.unwrap_or(0))
    }

    fn grid(&self, by: By) -> Grid {
        match by {
            By::Path => by_path::grid(self),
            By::Name => by_name::grid(self),
            By::Kernel => by_kernel::grid(self),
            By::Process => by_process::grid(self),
            By::Device => by_device::grid(self),
        }
    }

    fn table(&self) -> Table<'_> {
        match self.options.by {
            By::Path => by_path::table(self),
            By::Name => by_name::table(self),
            By::Kernel => by_kernel::table(self),
            By::Process => by_process::table(self),
            By::Device => by_device::table(self),
        }
    }
}

pub fn show(
    results: &Results,
    options: &Options,
    screen: Screen,
    mut out: impl Write,
) -> io::Result<()> {
    let profile = &results.profile;
    let context = Context {
        profile,
        options,
        names: kernel_names::readable(&profile.names),
        gpu_ns: profile.gpu_is_known().then(|| profile.gpu_ns()),
    };
    match options.format {
        Format::Table => write_page(results, &context, Page::Terminal(screen), &mut out)?,
        Format::Markdown => write_page(results, &context, Page::Markdown, &mut out)?,
        Format::Json => json::write(results, context.table(), &mut out)?,
        Format::Csv => {
            context.table().write_csv(&mut out)?;
            if !results.run.is_complete(profile) {
                say(summary::verdict(results));
            }
        }
    }
    out.flush()
}

fn write_page(
    results: &Results,
    context: &Context,
    page: Page,
    out: &mut impl Write,
) -> io::Result<()> {
    let profile = context.profile;
    page.lines(out, &summary::heading(profile))?;
    let has_ranges = profile.rows.iter().any(|row| row.label.kind != RowKind::NoRange);
    if has_ranges || !matches!(context.options.by, By::Path | By::Name) {
        page.grid(out, &context.grid(context.options.by))?;
    } else if profile.counts().kernels > 0 {
        page.grid(out, &context.grid(By::Kernel))?;
        page.lines(out, &[HOW_TO_GET_RANGES.into()])?;
    }
    page.last_line(out, &summary::verdict(results), results.run.is_complete(profile))
}
