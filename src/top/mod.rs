//! The live view: what is open, chosen and typed, and the rows that follow from that.

mod draw;

pub use draw::draw;

use crate::live::{LiveFigures, LiveKey, Now, Rates};
use kerntally_collector::base::stats::total;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

/// Until the user says otherwise, a range with this share of the GPU time is open.
const OPEN_FROM: f64 = 0.1;

/// What the rows are sorted by.
#[derive(Clone, Copy, Default, PartialEq)]
enum Order {
    #[default]
    Recent,
    Total,
    Rate,
    Calls,
    Name,
}

/// One row on the screen.
struct TopLine {
    key: LiveKey,
    depth: usize,
    name: String,
    /// `None` if it has nothing below it.
    is_open: Option<bool>,
    figures: LiveFigures,
    rates: Rates,
}

/// The state of the live view.
#[derive(Default)]
pub struct TopView {
    pub is_done: bool,
    pub has_colour: bool,
    waiting: String,
    window: Duration,
    now: Now,
    lines: Vec<TopLine>,
    order: Order,
    filter: String,
    is_typing: bool,
    shows_processes: bool,
    opened: HashMap<usize, bool>,
    /// It stays on its row as the order changes.
    chosen: Option<LiveKey>,
    /// Of the list that is shown.
    cursor: usize,
    first_shown: usize,
    page: usize,
}

impl TopView {
    pub fn new(waiting: String, window: Duration) -> Self {
        Self { waiting, window, ..Self::default() }
    }

    pub fn update(&mut self, now: Now) {
        self.now = now;
        self.arrange();
    }

    /// All the GPU time, and all of it in each recent second.
    fn whole(&self) -> (u64, f64) {
        let rows = self.now.rows.iter();
        let top =
            rows.filter(|((path, it), _)| it.is_none() && self.now.paths.parent(*path).is_none());
        (total(top.clone().map(|(_, row)| row.0.gpu_ns)), top.map(|(_, row)| row.1.gpu_ns).sum())
    }

    fn name(&self, (path, kernel): LiveKey) -> String {
        match kernel {
            Some(kernel) => self.now.kernel_names[kernel as usize].clone(),
            None => self.now.paths.label(path).qualified().into(),
        }
    }

    fn parent(&self, (path, kernel): LiveKey) -> Option<usize> {
        if kernel.is_some() { Some(path) } else { self.now.paths.parent(path) }
    }

    fn arrange(&mut self) {
        let (filter, whole_ns) = (self.filter.to_lowercase(), self.whole().0);
        let matches =
            |key: LiveKey| !filter.is_empty() && self.name(key).to_lowercase().contains(&filter);
        let mut above_matches = HashSet::new();
        let mut children: HashMap<Option<usize>, Vec<LiveKey>> = HashMap::new();
        for &key in self.now.rows.keys() {
            children.entry(self.parent(key)).or_default().push(key);
            if let Some(parent) = self.parent(key).filter(|_| matches(key)) {
                above_matches.extend(self.now.paths.ancestry(parent));
            }
        }

        let mut lines = Vec::new();
        // With its depth, and whether it is inside a match.
        let below = |parent, depth, is_inside| {
            let mut keys = children.get(&parent).cloned().unwrap_or_default();
            keys.sort_by(|&a, &b| self.compare(a, b));
            keys.into_iter().rev().map(move |key| (key, depth, is_inside))
        };
        let mut stack: Vec<_> = below(None, 0, filter.is_empty()).collect();
        while let Some((key, depth, is_inside)) = stack.pop() {
            let ((path, kernel), is_inside) = (key, is_inside || matches(key));
            let leads_on = kernel.is_none() && above_matches.contains(&path);
            if !is_inside && !leads_on {
                continue;
            }
            let (figures, rates) = self.now.rows[&key];
            let is_large = filter.is_empty() && figures.gpu_ns as f64 > OPEN_FROM * whole_ns as f64;
            let is_open = (kernel.is_none() && children.contains_key(&Some(path)))
                .then(|| self.opened.get(&path).copied().unwrap_or(leads_on || is_large));
            lines.push(TopLine { key, depth, name: self.name(key), is_open, figures, rates });
            if is_open == Some(true) {
                stack.extend(below(Some(path), depth + 1, is_inside));
            }
        }
        self.lines = lines;
        let place = self.lines.iter().position(|line| Some(line.key) == self.chosen);
        self.cursor =
            place.filter(|_| !self.shows_processes).unwrap_or(self.cursor).min(self.last());
    }

