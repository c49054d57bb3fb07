//! Ways to show results. Each `by_*` view makes a [`Grid`] for people or a [`Table`] for programs.

pub mod abbreviate;
mod by_detail;
mod by_device;
mod by_hardware;
mod by_idle;
mod by_kernel;
mod by_line;
mod by_metric;
mod by_name;
mod by_path;
mod by_process;
mod by_rank;
pub mod catalog;
pub mod diagnosis;
pub mod diff;
mod dispatch;
mod folded;
pub mod grid;
mod input;
mod json;
pub mod nsight;
mod options;
mod overview;
mod page;
pub mod prometheus;
mod slowdown;
mod slowest;
mod step_change;
pub mod summary;
pub mod units;

pub use options::{By, Options, Report};
pub use page::Screen;

use crate::errors::say;
use crate::results::Results;
use grid::Grid;
use input::ViewInput;
use kerntally_collector::base::kernel_names;
use kerntally_collector::output::Table;
use kerntally_collector::profile::{PathTexts, Profile, RowKind};
use options::Format;
use page::Page;
use std::io::{self, Write};

const HOW_TO_GET_RANGES: &str = "The program opened no NVTX range. To see which part of it launched these kernels, \
    run it with `--annotate torch` or `--annotate python`, or wrap its parts in \
    `with kerntally.annotate(\"name\"):`, or in `nvtxRangePushA` and `nvtxRangePop`.";

/// The views that are shown in brief under the tree, and how many rows of each.
const BRIEFS: [(By, usize); 5] =
    [(By::Memory, 5), (By::Api, 5), (By::Gauge, 5), (By::Hardware, 12), (By::Metric, 5)];

/// Refuses options that ask for what `profile` does not have.
pub fn check(options: &Options, profile: &Profile) -> anyhow::Result<()> {
    slowest::check(profile, options)?;
    options.check_collected(profile)
}

pub fn show(
    results: &Results,
    options: &Options,
    screen: Screen,
    mut out: impl Write,
) -> io::Result<()> {
    let profile = &results.profile;
    let context = ViewInput {
        profile,
        options,
        paths: &PathTexts::new(profile),
        spread: &results.spread,
        has_estimates: profile.has_estimates(),
        names: &kernel_names::readable(&profile.names),
        gpu_ns: profile.gpu_is_known().then(|| profile.gpu_ns()),
    };
    match options.format {
        Format::Table => write_page(results, &context, Page::Terminal(screen), &mut out)?,
        Format::Markdown => write_page(results, &context, Page::Markdown, &mut out)?,
        Format::Json => json::write(results, context.table(), &mut out)?,
        Format::Csv => write_csv(results, context.table(), &mut out)?,
        Format::Folded => folded::write(&context, &mut out).map(|()| say_if_doubtful(results))?,
    }
    out.flush()
}

fn write_csv(results: &Results, table: Table, out: impl Write) -> io::Result<()> {
    table.write_csv(out).map(|()| say_if_doubtful(results))
}

/// For the formats that have no place to say that something was lost or estimated.
fn say_if_doubtful(results: &Results) {
    if !results.run.is_complete(&results.profile) || results.profile.has_estimates() {
        say(results.verdict());
    }
}

fn write_page(
    results: &Results,
    context: &ViewInput,
    page: Page,
    out: &mut impl Write,
) -> io::Result<()> {
    let profile = context.profile;
    let has_ranges = profile.rows.iter().any(|row| row.label.kind != RowKind::NoRange);
    let lacks_ranges = !has_ranges && matches!(context.options.by, By::Path | By::Name);
    let has_hint = lacks_ranges && profile.counts().kernels > 0;
    let verdict = profile.diagnosis().map(|it| diagnosis::lines(profile, &it)).unwrap_or_default();
    let around = |most_listed| -> io::Result<[Vec<u8>; 2]> {
        let [mut head, mut foot] = Default::default();
        page.lines(&mut head, &verdict)?;
        page.lines(&mut head, &summary::heading(profile, most_listed))?;
        page.lines(&mut foot, &Vec::from_iter(has_hint.then(|| HOW_TO_GET_RANGES.into())))?;
        page.lines(&mut foot, &summary::warnings(profile, most_listed))?;
        page.last_line(&mut foot, &results.verdict(), results.run.is_complete(profile))?;
        Ok([head, foot])
    };
    let [mut head, mut foot] = around(summary::MOST_LISTED)?;
    let grids = if context.options.is_overview() {
        if overview::room_between(&head, &foot) < overview::USEFUL_LINES {
            [head, foot] = around(1)?;
        }
        overview::grids(context, page, overview::room_between(&head, &foot), has_ranges)
    } else {
        let by = if lacks_ranges { By::Kernel } else { context.options.by };
        let main = (!lacks_ranges || has_hint).then(|| context.grid(by));
        let has_briefs = context.options.by == By::Path && context.options.slowest.is_none();
        let briefs = BRIEFS.iter().filter(|_| has_briefs).filter_map(|&(by, rows)| {
            let grid = context.brief(by, rows)?;
            let note = grid
                .note
                .as_ref()
                .map(|_| format!("More: `kerntally report --by {}`.", grid.name_heading));
            Some(Grid { note, ..grid })
        });
        main.into_iter().chain(briefs).collect()
    };
    out.write_all(&head)?;
    grids.iter().try_for_each(|grid| page.grid(out, grid))?;
    out.write_all(&foot)
}
