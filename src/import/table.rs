//! Streams one large table in order of time, reading ahead on a thread of its own.

use super::export::{self, Export};
use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use rusqlite::Row;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::vec::IntoIter;

const PAGE_ROWS: usize = 4096;

/// The error for a table that is not in time order. Nsight Systems writes each table in order, so
/// sorting is left until that proves untrue.
#[derive(Debug)]
pub struct Unsorted;

impl std::fmt::Display for Unsorted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its events are not in order of time")
    }
}

impl std::error::Error for Unsorted {}

/// Nanoseconds on the report's time axis.
pub type ReportTime = i64;

/// Rows that were read together.
type RowBatch<T> = Vec<(ReportTime, T)>;

/// What the tables of one pass over an export have in common.
pub struct Pass<'a> {
    pub export: &'a Export,
    pub should_sort: bool,
    pub bar: &'a ProgressBar,
}

/// Some of a table's rows, in SQL.
pub struct RowFilter {
    pub condition: String,
    /// A row's time.
    pub start: String,
    /// Whether they are expected in order of time.
    pub is_sorted: bool,
}

impl RowFilter {
    pub fn all() -> Self {
        Self { condition: "TRUE".into(), start: "start".into(), is_sorted: true }
    }
}

/// One table's rows, read ahead in batches.
pub struct ExportTable<T> {
    pages: Option<Receiver<Result<RowBatch<T>>>>,
    page: IntoIter<(ReportTime, T)>,
    bar: ProgressBar,
}

impl Pass<'_> {
    /// `read` gets `start` as column 0 and then `columns`. It may leave a row out.
    pub fn table<T: Send + 'static>(
        &self,
        name: &'static str,
        columns: &str,
        read: impl Fn(&Row) -> Option<T> + Send + 'static,
    ) -> Result<ExportTable<T>> {
        self.part_of_table(name, &RowFilter::all(), columns, read)
    }

    /// Like [`Self::table`], for some of its rows.
    pub fn part_of_table<T: Send + 'static>(
        &self,
        name: &'static str,
        RowFilter { condition, start, is_sorted }: &RowFilter,
        columns: &str,
        read: impl Fn(&Row) -> Option<T> + Send + 'static,
    ) -> Result<ExportTable<T>> {
        if *is_sorted {
            self.bar.inc_length(self.export.row_count(name));
        }
        let pages = self.export.columns(name, columns).map(|columns| {
            let order = if self.should_sort || !is_sorted { "ORDER BY 1" } else { "" };
            let query = format!("SELECT {start}, {columns} FROM {name} WHERE {condition} {order}");
            let (path, (sender, pages)) = (self.export.path.clone(), sync_channel(2));
            std::thread::spawn(move || {
                // An empty page says that the table has ended, and the thread did not just die.
                let last = send_pages(&path, &query, read, &sender).map(|()| RowBatch::new());
                sender.send(last.with_context(|| format!("cannot read its table {name}"))).is_ok()
            });
            pages
        });
        let mut table =
            ExportTable { pages, page: RowBatch::new().into_iter(), bar: self.bar.clone() };
        table.turn_page()?;
        Ok(table)
    }
}

fn send_pages<T>(
    path: &Path,
    query: &str,
    read: impl Fn(&Row) -> Option<T>,
    sender: &SyncSender<Result<RowBatch<T>>>,
) -> Result<()> {
    let connection = export::connect(path)?;
    let mut statement = connection.prepare(query)?;
    let (mut rows, mut latest) = (statement.query([])?, ReportTime::MIN);
    loop {
        let mut page = Vec::with_capacity(PAGE_ROWS);
        while page.len() < PAGE_ROWS
            && let Some(row) = rows.next()?
        {
            let start = export::integer(row, 0).context("an event has no time")?;
            if std::mem::replace(&mut latest, start) > start {
                return Err(Unsorted.into());
            }
            page.extend(read(row).map(|item| (start, item)));
        }
        let is_last = page.len() < PAGE_ROWS;
        if page.is_empty() || sender.send(Ok(page)).is_err() || is_last {
            return Ok(());
        }
    }
}

impl<T> ExportTable<T> {
    fn turn_page(&mut self) -> Result<()> {
        if let Some(pages) = &self.pages {
            let page = pages.recv().map_err(|_| anyhow!("a reading thread failed"))??;
            self.bar.inc(page.len() as u64);
            self.pages.take_if(|_| page.is_empty());
            self.page = page.into_iter();
        }
        Ok(())
    }

    pub fn next_time(&self) -> Option<ReportTime> {
        self.page.as_slice().first().map(|row| row.0)
    }

    pub fn next(&mut self) -> Result<Option<(ReportTime, T)>> {
        let row = self.page.next();
        if self.page.len() == 0 {
            self.turn_page()?;
        }
        Ok(row)
    }
}
