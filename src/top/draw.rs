//! Lays the live view out for a terminal of any size.

use super::{Order, TopLine, TopView};
use crate::live::{LiveGpu, Now, State};
use crate::views::{abbreviate, grid, units};
use kerntally_collector::base::stats::total;
use kerntally_collector::base::text::{counted, printable};
use kerntally_collector::event::hardware::HardwareMetric;
use kerntally_collector::profile::{Process, Profile, Tracing};
use ratatui::Frame;
use ratatui::style::{Color, Style};
use ratatui::text::{self, Text};
use std::cmp::Reverse;

const BAR_WIDTH: usize = 12;
const KEYS: [&str; 7] =
    ["q quit", "/ filter", "s sort", "←→ close, open", "p processes", "+- all", "↑↓ move"];

pub fn draw(frame: &mut Frame, screen: &mut TopView) {
    let (width, height) = (usize::from(frame.area().width), usize::from(frame.area().height));
    let warning = Style::new().fg(if screen.has_colour { Color::Yellow } else { Color::Reset });
    let line =
        |text: &str, style| text::Line::styled(abbreviate::shorten(&printable(text), width), style);

    let mut lines = vec![line(&heading(screen, width), Style::new().bold())];
    lines.extend(pace(&screen.now).iter().map(|text| line(text, Style::new())));
    let gpus = gpus(&screen.now.gpus, (height / 8).max(1));
    lines.extend(gpus.iter().map(|text| line(text, Style::new())));
    lines.extend(warnings(screen).iter().take(3).map(|text| line(text, warning.bold())));
    lines.push(text::Line::default());

    screen.page = height.saturating_sub(lines.len() + 2).max(1);
    let earliest = (screen.cursor + 1).saturating_sub(screen.page);
    let latest = screen.cursor.min((screen.last() + 1).saturating_sub(screen.page));
    screen.first_shown = screen.first_shown.min(latest).max(earliest);
    let grid = if screen.shows_processes { processes(screen) } else { ranges(screen) };
    let texts = grid.fit(width);
    match &texts[..] {
        [heading, rows @ ..] if !rows.is_empty() => {
            lines.push(line(heading, Style::new().bold().underlined()));
            for ((text, row), index) in rows.iter().zip(&grid.lines).zip(screen.first_shown..) {
                let style = if row.is_detail { Style::new().dim() } else { Style::new() };
                lines.push(line(
                    text,
                    if index == screen.cursor { style.reversed() } else { style },
                ));
            }
        }
        _ if screen.filter.is_empty() => {}
        _ => lines.push(line("No range or kernel matches.", Style::new())),
    }
    lines.resize(height.saturating_sub(1), text::Line::default());
    lines.push(line(&footer(screen, width), Style::new().dim()));
    frame.render_widget(Text::from(lines), frame.area());
}

fn heading(screen: &TopView, width: usize) -> String {
    let now = &screen.now;
    if now.processes.is_empty() && now.rows.is_empty() {
        return format!("kerntally: {}", screen.waiting);
    }
    let states = State::NAMES.into_iter().filter_map(|name| {
        let count = now.processes.iter().filter(|it| it.1.name() == name).count();
        (count > 0).then(|| format!("{count} {name}"))
    });
    let (whole_ns, recent) = screen.whole();
    let time = |ns| units::roughly(units::time(ns), now.counts.unsampled > 0);
    let mut parts: Vec<_> = states.collect();
    parts.push(format!("GPU time {}", time(whole_ns)));
    if recent >= 1.0 {
        parts.push(format!(
            "{}/s in the last {} s",
            time(recent as u64),
            screen.window.as_secs_f64()
        ));
    }
    while parts.len() > 1 && parts.join(" · ").chars().count() > width {
        parts.pop();
    }
    parts.join(" · ")
}

/// A step's time, and the two largest causes of all idle time so far.
fn pace(now: &Now) -> Option<String> {
    let step = now.steps().map(|steps| {
        let time = units::roughly(units::time(steps.wall_mean_ns), now.counts.unsampled > 0);
        format!("Step {time}, {} idle", units::percent(steps.idle_mean_ns, steps.wall_mean_ns))
    });
    let mut causes = Vec::from_iter(&now.pace.idle_ns);
    causes.sort_by_key(|&(_, &ns)| Reverse(ns));
    let all_ns = total(causes.iter().map(|&(_, &ns)| ns));
    let largest = causes
        .iter()
        .take(2)
        .map(|&(cause, &ns)| format!("{} {}", units::percent(ns, all_ns), cause.name()));
    let idle = format!("Idle {}: {}", units::time(all_ns), Vec::from_iter(largest).join(", "));
    let parts = Vec::from_iter(step.into_iter().chain((all_ns > 0).then_some(idle)));
    (!parts.is_empty()).then(|| parts.join(" · "))
}

fn gpus(gpus: &[LiveGpu], room: usize) -> Vec<String> {
    let describe = |name: String, gpus: &[LiveGpu]| {
        let sum = |metric| {
            gpus.iter().filter_map(|it| it.recent.get(&metric).copied()).reduce(|a, b| a + b)
        };
        let joules = gpus.iter().filter_map(|gpu| gpu.joules).reduce(|a, b| a + b);
        let parts = [
            sum(HardwareMetric::Power).map(|watts| format!("{watts:.0} W")),
            sum(HardwareMetric::MemoryUsed)
                .map(|bytes| format!("{} in use", units::bytes(bytes as u64))),
            joules.map(|joules| format!("{} so far", units::energy(joules))),
        ];
        format!("{name}: {}", parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
    };
    if gpus.len() > room {
        return vec![describe(counted(gpus.len() as u64, "GPU"), gpus)];
    }
    let name = |gpu: &LiveGpu| {
        format!("GPU {} on {}", gpu.about.nvml_index.unwrap_or(gpu.about.id), gpu.host)
    };
    gpus.chunks(1).map(|one| describe(name(&one[0]), one)).collect()
}

fn name_of(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("rank {rank}"),
        None => format!("pid {}", process.pid),
    }
}

