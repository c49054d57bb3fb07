//! Reads the lines and the functions that a launch comes from off the thread's stack.
//!
//! Each is known by a hash of its text. A thread sends that text once, before it uses the hash.

use super::files::{self, Owner};
use super::interpreter::{self, Direct, Frame, Stack};
use crate::os::hints::unlikely;
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::thread_state::local::{KNOWN_LINES, Local};
use crate::thread_state::{self, Connect};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use kerntally_collector::base::limits;
use kerntally_collector::base::text::cut_at_character;
use kerntally_collector::event::source::{LineKey, Source};
use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};

/// A thread that knows this many positions, or code objects, forgets them, and reads each again.
const MAX_KNOWN: usize = 32 << 10;

/// A line of a file.
#[derive(Hash)]
pub struct Line {
    pub file: String,
    pub number: u32,
    pub function: String,
}

impl Line {
    pub fn key(&self) -> LineKey {
        LineKey(FixedState::default().hash_one(self) | 1)
    }

    /// Returns false if the record was lost.
    fn send(&self, connect: Connect) -> bool {
        let texts = [&self.file, &self.function];
        let texts = texts.map(|text| cut_at_character(text.as_bytes(), limits::NAME_BYTES));
        let header = RecordHeader {
            wide: self.key().0,
            extra: texts[0].len() as u32,
            ..RecordHeader::with_word(RecordKind::Line, self.number)
        };
        send(connect, header, &texts.concat())
    }
}

fn send(connect: Connect, header: RecordHeader, body: &[u8]) -> bool {
    thread_state::with(connect, |state| state.write(header, body, IfFull::OverflowIfRoom))
        == Some(true)
}

/// What a thread has worked out, and sent.
#[derive(Default)]
struct Known {
    /// By the addresses of a code object and its file's name. Both could go to another code object,
    /// but hardly from a library's to the user's.
    owners: HashMap<(usize, usize), Owner>,
    /// By a hash of what each depends on.
    values: HashMap<u64, u64>,
}

thread_local! {
    static KNOWN: Local<Known, KNOWN_LINES> = Local::default();
}

#[inline(always)]
fn with_known<R>(body: impl FnOnce(&mut Known) -> Option<R>) -> Option<R> {
    // SAFETY: the slot is named after it.
    unsafe { Local::with(&KNOWN, body) }?
}

/// The child has a collector of its own, which has been sent nothing.
pub fn after_fork() {
    with_known(|known| Some(std::mem::take(&mut known.values)));
}

impl Known {
    #[inline(always)]
    fn owner(&mut self, stack: &Stack<Direct>, frame: Frame) -> Option<Owner> {
        let key = (frame.code, stack.file_object(frame)?);
        self.owners.get(&key).copied().or_else(|| self.learn_owner(stack, frame, key))
    }

    #[cold]
    #[inline(never)]
    fn learn_owner(
        &mut self,
        stack: &Stack<Direct>,
        frame: Frame,
        key: (usize, usize),
    ) -> Option<Owner> {
        if self.owners.len() >= MAX_KNOWN {
            self.owners.clear();
        }
        let (file, function) = (stack.file(frame)?.to_string(), stack.function(frame)?.to_string());
        Some(*self.owners.entry(key).or_insert(files::owner(&file, &function)))
    }

    #[inline(always)]
    fn value(&mut self, key: u64, find: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.values.get(&key).copied().or_else(|| self.learn_value(key, find))
    }

    #[cold]
    #[inline(never)]
    fn learn_value(&mut self, key: u64, find: impl FnOnce() -> Option<u64>) -> Option<u64> {
        if self.values.len() >= MAX_KNOWN {
            self.values.clear();
        }
        find().inspect(|&value| _ = self.values.insert(key, value))
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn line(&mut self, connect: Connect, stack: &Stack<Direct>, frame: Frame) -> Option<LineKey> {
        let find = || {
            let (file, function) =
                (stack.file(frame)?.to_string(), stack.function(frame)?.to_string());
            let line = Line { file, number: stack.line(frame)?, function };
            line.send(connect).then(|| line.key().0)
        };
        self.value(stack.position(frame, None)?, find).map(LineKey)
    }
}

/// For a line that is on no stack. `key` is its own.
pub fn use_line(connect: Connect, key: LineKey, line: &Line) -> Option<LineKey> {
    with_known(|known| known.value(key.0, || line.send(connect).then_some(key.0))).map(LineKey)
}

/// How far to read.
#[derive(Clone, Copy, Default)]
pub struct Search {
    /// A node of a backward pass is running, so the frames around that pass do not count.
    pub is_in_node: bool,
    /// The identity of the compiled graph that is running.
    pub graph: Option<u64>,
    pub wants_only_graph: bool,
}

/// What was on the stack.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub source: Source,
    /// The line of the compiled graph's file, and whether the user's line is further in than that.
    pub generated: Option<(u32, bool)>,
}

