//! Writes paragraphs and grids for a terminal or as Markdown. Text from the program stays text.

use super::grid::{Grid, Line};
use anstyle::{AnsiColor, Style};
use kerntally_collector::base::text::printable;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use unicode_width::UnicodeWidthStr;

const WIDTH_OF_A_PIPE: usize = 120;

/// What the terminal can show.
#[derive(Clone, Copy)]
pub struct Screen {
    width: usize,
    has_colour: bool,
}

impl Screen {
    pub fn of(stream: impl IsTerminal + AsFd) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let asked =
            variable("COLUMNS").and_then(|columns| columns.parse().ok()).filter(|&width| width > 0);
        let measured = terminal_size::terminal_size_of(&stream).map(|size| size.0.0.into());
        let is_plain =
            variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|term| term == "dumb");
        Self {
            width: asked.or(measured).unwrap_or(WIDTH_OF_A_PIPE),
            has_colour: stream.is_terminal() && !is_plain,
        }
    }

    fn write(self, out: &mut impl Write, style: Style, text: &str) -> io::Result<()> {
        let style = if self.has_colour { style } else { Style::new() };
        writeln!(out, "{style}{text}{style:#}")
    }

    fn wrap(self, text: &str) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let is_numbered = matches!(text.as_bytes(), [b'1'..=b'9', b'.', b' ', ..]);
        for word in printable(text).split(' ') {
            match lines.last_mut() {
                Some(line) if line.width() + 1 + word.width() <= self.width => {
                    *line += &format!(" {word}")
                }
                Some(_) if is_numbered => lines.push(format!("   {word}")),
                _ => lines.push(word.into()),
            }
        }
        lines
    }
}

/// Where paragraphs and grids are going.
#[derive(Clone, Copy)]
pub enum Page {
    Terminal(Screen),
    Markdown,
}

impl Page {
    /// Lines that belong together, and a blank one after them.
    pub fn lines(self, out: &mut impl Write, lines: &[String]) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        for line in lines {
            match self {
                Self::Terminal(screen) => writeln!(out, "{}", screen.wrap(line).join("\n"))?,
                Self::Markdown if lines.len() > 1 => writeln!(out, "- {}", escape(line))?,
                Self::Markdown => writeln!(out, "{}", escape(line))?,
            }
        }
        writeln!(out)
    }

    pub fn grid(self, out: &mut impl Write, grid: &Grid) -> io::Result<()> {
        match self {
            Self::Terminal(screen) => {
                let style =
                    |line: &Line| if line.is_detail { Style::new().dimmed() } else { Style::new() };
                let styles = [Style::new().bold()].into_iter().chain(grid.lines.iter().map(style));
                for (text, style) in grid.fit(screen.width).iter().zip(styles) {
                    screen.write(out, style, text)?;
                }
            }
            Self::Markdown => {
                write_markdown_line(out, &grid.heading())?;
                writeln!(out, "|:--|{}", "--:|".repeat(grid.columns.len()))?;
                grid.lines.iter().try_for_each(|line| write_markdown_line(out, line))?;
            }
        }
        writeln!(out)?;
        grid.legend
            .iter()
            .chain(&grid.note)
            .try_for_each(|note| self.lines(out, std::slice::from_ref(note)))
    }

    /// How many lines [`Self::grid`] writes.
    pub fn height(self, grid: &Grid) -> usize {
        let mut text = Vec::new();
        self.grid(&mut text, grid).map_or(0, |()| count_lines(&text))
    }

    /// Never wrapped, so that a script can take it with `tail -1`.
    pub fn last_line(self, out: &mut impl Write, text: &str, is_good: bool) -> io::Result<()> {
        let colour = if is_good { AnsiColor::Green } else { AnsiColor::Yellow };
        match self {
            Self::Terminal(screen) => screen.write(out, colour.on_default(), &printable(text)),
            Self::Markdown => writeln!(out, "{}", escape(text)),
        }
    }
}

pub fn count_lines(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'\n').count()
}

fn write_markdown_line(out: &mut impl Write, line: &Line) -> io::Result<()> {
    // Ordinary spaces would collapse and flatten the tree.
    let prefix = line.prefix.replace(' ', "\u{a0}");
    let cells: Vec<_> = line.cells.iter().map(|cell| escape(cell)).collect();
    writeln!(out, "| {prefix}{} | {} |", escape(&line.name), cells.join(" | "))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in printable(text).chars() {
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' | '@' => {
                escaped.extend(['\\', c])
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
