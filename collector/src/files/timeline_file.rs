//! `timeline.tally`, which is only ever appended to, so that whatever is there can be read.
//!
//! ```text
//! file  "KRNTIMEL"  version:u32  section...
//! ```
//!
//! A section tagged `ENTR` is a run of postcard-encoded [`TimelineEntry`]s. A reader skips other
//! tags.

use super::profile_file::ReadError;
use super::section::{self, Header, Tag};
use super::timeline::{Chunk, TimelineEntry};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

pub const FILE_NAME: &str = "timeline.tally";
/// In the same format, with only the samples and gauges of a process whose kernels another tool
/// has.
pub const SAMPLES_NAME: &str = "samples.tally";
const MAGIC: &[u8; 8] = b"KRNTIMEL";
const VERSION: u32 = 1;
const ENTRIES: Tag = *b"ENTR";
/// Far more than a chunk ever holds.
const MAX_SECTION_BYTES: usize = 16 << 20;

/// Appends chunks to a timeline, up to a size. Later entries refer to earlier ones, so the first
/// chunk that is lost ends the timeline.
pub struct Writer {
    path: PathBuf,
    /// What a warning says of a loss.
    pub consequence: &'static str,
    limit: u64,
    written: u64,
    has_ended: bool,
    pub written_slices: u64,
}

impl Writer {
    pub fn new(folder: &Path, limit: u64) -> Self {
        Self::at(
            folder.join(FILE_NAME),
            "the timeline ends early, and the totals are not affected",
            limit,
        )
    }

    pub fn of_samples(folder: &Path, limit: u64) -> Self {
        Self::at(
            folder.join(SAMPLES_NAME),
            "an import will lack the later samples and gauges",
            limit,
        )
    }

    fn at(path: PathBuf, consequence: &'static str, limit: u64) -> Self {
        Self { path, consequence, limit, written: 0, has_ended: false, written_slices: 0 }
    }

    /// Only the first failure is returned, as a warning.
    pub fn append(&mut self, chunk: &Chunk) -> Result<(), String> {
        if self.has_ended {
            return Ok(());
        }
        self.write(chunk).map_err(|error| {
            self.has_ended = true;
            format!("{}: {error}", self.consequence)
        })
    }

    fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let (mut bytes, is_new) = (Vec::new(), self.written == 0);
        if is_new {
            bytes.extend([MAGIC.as_slice(), &VERSION.to_le_bytes()].concat());
            self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        }
        section::write(&mut bytes, ENTRIES, &chunk.bytes)?;
        if self.written + bytes.len() as u64 > self.limit {
            return Err(io::Error::other("it has reached --timeline-size"));
        }
        // Opened each time, since a program may close descriptors that it does not know.
        let mut options = File::options();
        options.write(true).create(is_new).truncate(is_new).append(!is_new);
        options.open(&self.path).and_then(|mut file| file.write_all(&bytes)).map_err(|error| {
            io::Error::other(format!("cannot write {}: {error}", self.path.display()))
        })?;
        self.written += bytes.len() as u64;
        self.written_slices += chunk.slices;
        Ok(())
    }
}

/// Reads a timeline a section at a time.
pub struct Reader {
    file: BufReader<File>,
    section: Vec<u8>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let foreign = || io::Error::other("not a kerntally timeline").into();
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(foreign());
        }
        let mut reader = Self { file: BufReader::new(File::open(path)?), section: Vec::new() };
        if reader.read::<8>()? != *MAGIC {
            return Err(foreign());
        }
        match u32::from_le_bytes(reader.read()?) {
            VERSION => Ok(reader),
            other => Err(ReadError::Newer(other)),
        }
    }

    fn read<const N: usize>(&mut self) -> Result<[u8; N], ReadError> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), ReadError> {
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => ReadError::CutShort,
            _ => error.into(),
        })
    }

    /// The next section's entries and the bytes that it took, or `None` at the end of the file.
    pub fn next_section(&mut self) -> Result<Option<(Vec<TimelineEntry<'_>>, u64)>, ReadError> {
        if self.file.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let header = Header(self.read()?);
        if header.stored_bytes().max(header.plain_bytes()) > MAX_SECTION_BYTES {
            return Err(ReadError::Damaged("a section is too large"));
        }
        let mut block = vec![0; header.stored_bytes()];
        self.fill(&mut block)?;
        let plain = header.matches(&block).then(|| header.expand(&block)).flatten();
        self.section = plain.ok_or(ReadError::Damaged("a checksum does not match"))?;

        let (mut entries, mut rest) = (Vec::new(), self.section.as_slice());
        while header.tag() == ENTRIES && !rest.is_empty() {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest)
                .or(Err(ReadError::Damaged("an entry is unreadable")))?;
            entries.push(entry);
        }
        Ok(Some((entries, (section::HEADER_BYTES + block.len()) as u64)))
    }
}