/// The user's line outside a call of a module or a graph, which cannot change during the call.
#[derive(Default)]
pub struct OuterLine {
    /// The address of the frame that made the call, or 0.
    frame: usize,
    /// Once it has been read.
    line: Cell<Option<LineKey>>,
}

impl OuterLine {
    /// For a call that the innermost frame is making.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub fn here() -> Self {
        Self { frame: interpreter::innermost_frame().unwrap_or(0), line: Cell::new(None) }
    }
}

/// The user's line is the innermost. The library's is the innermost that the user's has called, and
/// a framework's only if there is no other.
///
/// `calls` are those that are running, innermost first. A library's model is tens of frames deep,
/// and they spare reading all of those for each launch.
#[inline]
pub fn read<'a>(
    connect: Connect,
    search: Search,
    calls: impl Iterator<Item = &'a OuterLine> + Clone,
) -> Found {
    let calls = calls.filter(|call| call.frame != 0);
    let read = |known: &mut Known, stack: &Stack<Direct>| {
        let (mut user, mut library, mut framework, mut generated) = (None, None, None, None);
        let (mut graph, mut outer_calls, mut calls_passed) =
            (search.graph, calls.clone().peekable(), 0);
        for frame in stack.frames() {
            match known.owner(stack, frame) {
                Some(Owner::User) if user.is_none() && !search.wants_only_graph => {
                    user = Some(known.line(connect, stack, frame).unwrap_or_default());
                }
                Some(Owner::Library) if user.is_none() => library = library.or(Some(frame)),
                Some(Owner::Framework) if user.is_none() => framework = framework.or(Some(frame)),
                Some(Owner::Generated) if graph.is_some() => {
                    let position = stack.position(frame, graph.take())?;
                    let line = known.value(position, || stack.line(frame).map(u64::from))?;
                    generated = Some((line as u32, user.is_some()));
                }
                Some(Owner::BackwardPass) if search.is_in_node => break,
                _ => {}
            }
            if user.is_none()
                && !search.wants_only_graph
                && let Some(call) = outer_calls.next_if(|call| call.frame == frame.address)
            {
                user = call.line.get().filter(|_| library.is_some() || generated.is_some());
                calls_passed += 1;
            }
            if graph.is_none() && (user.is_some() || search.wants_only_graph) {
                break;
            }
        }
        let user = user.unwrap_or_default();
        for call in calls.take(calls_passed) {
            call.line.set(Some(user));
        }
        let library = library.or(framework).filter(|_| !search.wants_only_graph);
        let library =
            library.and_then(|frame| known.line(connect, stack, frame)).unwrap_or_default();
        Some(Found { source: Source { user, library }, generated })
    };
    interpreter::with_stack(|stack| with_known(|known| read(known, stack))).unwrap_or_default()
}

/// A hash of the user's functions that are on the stack, or 0.
pub fn functions(connect: Connect) -> u64 {
    let read = |known: &mut Known, stack: &Stack<Direct>| {
        let mut names = smallvec::SmallVec::<[_; 16]>::new();
        let mut hasher = FixedState::default().build_hasher();
        for frame in stack.frames().filter(|&it| known.owner(stack, it) == Some(Owner::User)) {
            let name = stack.function(frame)?;
            hasher.write(&name.bytes);
            names.push(name);
        }
        let key = hasher.finish() | 1;
        let find = || {
            let names = names.iter().rev().filter_map(|name| range_name(&name.to_string()));
            let body = names.take(limits::DEPTH).collect::<Vec<_>>().join(&0);
            let header = RecordHeader { wide: key, ..RecordHeader::new(RecordKind::Functions) };
            if body.is_empty() { Some(0) } else { send(connect, header, &body).then_some(key) }
        };
        known.value(key, find)
    };
    interpreter::with_stack(|stack| with_known(|known| read(known, stack))).unwrap_or(0)
}

/// A module's own code and a comprehension get no range.
fn range_name(function: &str) -> Option<Vec<u8>> {
    let is_function = !function.ends_with('>') || function.ends_with("<lambda>");
    let name = function.replace("<locals>.", "").replace('\0', "");
    is_function.then(|| cut_at_character(name.as_bytes(), limits::NAME_BYTES).into())
}

/// Says where the thread's next launch comes from.
#[inline]
pub fn record(connect: Connect, source: Source, functions: u64) {
    if source != Source::default() || functions != 0 {
        let body = [source.user.0, source.library.0, functions].map(u64::to_ne_bytes);
        let (kind, body) = (RecordKind::Source, body.as_flattened());
        thread_state::with_either_shortcut(
            #[inline(always)]
            |state| state.try_write_untimed_fast(kind, body),
        )
        .or_else(|| {
            unlikely();
            thread_state::with(connect, |state| {
                _ = state.write(RecordHeader::new(kind), body, IfFull::Drop)
            })
        });
    }
}