    fn compare(&self, a: LiveKey, b: LiveKey) -> std::cmp::Ordering {
        let ((first, of_first), (second, of_second)) = (&self.now.rows[&a], &self.now.rows[&b]);
        let order = match self.order {
            Order::Recent => (of_second.gpu_ns as u64).cmp(&(of_first.gpu_ns as u64)),
            Order::Total => second.gpu_ns.cmp(&first.gpu_ns),
            Order::Rate => of_second.calls.total_cmp(&of_first.calls),
            Order::Calls => second.calls.cmp(&first.calls),
            Order::Name => self.name(a).cmp(&self.name(b)),
        };
        order.then(second.gpu_ns.cmp(&first.gpu_ns))
    }

    fn last(&self) -> usize {
        let count = if self.shows_processes { self.now.processes.len() } else { self.lines.len() };
        count.saturating_sub(1)
    }

    fn go_to(&mut self, line: usize) {
        self.cursor = line.min(self.last());
        if !self.shows_processes {
            self.chosen = self.lines.get(self.cursor).map(|line| line.key);
        }
    }

    /// `None` turns it over. Closing what is closed goes to its parent.
    fn open(&mut self, should_open: Option<bool>) {
        let Some(line) = self.lines.get(self.cursor).filter(|_| !self.shows_processes) else {
            return;
        };
        self.chosen = Some(line.key);
        match (line.is_open, should_open) {
            (None | Some(false), Some(false)) => {
                self.chosen = self.parent(line.key).map(|path| (path, None)).or(self.chosen);
            }
            (Some(is_open), _) => {
                self.opened.insert(line.key.0, should_open.unwrap_or(!is_open));
            }
            (None, _) => {}
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        use KeyCode::*;
        let filter = self.filter.clone();
        match key.code {
            Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => self.is_done = true,
            Char(typed) if self.is_typing => self.filter.push(typed),
            Backspace if self.is_typing => drop(self.filter.pop()),
            Enter if self.is_typing => self.is_typing = false,
            Esc => (self.is_typing, self.filter) = Default::default(),
            Char('/') => (self.is_typing, self.shows_processes) = (true, false),
            Char('q') => self.is_done = true,
            Char('p') | Tab => (self.shows_processes, self.cursor) = (!self.shows_processes, 0),
            Char('s') => {
                self.order = match self.order {
                    Order::Recent => Order::Rate,
                    Order::Rate => Order::Total,
                    Order::Total => Order::Calls,
                    Order::Calls => Order::Name,
                    Order::Name => Order::Recent,
                }
            }
            Char(key @ ('+' | '-')) => {
                self.opened = (0..self.now.paths.len()).map(|path| (path, key == '+')).collect();
            }
            Up | Char('k') => self.go_to(self.cursor.saturating_sub(1)),
            Down | Char('j') => self.go_to(self.cursor + 1),
            PageUp => self.go_to(self.cursor.saturating_sub(self.page)),
            PageDown => self.go_to(self.cursor + self.page),
            Home => self.go_to(0),
            End => self.go_to(usize::MAX),
            Right | Char('l') => self.open(Some(true)),
            Left | Char('h') => self.open(Some(false)),
            Enter | Char(' ') => self.open(None),
            _ => {}
        }
        if self.filter != filter {
            self.opened.clear();
        }
        self.arrange();
    }
}

#[cfg(test)]
mod tests;
