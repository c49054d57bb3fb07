//! The default report, which fits one screen: every top-level range, and then what matters most.

mod groups;
mod tree;

use super::grid::Grid;
use super::page::{Page, count_lines};
use super::{By, ViewInput, by_kernel};
use groups::Groups;
use kerntally_collector::base::stats::total;
use kerntally_collector::base::text::grouped;
use kerntally_collector::output::details;
use kerntally_collector::profile::{MIN_FINDING_SHARE, Steps};
use tree::Tree;

/// `run` prints one line more.
const MAX_LINES: usize = 44;
/// With less room for its tables, a report lists fewer devices and warnings.
pub const USEFUL_LINES: usize = 16;
/// Other tables leave the tree so many rows.
const KEPT_FOR_TREE: usize = 16;
/// A kernel or a copy matters from this share of the GPU's time.
const MIN_SHARE: f64 = 0.01;
const BRIEF_ROWS: usize = 5;
/// That many of the longest kernels are listed apart if the tree has no room for its own.
const LISTED_KERNELS: usize = 3;

pub fn room_between(head: &[u8], foot: &[u8]) -> usize {
    MAX_LINES.saturating_sub(count_lines(head) + count_lines(foot))
}

/// How many of these times are a `share` of all the GPU's.
fn how_many(context: &ViewInput, times: impl Iterator<Item = u64>, share: f64) -> usize {
    let times = Vec::from_iter(times);
    let all_ns = context.gpu_ns.unwrap_or(0).max(total(times.iter().copied()));
    times.iter().filter(|&&ns| ns as f64 >= share * all_ns as f64).count()
}

fn kernels_over(context: &ViewInput, share: f64) -> usize {
    let all = by_kernel::of_ranges(context, context.profile.ids());
    how_many(context, all.iter().map(|kernel| kernel.sum.gpu_ns), share)
}

/// As many rows of each of those views as fit, and the names of those that have more. Later views
/// go first.
fn briefs(
    context: &ViewInput,
    page: Page,
    views: &[(By, usize)],
    room: usize,
) -> (Vec<Grid>, Vec<&'static str>) {
    let grids = |views: &[(By, usize)], most: usize| {
        let brief =
            |&(by, rows): &(By, usize)| context.brief(by, (rows * most).div_ceil(BRIEF_ROWS));
        Vec::from_iter(views.iter().filter(|view| view.1 > 0).filter_map(brief))
    };
    let height = |grids: &[Grid]| {
        // The note of each gives way to one for all.
        let without_note = |grid: &Grid| page.height(grid) - 2 * usize::from(grid.note.is_some());
        grids.iter().map(without_note).sum::<usize>()
    };
    let tries = (1..=views.len())
        .rev()
        .flat_map(|count| (1..=BRIEF_ROWS).rev().map(move |most| (count, most)));
    let mut fitting = tries.map(|(count, most)| grids(&views[..count], most));
    let mut shown = fitting.find(|grids| height(grids) <= room).unwrap_or_default();
    let left_out = grids(views, 1).into_iter().skip(shown.len());
    let cut = shown.iter_mut().filter_map(|grid| grid.note.take().map(|_| grid.name_heading));
    let names = cut.chain(left_out.map(|grid| grid.name_heading)).collect();
    (shown, names)
}

/// They take at most `room` lines, or else the fewest that show anything.
pub fn grids(context: &ViewInput, page: Page, room: usize, has_ranges: bool) -> Vec<Grid> {
    // A heading and a blank line go with each table, and two lines and a blank one with the note.
    let room = room.saturating_sub(2 + 3 + usize::from(matches!(page, Page::Markdown))).max(1);
    let copies = details::MEMORY.entries(context.profile).map(|row| row.value.durations.sum());
    let mut views = vec![
        (By::Hardware, BRIEF_ROWS + 3),
        (By::Metric, BRIEF_ROWS),
        (By::Api, BRIEF_ROWS),
        (By::Gauge, BRIEF_ROWS),
        (By::Memory, how_many(context, copies, MIN_SHARE).min(3)),
    ];
    let others = |views: &[_], rows: usize| briefs(context, page, views, room.saturating_sub(rows));
    let left_by = |grids: &[Grid]| room - grids.iter().map(|grid| page.height(grid)).sum::<usize>();

    let (main, (rest, mut more), mut advice) = if has_ranges {
        let groups = Groups::new(context.profile);
        let whole = Tree::grow(context, &groups, room + 1, Some(MIN_SHARE));
        let wanted = whole.rows().min(KEPT_FOR_TREE.min(room * 2 / 3)).max(whole.top_rows());
        let mut rest = others(&views, wanted);
        let tree = if whole.rows() <= left_by(&rest.0) {
            whole
        } else {
            views.insert(
                views.len() - 1,
                (By::Kernel, kernels_over(context, MIN_SHARE).min(LISTED_KERNELS)),
            );
            rest = others(&views, wanted);
            Tree::grow(context, &groups, left_by(&rest.0), None)
        };
        let paths = grouped(context.profile.rows.len() as u64);
        let advice = tree
            .is_abridged()
            .then(|| format!("`kerntally report --top 0` shows all {paths} paths"));
        (Some(tree.grid()), rest, Vec::from_iter(advice))
    } else {
        let wanted = kernels_over(context, MIN_SHARE / 10.0).max(1);
        let mut rest = others(&views, wanted.min(KEPT_FOR_TREE));
        let mut kernels = context.brief(By::Kernel, wanted.min(left_by(&rest.0)));
        rest.1.extend(kernels.as_mut().and_then(|grid| grid.note.take()).map(|_| "kernel"));
        (kernels, rest, Vec::new())
    };

    let mut grids = Vec::from_iter(main.into_iter().chain(rest));
    let mut steps = context.profile.processes.iter().filter_map(|process| process.steps.as_ref());
    let is_idle = |it: &Steps| it.idle_mean_ns as f64 >= MIN_FINDING_SHARE * it.wall_mean_ns as f64;
    if steps.any(is_idle) {
        more.insert(0, "idle");
    }
    more.extend(context.profile.has_lines().then_some("line"));
    if !more.is_empty() {
        let command = if advice.is_empty() { "kerntally report " } else { "" };
        let last = (more.len() > 1).then(|| more.pop()).flatten().map(|it| format!(" or `{it}`"));
        advice.push(format!(
            "`{command}--by {}`{} shows more",
            more.join("`, `"),
            last.unwrap_or_default()
        ));
    }
    if let Some(last) = grids.last_mut().filter(|_| !advice.is_empty()) {
        last.note = Some(advice.join(", and ") + ".");
    }
    grids
}
