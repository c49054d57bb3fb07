//! A table for people: a name and formatted figures on each line.

use super::abbreviate::{self, keep_end};
use kerntally_collector::base::text::{grouped, printable};
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// Columns are dropped before names get narrower than this, or than two fifths of the screen.
const MIN_NAME_WIDTH: usize = 28;
/// The same for what is left of a name behind the branches of a deep tree.
const MIN_LEAF_WIDTH: usize = 16;

/// A heading, and how soon its column is dropped on a narrow screen: the highest first, 0 never.
pub type Column = (&'static str, u8);

/// A table for people, whose cells are text.
pub struct Grid {
    pub name_heading: &'static str,
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
    /// Says how to read it.
    pub legend: Option<String>,
    /// Says what was left out.
    pub note: Option<String>,
}

/// One row of a [`Grid`].
#[derive(Default)]
pub struct Line {
    /// The tree's branches in front of the name.
    pub prefix: String,
    /// Raw text from the program.
    pub name: String,
    pub cells: Vec<String>,
    /// Supports the line above it.
    pub is_detail: bool,
}

impl Line {
    pub fn new(name: impl Into<String>, cells: impl Into<Vec<String>>) -> Self {
        Self { name: name.into(), cells: cells.into(), ..Self::default() }
    }
}

impl Grid {
    pub fn new(
        name_heading: &'static str,
        columns: &[Column],
        lines: impl IntoIterator<Item = Line>,
    ) -> Self {
        Self {
            name_heading,
            columns: columns.into(),
            lines: lines.into_iter().collect(),
            legend: None,
            note: None,
        }
    }

    fn position(&self, heading: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.0 == heading)
    }

    pub fn without(mut self, heading: &str) -> Self {
        if let Some(index) = self.position(heading) {
            self.columns.remove(index);
            for line in &mut self.lines {
                drop(line.cells.remove(index));
            }
        }
        self
    }

    /// Leaves out that column if no line has anything in it.
    pub fn without_empty(self, heading: &str) -> Self {
        let is_empty = |index: usize| self.lines.iter().all(|line| line.cells[index].is_empty());
        if self.position(heading).is_some_and(is_empty) { self.without(heading) } else { self }
    }

    pub fn showing(mut self, shown: usize, matched: usize) -> Self {
        let (shown_text, matched_text) = (grouped(shown as u64), grouped(matched as u64));
        self.note = match matched {
            0 => Some("No row matches.".into()),
            _ if shown < matched => Some(format!(
                "Showing {shown_text} of {matched_text} rows; `kerntally report --top 0` shows all."
            )),
            _ => None,
        };
        self
    }

    pub fn heading(&self) -> Line {
        Line::new(
            self.name_heading,
            self.columns.iter().map(|column| column.0.into()).collect::<Vec<_>>(),
        )
    }

    /// The heading and then each line, none wider than `width` if that can be done.
    pub fn fit(&self, width: usize) -> Vec<String> {
        let heading = self.heading();
        let lines = || [&heading].into_iter().chain(&self.lines);
        let widest = |of: &dyn Fn(&Line) -> usize| lines().map(of).max().unwrap_or(0);
        let wanted = widest(&|line| line.prefix.width() + printable(&line.name).width());
        let cell = |line: &Line, index: usize| printable(&line.cells[index]).into_owned();
        let mut columns: Vec<_> =
            (0..self.columns.len()).map(|i| (i, widest(&|line| cell(line, i).width()))).collect();

        let room = |columns: &[(usize, usize)]| {
            width.saturating_sub(columns.iter().map(|column| column.1 + GAP).sum())
        };
        let least = MIN_NAME_WIDTH
            .max(width / 5 * 2)
            .max(widest(&|line| line.prefix.width()) + MIN_LEAF_WIDTH);
        while room(&columns) < wanted.min(least) {
            let rank = |&at: &usize| self.columns[columns[at].0].1;
            let Some(at) = (0..columns.len()).filter(|at| rank(at) > 0).max_by_key(rank) else {
                break;
            };
            columns.remove(at);
        }

        let name_width = wanted.min(room(&columns).max(8));
        let texts = Vec::from_iter(lines().map(|line| printable(&line.name)));
        let prefix = |(line, name): (&'_ Line, &str)| {
            let least = name.width().min(name_width / 3).min(MIN_LEAF_WIDTH);
            keep_end(&line.prefix, name_width - least).to_owned()
        };
        let prefixes = Vec::from_iter(lines().zip(texts.iter().map(AsRef::as_ref)).map(prefix));
        let rooms = prefixes.iter().map(|prefix| name_width - prefix.width());
        let names = abbreviate::all(&Vec::from_iter(texts.iter().map(AsRef::as_ref).zip(rooms)));
        let render = |(line, (prefix, name)): (&Line, (String, String))| {
            let mut text = prefix + &name;
            let mut edge = name_width;
            for &(index, width) in &columns {
                let cell = cell(line, index);
                // A last column of long text, such as full kernel names, reads better from the
                // left.
                let is_text = width > MIN_NAME_WIDTH && index + 1 == self.columns.len();
                edge += GAP + if is_text { cell.width() } else { width };
                text += &" ".repeat(edge.saturating_sub(text.width() + cell.width()));
                text += &cell;
            }
            text.trim_end().to_owned()
        };
        lines().zip(prefixes.into_iter().zip(names)).map(render).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(name: &str) -> Grid {
        let line = Line::new(name, ["1", "22", "333"].map(String::from));
        Grid::new("name", &[("kept", 0), ("first", 2), ("second", 1)], [line])
    }

    #[test]
    fn columns_line_up_by_display_width() {
        assert_eq!(
            grid("日本語").fit(80),
            ["name    kept  first  second", "日本語     1     22     333"]
        );
    }

    #[test]
    fn a_deep_tree_loses_columns_before_its_branches() {
        let mut grid = grid("abcdefghijklmnopqrstuvwxyz");
        grid.lines[0].prefix = "│  ".repeat(8);
        assert_eq!(grid.fit(52)[1], "│  ".repeat(8) + "abcdefghij…pqrstuvwxyz     1");
    }

    #[test]
    fn a_narrow_screen_loses_columns_in_order_and_then_the_middle_of_names() {
        let grid = grid("abcdefghijklmnopqrstuvwxyz0123456789");
        assert_eq!(grid.fit(42)[1], "abcdefghijklm…wxyz0123456789     1     333");
        assert_eq!(grid.fit(15)[1], "abcd…6789     1");
    }
}
