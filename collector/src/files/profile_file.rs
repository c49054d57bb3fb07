//! `profile.tally`.
//!
//! ```text
//! file  "KRNTALLY"  version:u32  section...  (the last section is END)
//! ```
//!
//! A section's plain bytes are a run of postcard-encoded entries. A reader skips tags that it does
//! not know, so new data goes in new sections and the version changes only if an existing one must.
//! The types that entries are made of are therefore frozen: do not add, remove or reorder their
//! fields or variants.

use super::section::{self, Header, Tag};
use crate::base::stats::Distribution;
use crate::event::Transfer;
use crate::profile::{
    CallKey, Calls, Cause, CounterKey, IdleKey, IdleSum, KernelKey, Label, Line, LineSum, Lines,
    NameId, Process, Profile, RangeId, Row, Sampled, Slowest, Stratum, Totals, Transfers,
};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::hash::Hash;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub const FILE_NAME: &str = "profile.tally";
pub const VERSION: u32 = 1;
/// The same format, under a name that a merge of the folder around it does not count again.
pub const SNAPSHOT_NAME: &str = "snapshot.tally";
const MAGIC: &[u8; 8] = b"KRNTALLY";

/// `Process` as JSON.
const PROCESSES: Tag = *b"PROC";
const NAMES: Tag = *b"NAME";
/// Parent, label, calls, inferred kernels.
const ROWS: Tag = *b"ROWS";
// Row, key and value for each of the maps in `Totals`.
const KERNELS: Tag = *b"KERN";
const OVERLAPPED: Tag = *b"OVLP";
const CALLS_WITH_KERNEL: Tag = *b"CWKN";
const TRANSFERS: Tag = *b"XFER";
/// The transfers that are migrations.
const MIGRATIONS: Tag = *b"MIGR";
const HOST_MEMORY: Tag = *b"HMEM";
const API: Tag = *b"CAPI";
const MARKS: Tag = *b"MARK";
const SAMPLED: Tag = *b"STRA";
/// What the first release wrote in its place, with no shapes.
const SAMPLED_WITHOUT_SHAPES: Tag = *b"SMPL";
const GAUGES: Tag = *b"GAUG";
const HARDWARE: Tag = *b"HWRD";
const COUNTERS: Tag = *b"CNTR";
// Key and value for the two maps in `WholeRun`.
const RUN_HARDWARE: Tag = *b"HRUN";
const BOARDS: Tag = *b"HBRD";
/// Each line of Python once.
const LINES: Tag = *b"LINE";
/// Row, the indices of the user's line and the library's among those, and their sum.
const LINE_SUMS: Tag = *b"LSUM";
/// Row or none, device, cause, the index of a line, and their sum.
const IDLE: Tag = *b"IDLE";
/// Row and its slowest calls.
const SLOWEST: Tag = *b"SLOW";
/// Row and its estimated host time.
const ESTIMATED_HOST: Tag = *b"EHST";
const END: Tag = *b"END.";

/// The most that a file may take on disk, and the most that its sections may expand to.
const MAX_BYTES: usize = 256 << 20;
/// The most memory that a file's entries may need.
const MAX_MEMORY: usize = 1 << 30;
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_JSON_BYTES: usize = 4 << 20;
/// Up to this size a real profile is far below the limits above, and its writer does not check.
const SURELY_READABLE_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 512;
/// The least that a `BTreeMap` with an entry takes.
const TREE_NODE_BYTES: usize = 512;
const REPEATED: &str = "an entry is repeated";

/// Why a stored file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("not a kerntally profile")]
    NotAProfile,
    #[error(
        "it has format version {0} and this kerntally reads version {VERSION}; upgrade kerntally"
    )]
    Newer(u32),
    #[error("the file is cut short")]
    CutShort,
    #[error("the file is damaged: {0}")]
    Damaged(&'static str),
    #[error("the file is larger than any that kerntally writes")]
    TooLarge,
}

