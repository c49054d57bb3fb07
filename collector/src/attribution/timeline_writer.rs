//! Hands ranges and placed operations to the timeline.

use super::tree::{Node, Path, Tree};
use crate::base::time::{Interval, Nanos};
use crate::event::hardware::SamplerEvent;
use crate::event::{DomainId, Operation, Work};
use crate::files::timeline::{self, Chunk, OnDevice, StoredLaunch, TextId, TimelineEntry};
use crate::profile::{Cause, WHOLE_GRAPH};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;

/// A chunk is what a size limit cuts off at once.
const CHUNK_BYTES: usize = 128 << 10;
/// Past this many bytes, texts are forgotten and written again as they are needed.
const TEXT_BYTES: usize = 8 << 20;
/// What a remembered text or path costs besides its characters.
const ENTRY_BYTES: usize = 64;

/// Encoded entries, and the texts that they can refer to.
#[derive(Default)]
struct Log {
    chunks: Vec<Chunk>,
    texts: HashMap<Box<str>, TextId>,
    /// The path is held so that its address is not used again.
    paths: HashMap<*const Node, (Path, TextId)>,
    text_bytes: usize,
}

impl Log {
    fn write(&mut self, entry: TimelineEntry, slices: u64) {
        if self.chunks.last().is_none_or(|chunk| chunk.size() >= CHUNK_BYTES) {
            self.chunks.push(Chunk::default());
        }
        if let Some(chunk) = self.chunks.last_mut() {
            // Writing to memory cannot fail.
            let _ = postcard::to_io(&entry, &mut chunk.bytes);
            chunk.slices += slices;
        }
    }

    fn text(&mut self, text: &str) -> TextId {
        if let Some(&id) = self.texts.get(text) {
            return id;
        }
        let id = TextId(self.texts.len() as u32);
        self.texts.insert(text.into(), id);
        self.text_bytes += text.len() + ENTRY_BYTES;
        self.write(TimelineEntry::Text(text), 0);
        id
    }

    fn path(&mut self, tree: &Tree, path: &Path) -> TextId {
        let path = path.live();
        if let Some(&(_, id)) = self.paths.get(&Rc::as_ptr(path)) {
            return id;
        }
        let id = self.text(&tree.text_of(path));
        self.paths.insert(Rc::as_ptr(path), (path.clone(), id));
        self.text_bytes += ENTRY_BYTES;
        id
    }
}

/// A handle to a timeline that is being written. Every clone writes to the same log.
#[derive(Clone, Default)]
pub struct TimelineLog(Rc<RefCell<Log>>);

impl TimelineLog {
    fn write(&self, slices: u64, entry: impl FnOnce(&mut Log) -> TimelineEntry<'static>) {
        let log = &mut *self.0.borrow_mut();
        // Only between entries, since one may need several texts.
        if log.text_bytes > TEXT_BYTES {
            *log = Log { chunks: std::mem::take(&mut log.chunks), ..Log::default() };
            log.write(TimelineEntry::ForgetTexts, 0);
        }
        let entry = entry(log);
        log.write(entry, slices);
    }

    pub fn take_chunks(&self) -> Vec<Chunk> {
        std::mem::take(&mut self.0.borrow_mut().chunks)
    }

    pub fn wall_offset(&self, offset_ns: i64) {
        self.write(0, |_| TimelineEntry::WallOffset(offset_ns));
    }

    pub fn thread(&self, thread: u32, name: &[u8]) {
        self.write(0, |log| TimelineEntry::Thread {
            thread,
            name: log.text(&String::from_utf8_lossy(name)),
        });
    }

    pub fn mark(&self, thread: u32, at: Nanos, domain: &str, name: &str) {
        self.write(1, |log| TimelineEntry::Mark {
            thread,
            at,
            name: log.text(&qualified(domain, name)),
        });
    }

    pub fn hardware(&self, event: SamplerEvent) {
        self.write(0, |_| TimelineEntry::Hardware(event));
    }

    pub fn gauge(&self, thread: u32, at: Nanos, name: &str, value: f64) {
        self.write(0, |log| TimelineEntry::Gauge { thread, at, name: log.text(name), value });
    }

    pub fn operation(
        &self,
        tree: &Tree,
        path: &Path,
        launch: Option<StoredLaunch>,
        operation: &Operation,
        time: Interval,
    ) {
        self.write(1, |log| TimelineEntry::Operation {
            work: match operation.work {
                Work::Kernel { name, .. } => timeline::StoredWork::Kernel(log.text(name)),
                Work::Graph => timeline::StoredWork::Kernel(log.text(WHOLE_GRAPH)),
                Work::Transfer { kind, bytes, .. } => timeline::StoredWork::Transfer(kind, bytes),
            },
            path: log.path(tree, path),
            stream: operation.stream,
            on: on_device(operation.device, time),
            launch,
        });
    }

    pub fn idle(&self, tree: &Tree, path: &Path, cause: Cause, device: u32, time: Interval) {
        self.write(0, |log| TimelineEntry::Idle {
            cause: log.text(cause.name()),
            path: log.path(tree, path),
            on: on_device(device, time),
        });
    }

    pub fn step(&self, series: u64, number: u64, device: u32, time: Interval) {
        self.write(0, |_| TimelineEntry::Step { series, number, on: on_device(device, time) });
    }

    /// A range keeps the name that it was given here, even once its row has folded.
    pub fn range(&self, tree: &Tree, domain: DomainId, name: &[u8]) -> Rc<TimelineRange> {
        let domain = tree.domain(domain);
        let name = qualified(domain, &String::from_utf8_lossy(name));
        Rc::new(TimelineRange { timeline: self.clone(), name, domain_bytes: domain.len() })
    }
}

fn qualified(domain: &str, name: &str) -> String {
    if domain.is_empty() { name.into() } else { format!("{domain}:{name}") }
}

fn on_device(device: u32, time: Interval) -> OnDevice {
    OnDevice { device, start: time.start, length: time.length() }
}

/// A range as the timeline names it.
pub struct TimelineRange {
    timeline: TimelineLog,
    /// It starts with the domain.
    name: String,
    domain_bytes: usize,
}

impl TimelineRange {
    pub fn begin(&self, serial: u64, thread: u32, at: Nanos, is_start_end: bool) {
        self.timeline.write(1, |log| {
            let stack = (!is_start_end).then(|| log.text(&self.name[..self.domain_bytes]));
            TimelineEntry::Begin { serial, thread, at, name: log.text(&self.name), stack }
        });
    }

    pub fn end(&self, serial: u64, at: Option<Nanos>) {
        self.timeline.write(0, |_| TimelineEntry::End { serial, at });
    }
}

/// One call's time on each device.
pub struct TimelineProjection {
    range: Rc<TimelineRange>,
    hulls: SmallVec<[(u32, Interval); 1]>,
}

impl TimelineProjection {
    pub fn new(range: Rc<TimelineRange>) -> Box<Self> {
        Box::new(Self { range, hulls: SmallVec::new() })
    }

    pub fn add(&mut self, device: u32, time: Interval) {
        match self.hulls.iter_mut().find(|entry| entry.0 == device) {
            Some((_, hull)) => *hull = hull.hull(time),
            None => self.hulls.push((device, time)),
        }
    }

    pub fn finish(&self, opened_in: &Path) {
        for &(device, hull) in &self.hulls {
            self.range.timeline.write(1, |log| TimelineEntry::Projection {
                name: log.text(&self.range.name),
                depth: opened_in.depth(),
                on: on_device(device, hull),
            });
        }
    }
}