fn warnings(screen: &TopView) -> Vec<String> {
    let now = &screen.now;
    let stale = now.processes.iter().filter_map(|(process, state)| match state {
        State::Stale(silence) => Some(format!("{} ({} s)", name_of(process), silence.as_secs())),
        _ => None,
    });
    let processes = now.processes.iter().map(|it| it.0.clone()).collect();
    let mut losses = now.counts.losses();
    let untraced = now.processes.iter().filter(|it| it.0.tracing == Tracing::Unavailable).count();
    losses.extend((untraced > 0).then(|| counted(untraced as u64, "process") + " without CUPTI"));
    losses.extend(Profile { processes, ..Profile::default() }.missing_ranks());
    losses.extend(now.unreadable.iter().cloned());
    let lists = [("STALE", stale.collect(), ", "), ("INCOMPLETE", losses, "; ")];
    let lists = lists.into_iter().filter(|list| !list.1.is_empty());
    lists.map(|(word, list, between)| format!("{word}: {}", list.join(between))).collect()
}

fn ranges(screen: &TopView) -> grid::Grid {
    let columns = [
        (Some(Order::Recent), "recent", "▼recent", 0),
        (None, "", "", 6),
        (None, "GPU/s", "", 3),
        (Some(Order::Rate), "calls/s", "▼calls/s", 1),
        (Some(Order::Total), "total", "▼total", 0),
        (None, "share", "", 4),
        (Some(Order::Calls), "calls", "▼calls", 2),
        (None, "self", "", 5),
    ];
    let columns = columns.map(|(order, plain, sorted, rank)| match order == Some(screen.order) {
        true => (sorted, 0),
        false => (plain, rank),
    });
    let (whole_ns, recent_ns) = screen.whole();
    let line = |TopLine { key, depth, name, is_open, figures, rates }: &TopLine| {
        let time = |ns: u64| {
            units::roughly(units::time(figures.known_ns().map(|_| ns)), figures.is_estimate)
        };
        let share = |part, whole| {
            let share = figures.known_ns().map(|_| units::percent(part, whole));
            units::roughly(share.unwrap_or(units::UNKNOWN.into()), figures.is_estimate)
        };
        let recently = |text: String| {
            if recent_ns >= 1.0 || rates.calls > 0.0 { text } else { units::UNKNOWN.into() }
        };
        let filled = (BAR_WIDTH as f64 * rates.gpu_ns / recent_ns.max(1.0)).round() as usize;
        let cells = [
            share(rates.gpu_ns as u64, recent_ns as u64),
            format!("{:BAR_WIDTH$}", "■".repeat(filled.min(BAR_WIDTH))),
            recently(time(rates.gpu_ns as u64)),
            recently(match rates.calls {
                ..100.0 => format!("{:.1}", rates.calls.max(0.0)),
                calls => units::count(calls.round() as u64),
            }),
            time(figures.gpu_ns),
            share(figures.gpu_ns, whole_ns),
            units::count(Some(figures.calls).filter(|&calls| calls > 0)),
            time(figures.self_ns),
        ];
        let mark = match is_open {
            Some(true) => "▾ ",
            Some(false) => "▸ ",
            None if key.1.is_some() => "· ",
            None => "  ",
        };
        let prefix = " ".repeat(*depth) + mark;
        grid::Line { prefix, is_detail: key.1.is_some(), ..grid::Line::new(name, cells) }
    };
    let lines = screen.lines.iter().skip(screen.first_shown).take(screen.page).map(line);
    grid::Grid::new(if screen.order == Order::Name { "▼range" } else { "range" }, &columns, lines)
}

fn processes(screen: &TopView) -> grid::Grid {
    let columns = [("state", 0), ("pid", 3), ("ran for", 2), ("kernels", 1), ("timed", 0)];
    let line = |(process, state): &(Process, State)| {
        let timed = process.devices.iter().map(|device| device.totals.gpu_ns);
        let cells = [
            if matches!(state, State::Stale(_)) { "STALE" } else { state.name() }.into(),
            process.pid.to_string(),
            units::time(process.end.since(process.start)),
            units::count(process.counts.all_kernels()),
            units::time(kerntally_collector::base::stats::total(timed)),
        ];
        grid::Line::new(format!("{} on {}", name_of(process), process.host), cells)
    };
    let shown = screen.now.processes.iter().skip(screen.first_shown).take(screen.page);
    grid::Grid::new("process", &columns, shown.map(line))
}

fn footer(screen: &TopView, width: usize) -> String {
    if screen.is_typing {
        return format!("/{}█  Enter keeps, Esc clears", screen.filter);
    }
    let filter = (!screen.filter.is_empty()).then(|| format!("/{} (Esc clears)", screen.filter));
    let has_no_power = screen.now.gpus.is_empty() && !screen.now.processes.is_empty();
    let hint = has_no_power.then_some("power and memory need run --hardware");
    let mut text = filter.unwrap_or_default();
    for part in KEYS.into_iter().chain(hint) {
        let longer = if text.is_empty() { part.into() } else { format!("{text}  {part}") };
        if longer.chars().count() <= width {
            text = longer;
        }
    }
    text
}