pub fn encode(profile: &Profile) -> io::Result<Vec<u8>> {
    let mut file = [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat();
    let processes: Result<Vec<_>, _> =
        profile.processes.iter().map(serde_json::to_string).collect();
    write_section(&mut file, PROCESSES, processes?)?;
    write_section(&mut file, NAMES, &profile.names)?;
    let rows = profile.rows.iter();
    let rows =
        rows.map(|row| (row.parent, &row.label, &row.totals.calls, row.totals.inferred_kernels));
    write_section(&mut file, ROWS, rows)?;
    write_section(&mut file, KERNELS, details(profile, |totals| &totals.kernels))?;
    write_section(
        &mut file,
        CALLS_WITH_KERNEL,
        details(profile, |totals| &totals.calls_with_kernel),
    )?;
    write_section(&mut file, OVERLAPPED, details(profile, |totals| &totals.overlapped))?;
    for tag in [TRANSFERS, MIGRATIONS] {
        let is_here = |kind| matches!(kind, &Transfer::Migration(..)) == (tag == MIGRATIONS);
        let transfers = details(profile, |totals| &totals.transfers);
        write_section(&mut file, tag, transfers.filter(|entry| is_here(entry.1)))?;
    }
    write_section(&mut file, HOST_MEMORY, details(profile, |totals| &totals.host_memory))?;
    write_section(&mut file, API, details(profile, |totals| &totals.api))?;
    write_section(&mut file, MARKS, details(profile, |totals| &totals.marks))?;
    write_section(
        &mut file,
        SLOWEST,
        profile.ids().map(|id| (id, &profile.row(id).totals.slowest)),
    )?;
    write_section(&mut file, SAMPLED, details(profile, |totals| &totals.sampled))?;
    let estimated = profile.ids().map(|id| (id, profile.row(id).totals.calls.estimated_host_ns));
    write_section(&mut file, ESTIMATED_HOST, estimated.filter(|entry| entry.1 > 0))?;
    write_section(&mut file, GAUGES, details(profile, |totals| &totals.gauges))?;
    write_section(&mut file, HARDWARE, details(profile, |totals| &totals.hardware))?;
    write_section(&mut file, COUNTERS, details(profile, |totals| &totals.counters))?;
    write_lines(&mut file, profile)?;
    write_section(&mut file, RUN_HARDWARE, &profile.whole_run.usage)?;
    write_section(&mut file, BOARDS, &profile.whole_run.boards)?;
    write_section(&mut file, END, [(); 0])?;
    // It must not replace a file that can be read.
    if file.len() > SURELY_READABLE_BYTES && decode(&file).is_err() {
        return Err(io::Error::other("the profile has grown too large; fold or filter its ranges"));
    }
    Ok(file)
}

/// With the sections that refer to them.
fn write_lines(file: &mut Vec<u8>, profile: &Profile) -> io::Result<()> {
    let mut table = IndexSet::<&Line, RandomState>::default();
    let sums = details(profile, |totals| &totals.lines).map(|(id, lines, sum)| {
        let both = [&lines.user, &lines.library];
        (id, both.map(|line| line.as_deref().map(|line| table.insert_full(line).0)), sum)
    });
    let sums = Vec::from_iter(sums);
    let inside = details(profile, |totals| &totals.idle).map(|(id, key, sum)| (Some(id), key, sum));
    let outside = profile.idle_outside.iter().map(|(key, sum)| (None, key, sum));
    let idle = Vec::from_iter(inside.chain(outside).map(|(id, key, sum)| {
        (id, key.device, key.cause, key.line.as_deref().map(|line| table.insert_full(line).0), sum)
    }));
    write_section(file, LINES, table)?;
    write_section(file, LINE_SUMS, sums)?;
    write_section(file, IDLE, idle)
}

fn details<'a, K: 'a, V: 'a>(
    profile: &'a Profile,
    table: fn(&Totals) -> &HashMap<K, V>,
) -> impl Iterator<Item = (RangeId, &'a K, &'a V)> {
    let entries = move |id| table(&profile.row(id).totals).iter().map(move |(k, v)| (id, k, v));
    profile.ids().flat_map(entries)
}

fn write_section(
    file: &mut Vec<u8>,
    tag: Tag,
    entries: impl IntoIterator<Item: Serialize>,
) -> io::Result<()> {
    let mut plain = Vec::new();
    for entry in entries {
        plain = postcard::to_extend(&entry, plain).map_err(io::Error::other)?;
    }
    section::write(file, tag, &plain)
}

pub fn read(path: &Path) -> Result<Profile, ReadError> {
    // Opening a pipe would wait for a writer.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(ReadError::NotAProfile);
    }
    if metadata.len() > MAX_BYTES as u64 {
        return Err(ReadError::TooLarge);
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    std::fs::File::open(path)?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    decode(&bytes)
}

