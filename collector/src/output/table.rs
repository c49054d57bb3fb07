//! Typed rows, made one at a time, and how they are written as CSV.

use crate::base::stats::{Distribution, Payload};
use crate::profile::KernelSum;
use std::borrow::Cow;
use std::io::{self, Write};

/// A spreadsheet would run text that starts with one of these, so CSV puts a `'` before it.
pub const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// One typed value of a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// Unknown, which is not the same as 0.
    Empty,
    Text(Cow<'a, str>),
    Boolean(bool),
    Integer(u64),
    /// A number and how many decimals it is written with.
    Decimal(f64, usize),
    /// A number written with as many digits as it needs.
    Real(f64),
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Cell<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(number)
    }
}

impl From<u32> for Cell<'_> {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<f64> for Cell<'_> {
    fn from(number: f64) -> Self {
        Self::Decimal(number, 1)
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

impl Cell<'_> {
    /// Mean, standard deviation, minimum, median, 99th percentile and maximum.
    pub fn statistics(values: &Distribution) -> [Self; 6] {
        [
            values.mean().into(),
            values.stddev().into(),
            values.min().into(),
            values.percentile(50).into(),
            values.percentile(99).into(),
            values.max().into(),
        ]
    }

    /// Whether it is an estimate, the kernels that were timed and that have no estimate, and the
    /// 95% interval.
    pub fn estimate(sum: &KernelSum) -> [Self; 5] {
        let [low, high] = sum.interval().map_or([None; 2], |ends| ends.map(Some));
        let timed = sum.kernels.saturating_sub(sum.unsampled);
        [
            Self::Boolean(sum.is_estimate()),
            timed.into(),
            sum.unknown.into(),
            low.into(),
            high.into(),
        ]
    }

    /// Count, minimum, mean and maximum.
    pub fn payload(payload: &Payload) -> [Self; 4] {
        let mean = payload.sum / payload.count as f64;
        let real = |value: f64| {
            if payload.count > 0 && value.is_finite() { Self::Real(value) } else { Self::Empty }
        };
        [payload.count.into(), real(payload.min), real(mean), real(payload.max)]
    }

    /// The value with nothing escaped.
    pub fn plain(&self) -> Cow<'_, str> {
        match self {
            Self::Empty => "".into(),
            Self::Text(text) => text.as_ref().into(),
            Self::Boolean(value) => value.to_string().into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Decimal(number, decimals) => format!("{number:.decimals$}").into(),
            Self::Real(number) => number.to_string().into(),
        }
    }

    fn for_csv(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) if text.starts_with(FORMULA_STARTS) => format!("'{text}").into(),
            other => other.plain(),
        }
    }
}

/// Named columns, and rows that are made as they are written.
pub struct Table<'a> {
    pub columns: Vec<&'static str>,
    pub rows: Box<dyn Iterator<Item = Vec<Cell<'a>>> + 'a>,
}

impl<'a> Table<'a> {
    /// `header` is the column names with commas between them.
    pub fn new(header: &'static str, rows: impl Iterator<Item = Vec<Cell<'a>>> + 'a) -> Self {
        Self { columns: header.split(',').collect(), rows: Box::new(rows) }
    }

    /// RFC 4180.
    pub fn write_csv(self, out: impl Write) -> io::Result<()> {
        self.write_records(true, out)
    }

    /// For a file that has its heading already.
    pub fn append_csv(self, out: impl Write) -> io::Result<()> {
        self.write_records(false, out)
    }

    fn write_records(self, has_heading: bool, out: impl Write) -> io::Result<()> {
        // `csv` would turn a closed pipe into an error of no kind.
        let keep_kind = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut csv = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(out);
        if has_heading {
            csv.write_record(&self.columns).map_err(keep_kind)?;
        }
        for row in self.rows {
            for cell in &row {
                csv.write_field(cell.for_csv().as_bytes()).map_err(keep_kind)?;
            }
            csv.write_record(None::<&[u8]>).map_err(keep_kind)?;
        }
        csv.flush()
    }
}
