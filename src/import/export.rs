//! An SQLite export of Nsight Systems. Which tables and columns it has depends on its version and
//! on what was traced, so whatever is missing reads as empty or null.

use anyhow::{Context, Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const NVTX: &str = "NVTX_EVENTS";
pub const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
pub const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
/// The `copyKind`s from this one on are migrations of managed memory.
pub const FIRST_MIGRATION: i64 = 11;
pub const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const STRINGS: &str = "StringIds";
const CACHED_STRING_BYTES: usize = 32 << 20;

/// A thread's global id has the thread's own in its lowest bits, and the process's above those.
const ID_BITS: u32 = 24;

/// A global id without its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(i64);

impl ProcessId {
    pub fn of(global_id: i64) -> Self {
        Self(global_id >> ID_BITS)
    }

    pub fn pid(self) -> u32 {
        thread_of(self.0)
    }
}

pub fn thread_of(global_id: i64) -> u32 {
    (global_id & ((1 << ID_BITS) - 1)) as u32
}

/// A cell's number, or `None` for anything else.
pub fn integer(row: &Row, column: usize) -> Option<i64> {
    row.get_ref(column).ok()?.as_i64().ok()
}

/// A cell's text, which need not be UTF-8.
pub fn bytes<'a>(row: &'a Row, column: usize) -> Option<&'a [u8]> {
    row.get_ref(column).ok()?.as_bytes().ok()
}

pub fn text(row: &Row, column: usize) -> String {
    String::from_utf8_lossy(bytes(row, column).unwrap_or_default()).into()
}

/// An open SQLite export of a report.
pub struct Export {
    pub path: PathBuf,
    connection: Connection,
    /// Each table's columns.
    tables: HashMap<String, HashSet<String>>,
    strings: HashMap<i64, Rc<str>>,
    string_bytes: usize,
}

/// Which of Nsight Systems' files the user named.
pub enum FileKind {
    Export,
    Report,
}

/// Tells by the content. SQLite would notice a cut only on reaching it, or not at all.
pub fn kind_of(path: &Path) -> Result<FileKind> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a file");
    let mut header = Vec::new();
    File::open(path)?.take(100).read_to_end(&mut header)?;
    if header.starts_with(b"NVIDIA Tegra Profiler Report") {
        return Ok(FileKind::Report);
    }
    ensure!(
        header.starts_with(b"SQLite format 3\0"),
        "it is neither a report of Nsight Systems nor an SQLite export of one"
    );
    let number = |bytes: std::ops::Range<usize>| {
        Some(header.get(bytes)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    let page_bytes = number(16..18).map(|size| if size == 1 { 1 << 16 } else { size });
    match page_bytes.zip(number(28..32)) {
        Some((page_bytes, pages)) if page_bytes * pages <= metadata.len() => Ok(FileKind::Export),
        _ => bail!("the file is cut short; copy or export it again"),
    }
}

pub fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // A relative name could start with `file:`, which SQLite takes for a URI.
    Ok(Connection::open_with_flags(std::path::absolute(path)?, flags)?)
}

impl Export {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path)?;
        let mut tables: HashMap<String, HashSet<String>> = HashMap::default();
        // Not views, which could run without end.
        let columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
            WHERE t.type = 'table' AND t.rootpage > 0";
        for pair in connection.prepare(columns)?.query_map([], |r| Ok((text(r, 0), text(r, 1))))? {
            let (table, column) = pair?;
            tables.entry(table).or_default().insert(column);
        }
        ensure!(
            tables.contains_key(STRINGS),
            "it is an SQLite file, but not an export of Nsight Systems"
        );
        Ok(Self {
            path: path.into(),
            connection,
            tables,
            strings: HashMap::default(),
            string_bytes: 0,
        })
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    /// The query for `columns`, which have spaces between them, or `None` without the table.
    pub fn select(&self, table: &str, columns: &str) -> Option<String> {
        Some(format!("SELECT {} FROM {table}", self.columns(table, columns)?))
    }

    /// The part of [`Self::select`] that lists them.
    pub fn columns(&self, table: &str, columns: &str) -> Option<String> {
        let present = self.tables.get(table)?;
        let column =
            |name| if present.contains(name) { format!("[{name}]") } else { "NULL".into() };
        let columns: Vec<_> = columns.split_whitespace().map(column).collect();
        Some(columns.join(", "))
    }

    /// All of a small table.
    pub fn rows<T>(&self, table: &str, columns: &str, read: impl Fn(&Row) -> T) -> Result<Vec<T>> {
        let Some(query) = self.select(table, columns) else { return Ok(Vec::new()) };
        let mut statement = self.connection.prepare(&query)?;
        let rows = statement.query_map([], |row| Ok(read(row)))?.collect::<Result<_, _>>();
        rows.with_context(|| format!("cannot read its table {table}"))
    }

    /// Those beside `name` in a table of names and values.
    pub fn values(&self, table: &str, name: &str) -> Result<Vec<String>> {
        let rows =
            self.rows(table, "name value", |row| (text(row, 0) == name).then(|| text(row, 1)));
        Ok(rows?.into_iter().flatten().collect())
    }

    pub fn first<T: FromSql>(&self, table: &str, column: &str) -> Result<Option<T>> {
        Ok(self.rows(table, column, |row| row.get(0).ok())?.into_iter().flatten().next())
    }

    /// The first cell that `query` gives.
    pub fn number(&self, query: &str) -> Result<Option<i64>> {
        Ok(self.connection.query_row(query, [], |row| Ok(integer(row, 0))).optional()?.flatten())
    }

    /// Close enough for a progress bar, and found without reading them.
    pub fn row_count(&self, table: &str) -> u64 {
        let query = format!("SELECT max(rowid) FROM {table}");
        let count =
            self.has(table).then(|| self.connection.query_row(&query, [], |row| row.get(0)));
        count.and_then(Result::ok).map_or(0, i64::unsigned_abs)
    }

    /// Empty for an id that has no string.
    pub fn string(&mut self, id: i64) -> Result<Rc<str>> {
        if let Some(string) = self.strings.get(&id) {
            return Ok(string.clone());
        }
        if self.string_bytes > CACHED_STRING_BYTES {
            (self.strings, self.string_bytes) = Default::default();
        }
        let query = format!("SELECT value FROM {STRINGS} WHERE id = ?");
        let found = self.connection.query_row(&query, [id], |row| Ok(text(row, 0))).optional()?;
        let string: Rc<str> = found.unwrap_or_default().into();
        self.string_bytes += string.len() + 64;
        self.strings.insert(id, string.clone());
        Ok(string)
    }
}
