//! The lines and the functions of a Python program, by the keys that its launches give.

use super::tree::{Path, Step, Tree};
use crate::base::limits;
use crate::base::secrets::Masker;
use crate::base::text::cut_at_character;
use crate::event::source::{LineKey, Source};
use crate::profile::{Line, Lines, RowKind};
use foldhash::HashMap;
use std::cell::LazyCell;
use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

/// A longer line is cut, and a larger file is not read.
const MAX_TEXT_BYTES: usize = 200;
const MAX_FILE_BYTES: u64 = 4 << 20;
const RECENT_FILES: usize = 3;
/// What an entry of either table costs besides its text.
const ENTRY_BYTES: usize = 160;
/// Stands for functions whose record may have been dropped. A program's keys are odd.
const LOST_FUNCTIONS: u64 = 2;

/// Both tables. A key that is not in its table came after that was full, or its record was lost.
#[derive(Default)]
pub struct CodeTables {
    lines: HashMap<LineKey, Arc<Line>>,
    line_bytes: usize,
    /// With a zero between two names.
    functions: HashMap<u64, Box<[u8]>>,
    function_bytes: usize,
    files: RecentFiles,
    masker: LazyCell<Masker>,
    pub over_limit: u64,
}

/// The files that were read last, newest first. They are read during the run, since the report may
/// be made elsewhere or after an edit.
#[derive(Default)]
struct RecentFiles(VecDeque<(FileVersion, Vec<Box<[u8]>>)>);

/// A file's name, size and time of change.
type FileVersion = (String, u64, Option<SystemTime>);

impl RecentFiles {
    fn line(&mut self, file: &str, number: u32) -> Option<&[u8]> {
        // Opening a pipe would wait for a writer.
        let about =
            fs::metadata(file).ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
        let version = (file.to_owned(), about.len(), about.modified().ok());
        let known = self.0.iter().position(|it| it.0 == version).and_then(|it| self.0.remove(it));
        let read =
            || Some(fs::read(file).ok()?.split(|&byte| byte == b'\n').map(Box::from).collect());
        self.0.push_front(known.or_else(|| Some((version, read()?)))?);
        self.0.truncate(RECENT_FILES);
        self.0[0].1.get(number.checked_sub(1)? as usize).map(|line| &**line)
    }
}

impl CodeTables {
    pub fn add_line(&mut self, key: LineKey, file: &[u8], number: u32, function: &[u8]) {
        if self.line_bytes >= limits::CODE_BYTES || self.lines.contains_key(&key) {
            return;
        }
        let [file, function] = [file, function].map(|it| String::from_utf8_lossy(it).into_owned());
        let text = self.files.line(&file, number).unwrap_or_default();
        let text = String::from_utf8_lossy(cut_at_character(text, limits::NAME_BYTES));
        let text = self.masker.text(text.trim_start_matches('\u{feff}').trim());
        let text =
            String::from_utf8_lossy(cut_at_character(text.as_bytes(), MAX_TEXT_BYTES)).into_owned();
        self.line_bytes += file.len() + function.len() + text.len() + ENTRY_BYTES;
        self.lines.insert(key, Arc::new(Line { file, number, function, text }));
    }

    pub fn add_functions(&mut self, key: u64, names: &[u8]) {
        if self.function_bytes < limits::CODE_BYTES
            && self.functions.insert(key, names.into()).is_none()
        {
            self.function_bytes += names.len() + ENTRY_BYTES;
        }
    }

    pub fn line(&self, key: LineKey) -> Option<&Arc<Line>> {
        self.lines.get(&key)
    }

    pub fn lines(&mut self, source: Source) -> Lines {
        let [user, library] = [source.user, source.library].map(|key| {
            (key != LineKey::default()).then(|| {
                self.lines.get(&key).cloned().unwrap_or_else(|| {
                    self.over_limit += 1;
                    Line::other()
                })
            })
        });
        Lines { user, library }
    }

    /// The key for a launch that follows dropped events and gives none of its own.
    pub fn functions_after_gap(&self) -> u64 {
        if self.functions.is_empty() { 0 } else { LOST_FUNCTIONS }
    }

    /// The row of those functions under `path`. They have no calls, since only launches show them.
    pub fn path_of(&mut self, tree: &mut Tree, path: Path, functions: u64) -> Path {
        if functions == LOST_FUNCTIONS {
            return tree.child(&path, Step::of_kind(RowKind::Lost));
        }
        let Some(names) = self.functions.get(&functions) else {
            self.over_limit += 1;
            return tree.child(&path, Step::of_kind(RowKind::Other));
        };
        names.split(|&byte| byte == 0).fold(path, |path, name| {
            tree.child(&path, Step { kind: RowKind::Range, domain: Default::default(), name })
        })
    }
}