/// Refuses anything that would break what [`Profile`] promises, so that no view has to check.
pub fn decode(bytes: &[u8]) -> Result<Profile, ReadError> {
    let mut rest = match bytes.strip_prefix(MAGIC) {
        Some(rest) => rest,
        None if MAGIC.starts_with(bytes) => return Err(ReadError::CutShort),
        None => return Err(ReadError::NotAProfile),
    };
    match u32::from_le_bytes(take(&mut rest)?) {
        VERSION => {}
        0 => return Err(ReadError::Damaged("its version is 0")),
        newer => return Err(ReadError::Newer(newer)),
    }

    let mut reader = ProfileReader::default();
    let mut expanded = 0;
    loop {
        let header = Header(take(&mut rest)?);
        let block = rest.split_off(..header.stored_bytes()).ok_or(ReadError::CutShort)?;
        check(header.matches(block), "a checksum does not match")?;
        if header.tag() == END {
            check(!reader.profile.processes.is_empty(), "it names no process")?;
            return Ok(reader.profile);
        }
        expanded += header.plain_bytes();
        if expanded > MAX_BYTES {
            return Err(ReadError::TooLarge);
        }
        let plain = header.expand(block).ok_or(ReadError::Damaged("a section does not expand"))?;
        reader.section(header.tag(), &plain)?;
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], ReadError> {
    let (word, rest) = bytes.split_first_chunk().ok_or(ReadError::CutShort)?;
    *bytes = rest;
    Ok(*word)
}

fn check(holds: bool, otherwise: &'static str) -> Result<(), ReadError> {
    if holds { Ok(()) } else { Err(ReadError::Damaged(otherwise)) }
}

/// A profile that is being decoded, within a limit on its memory.
#[derive(Default)]
struct ProfileReader {
    profile: Profile,
    lines: Vec<Arc<Line>>,
    memory: usize,
}

impl ProfileReader {
    fn section(&mut self, tag: Tag, bytes: &[u8]) -> Result<(), ReadError> {
        match tag {
            // Three bytes of JSON can stand for a whole device.
            PROCESSES if bytes.len() > MAX_JSON_BYTES || !self.profile.processes.is_empty() => {
                Err(ReadError::TooLarge)
            }
            PROCESSES => self.entries(bytes, size_of::<Process>(), |profile, json: String| {
                let mut process: Process = serde_json::from_str(&json)
                    .or(Err(ReadError::Damaged("a process is unreadable")))?;
                process.mask_secrets();
                profile.processes.push(process);
                Ok(())
            }),
            NAMES => self.entries(bytes, size_of::<String>(), |profile, name| {
                profile.names.push(name);
                Ok(())
            }),
            ROWS => self.entries(bytes, size_of::<Row>(), add_row),
            KERNELS => self.details(
                bytes,
                |totals| &mut totals.kernels,
                |key: &KernelKey| Some(key.name),
                Distribution::is_consistent,
            ),
            OVERLAPPED => self.details(
                bytes,
                |totals| &mut totals.overlapped,
                |key: &KernelKey| Some(key.name),
                Distribution::is_consistent,
            ),
            CALLS_WITH_KERNEL => self.details(
                bytes,
                |totals| &mut totals.calls_with_kernel,
                |key: &CallKey| Some(key.name),
                |_| true,
            ),
            TRANSFERS | MIGRATIONS => self.details(
                bytes,
                |totals| &mut totals.transfers,
                |_| None,
                |t: &Transfers| t.durations.is_consistent() && t.bytes.is_consistent(),
            ),
            API => {
                self.details(bytes, |totals| &mut totals.api, |_| None, Distribution::is_consistent)
            }
            HOST_MEMORY => {
                self.details(bytes, |totals| &mut totals.host_memory, |_| None, |_| true)
            }
            MARKS => self.details(bytes, |totals| &mut totals.marks, |_| None, |_| true),
            GAUGES => self.details(bytes, |totals| &mut totals.gauges, |_| None, |_| true),
            HARDWARE => self.details(bytes, |totals| &mut totals.hardware, |_| None, |_| true),
            COUNTERS => self.details(
                bytes,
                |totals| &mut totals.counters,
                |key: &CounterKey| Some(key.name),
                |_| true,
            ),
            RUN_HARDWARE => self.entries(bytes, TREE_NODE_BYTES, |profile, (sensor, usage)| {
                check(profile.whole_run.usage.insert(sensor, usage).is_none(), REPEATED)
            }),
            BOARDS => self.entries(bytes, TREE_NODE_BYTES, |profile, (uuid, board)| {
                check(profile.whole_run.boards.insert(uuid, board).is_none(), REPEATED)
            }),
            SAMPLED => self.details(
                bytes,
                |totals| &mut totals.sampled,
                |&name| Some(name),
                Sampled::is_consistent,
            ),
            SAMPLED_WITHOUT_SHAPES => {
                self.entries(bytes, size_of::<Stratum>(), |profile, (id, name, stored)| {
                    let sampled = Sampled::of_one_stratum(stored);
                    check(NameId::index(name) < profile.names.len(), "an entry has no name")?;
                    check(sampled.is_consistent(), "statistics contradict themselves")?;
                    check(row(profile, id)?.sampled.insert(name, sampled).is_none(), REPEATED)
                })
            }
            LINES | LINE_SUMS | IDLE => self.lines(tag, bytes),
            SLOWEST => self.entries(bytes, 0, |profile, (id, slowest): (_, Slowest)| {
                check(slowest.is_consistent(), "a row has too many slowest calls")?;
                row(profile, id).map(|totals| totals.slowest = slowest)
            }),
            ESTIMATED_HOST => self.entries(bytes, 0, |profile, (id, ns)| {
                row(profile, id).map(|totals| totals.calls.estimated_host_ns = ns)
            }),
            _ => Ok(()),
        }
    }

    fn lines(&mut self, tag: Tag, bytes: &[u8]) -> Result<(), ReadError> {
        let mut table = std::mem::take(&mut self.lines);
        if tag == LINES {
            self.entries(bytes, size_of::<Line>(), |_, line| {
                table.push(Arc::new(line));
                Ok(())
            })?;
        } else if tag == IDLE {
            type Entry = (Option<RangeId>, u32, Cause, Option<usize>, IdleSum);
            self.entries(
                bytes,
                size_of::<Entry>(),
                |profile, (id, device, cause, line, sum): Entry| {
                    check(line.is_none_or(|it| it < table.len()), "an entry has no line")?;
                    let key =
                        IdleKey { device, cause, line: line.map(|index| table[index].clone()) };
                    let times = match id {
                        Some(id) => &mut row(profile, id)?.idle,
                        None => &mut profile.idle_outside,
                    };
                    check(times.insert(key, sum).is_none(), REPEATED)
                },
            )?;
        } else {
            let size = size_of::<(Lines, LineSum)>();
            self.entries(bytes, size, |profile, (id, both, sum): (_, [Option<usize>; 2], _)| {
                check(both.iter().flatten().all(|&it| it < table.len()), "an entry has no line")?;
                let [user, library] = both.map(|index| index.map(|index| table[index].clone()));
                check(
                    row(profile, id)?.lines.insert(Lines { user, library }, sum).is_none(),
                    REPEATED,
                )
            })?;
        }
        self.lines = table;
        Ok(())
    }

    fn entries<T: DeserializeOwned>(
        &mut self,
        mut bytes: &[u8],
        size_in_memory: usize,
        mut add: impl FnMut(&mut Profile, T) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        while !bytes.is_empty() {
            let window = &bytes[..bytes.len().min(MAX_ENTRY_BYTES)];
            let (entry, rest) = postcard::take_from_bytes(window)
                .or(Err(ReadError::Damaged("an entry is unreadable")))?;
            let used = window.len() - rest.len();
            bytes = &bytes[used..];
            // A two-byte bin grows to sixteen, and a collection may be half empty.
            self.memory += 8 * used + 2 * size_in_memory;
            if self.memory > MAX_MEMORY {
                return Err(ReadError::TooLarge);
            }
            add(&mut self.profile, entry)?;
        }
        Ok(())
    }

    fn details<K: DeserializeOwned + Eq + Hash, V: DeserializeOwned>(
        &mut self,
        bytes: &[u8],
        table: fn(&mut Totals) -> &mut HashMap<K, V>,
        name_of: fn(&K) -> Option<NameId>,
        is_consistent: fn(&V) -> bool,
    ) -> Result<(), ReadError> {
        self.entries(bytes, size_of::<(K, V)>(), |profile, (id, key, value): (RangeId, K, V)| {
            let name_exists = name_of(&key).is_none_or(|name| name.index() < profile.names.len());
            check(name_exists, "an entry has no name")?;
            check(is_consistent(&value), "statistics contradict themselves")?;
            check(table(row(profile, id)?).insert(key, value).is_none(), REPEATED)
        })
    }
}

fn row(profile: &mut Profile, id: RangeId) -> Result<&mut Totals, ReadError> {
    let row = profile.rows.get_mut(id.index());
    Ok(&mut row.ok_or(ReadError::Damaged("an entry has no row"))?.totals)
}

fn add_row(
    profile: &mut Profile,
    (parent, label, calls, inferred_kernels): (Option<RangeId>, Label, Calls, u64),
) -> Result<(), ReadError> {
    if let Some(parent) = parent {
        check(parent.index() < profile.rows.len(), "a row comes before its parent")?;
        check(profile.depth(parent) < MAX_DEPTH, "a path is too deep")?;
    }
    let distributions = [&calls.host, &calls.gpu, &calls.span, &calls.projection.span];
    check(distributions.iter().all(|d| d.is_consistent()), "statistics contradict themselves")?;
    let totals = Totals { calls, inferred_kernels, ..Totals::default() };
    profile.rows.push(Row { parent, label, totals });
    Ok(())
}
