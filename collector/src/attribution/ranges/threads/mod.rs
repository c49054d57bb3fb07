//! The program's threads and the ranges open on each.

mod inherit;
mod tasks;

use super::open_range::{Closed, OpenRange};
use super::stack::{Popped, Stack};
use super::start::RangeStart;
use crate::attribution::timeline_writer::TimelineLog;
use crate::attribution::tree::{Path, Step, Tree};
use crate::base::limits;
use crate::base::time::Nanos;
use crate::event::source::Source;
use crate::event::{Annotation, DomainId, HELPER_PREFIX, StackAfterGap, StartId, ThreadId};
use crate::profile::{Counts, Row, RowKind};
use crate::settings::Inherit;
use foldhash::{HashMap, HashSet};
use inherit::Owners;

/// One thread of the program.
#[derive(Default)]
struct Thread {
    stack: Stack,
    os_id: u32,
    is_helper: bool,
    last_owner: Option<ThreadId>,
    launches: u64,
    has_had_ranges: bool,
    /// The lines and the functions that its next launch comes from.
    code: (Source, u64),
    /// It is kept only until its start/end ranges have ended.
    has_exited: bool,
}

/// A start/end range that has not ended.
enum Started {
    Kept { thread: ThreadId, serial: u64 },
    LeftOut,
}

/// All threads, and the start/end ranges, which any of them may end.
pub struct Threads {
    threads: HashMap<ThreadId, Thread>,
    started: HashMap<StartId, Started>,
    /// The followed ranges that are on no thread, by serial.
    suspended: HashMap<u64, OpenRange>,
    /// The threads that those last ran on, and how many did on each.
    suspenders: HashMap<ThreadId, u32>,
    /// The threads that have a stand-in for each, by serial.
    heirs: HashMap<u64, HashSet<ThreadId>>,
    /// The threads that have a start/end range open.
    starters: HashSet<ThreadId>,
    /// Start/end ranges beyond the limit, whose ends are not the program's mistake.
    forgotten_starts: u64,
    /// The serial of the newest range.
    pub opened: u64,
    is_recording: bool,
    /// Kernel timing is off for a budget.
    pub is_in_gap: bool,
    inherit: Inherit,
    has_helpers: bool,
    has_code: bool,
    owners: Owners,
    timeline: Option<TimelineLog>,
    /// The counts that concern ranges.
    pub counts: Counts,
}

fn step(annotation: Annotation<'_>) -> Step<'_> {
    Step { kind: RowKind::Range, domain: annotation.domain, name: annotation.name }
}

impl Threads {
    pub fn new(inherit: Inherit, is_recording: bool, timeline: Option<TimelineLog>) -> Self {
        Self {
            threads: HashMap::default(),
            started: HashMap::default(),
            suspended: HashMap::default(),
            suspenders: HashMap::default(),
            heirs: HashMap::default(),
            starters: HashSet::default(),
            forgotten_starts: 0,
            opened: 0,
            is_recording,
            is_in_gap: false,
            inherit,
            has_helpers: false,
            has_code: false,
            owners: Owners::default(),
            timeline,
            counts: Counts::default(),
        }
    }

    #[inline]
    fn thread(&mut self, thread: ThreadId) -> &mut Thread {
        self.threads.entry(thread).or_default()
    }

    pub fn begin(&mut self, thread: ThreadId, os_id: u32, name: &[u8]) {
        if let Some(timeline) = &self.timeline {
            timeline.thread(os_id, name);
        }
        let is_helper = self.is_helpers(name);
        self.threads.insert(thread, Thread { os_id, is_helper, ..Thread::default() });
    }

    fn is_helpers(&mut self, name: &[u8]) -> bool {
        let is_helpers =
            self.inherit != Inherit::None && name.starts_with(HELPER_PREFIX.as_bytes());
        self.has_helpers |= is_helpers;
        is_helpers
    }

    pub fn os_id(&self, thread: ThreadId) -> u32 {
        self.threads.get(&thread).map_or(0, |state| state.os_id)
    }

    /// A helper stays one, whatever it is called later.
    pub fn name(&mut self, os_id: u32, name: &[u8]) {
        if let Some(timeline) = &self.timeline {
            timeline.thread(os_id, name);
        }
        if self.is_helpers(name) {
            let named =
                self.threads.values_mut().filter(|state| state.os_id == os_id && !state.has_exited);
            for state in named {
                state.is_helper = true;
            }
        }
    }

    /// Readies the thread's stack for a new range.
    #[inline]
    fn range_start(
        &mut self,
        tree: &mut Tree,
        thread: ThreadId,
        at: Nanos,
        payload: Option<f64>,
    ) -> (&mut Stack, RangeStart) {
        self.opened += 1;
        let (at, serial, is_in_gap) =
            (self.is_recording.then_some(at), self.opened, self.is_in_gap);
        if self.has_helpers && self.thread(thread).is_helper {
            self.follow_last_owner(tree, thread);
        }
        let state = self.thread(thread);
        state.has_had_ranges = true;
        (
            &mut state.stack,
            RangeStart {
                at,
                serial,
                payload,
                thread: state.os_id,
                is_in_gap,
                ..Default::default()
            },
        )
    }

    #[inline]
    fn trace_newest(&mut self, tree: &Tree, thread: ThreadId, step: Step) {
        if let Some(timeline) = &self.timeline {
            let range = timeline.range(tree, step.domain, step.name);
            self.thread(thread).stack.trace_newest(range);
        }
    }

    /// A pop in the domain `popped_in` closes it.
    pub fn push(
        &mut self,
        tree: &mut Tree,
        thread: ThreadId,
        at: Nanos,
        range: Annotation,
        popped_in: DomainId,
    ) {
        let (stack, start) = self.range_start(tree, thread, at, range.payload);
        if stack.push(tree, popped_in, step(range), start) {
            self.trace_newest(tree, thread, step(range));
        } else {
            self.counts.too_deep += 1;
        }
    }

    pub fn depth(&mut self, thread: ThreadId, domain: DomainId) -> u64 {
        self.thread(thread).stack.depth(domain)
    }

    pub fn newest(&mut self, thread: ThreadId) -> Option<&mut OpenRange> {
        self.thread(thread).stack.newest()
    }

    pub fn pop(&mut self, thread: ThreadId, at: Nanos, domain: DomainId) -> Option<Closed> {
        match self.thread(thread).stack.pop(domain, Some(at)) {
            Popped::Range(closed) => return Some(closed),
            Popped::NotKept => {}
            Popped::Nothing => self.counts.unbalanced_pops += 1,
        }
        None
    }

    /// `range` is `None` for one in a domain that is left out.
    pub fn start(
        &mut self,
        tree: &mut Tree,
        thread: ThreadId,
        at: Nanos,
        id: StartId,
        range: Option<Annotation>,
    ) {
        // Ids wrap, and one that comes round again can no longer end the older range.
        if self.started.contains_key(&id) {
            self.end(at, id);
        }
        let has_room = self.started.len() < limits::OPEN_RANGES;
        let mut started = Started::LeftOut;
        if let Some(range) = range {
            let (stack, start) = self.range_start(tree, thread, at, range.payload);
            let start =
                RangeStart { recursion: range.recursion, is_followed: range.is_followed, ..start };
            if has_room && stack.start(tree, step(range), start) {
                started = Started::Kept { thread, serial: start.serial };
                self.starters.insert(thread);
                self.trace_newest(tree, thread, step(range));
            } else {
                self.counts.too_deep += 1;
            }
        }
        if has_room {
            self.started.insert(id, started);
        } else {
            self.forgotten_starts += 1;
        }
    }

    /// The thread that a start/end range is open on.
    pub fn starter(&self, id: StartId) -> Option<ThreadId> {
        if let Started::Kept { thread, .. } = self.started.get(&id)? { Some(*thread) } else { None }
    }

    pub fn end(&mut self, at: Nanos, id: StartId) -> Option<Closed> {
        match self.started.remove(&id) {
            Some(Started::Kept { thread, serial }) => {
                self.drop_stand_ins(serial);
                if let Some(range) = self.take_suspended(thread, serial) {
                    return Some(range.close(Some(at)));
                }
                let closed = self.thread(thread).stack.end(serial, at);
                self.after_losing_start(thread);
                return closed;
            }
            Some(Started::LeftOut) => {}
            None if self.forgotten_starts > 0 => self.forgotten_starts -= 1,
            None => self.counts.unbalanced_pops += 1,
        }
        None
    }

    fn after_losing_start(&mut self, thread: ThreadId) {
        if !self.thread(thread).stack.has_start_end() {
            self.starters.remove(&thread);
        }
        self.forget_if_done(thread);
    }

    pub fn set_code(&mut self, thread: ThreadId, source: Source, functions: u64) {
        self.thread(thread).code = (source, functions);
        self.has_code |= (source, functions) != Default::default();
    }

    #[inline]
    pub fn take_code(&mut self, thread: ThreadId) -> (Source, u64) {
        if self.has_code {
            std::mem::take(&mut self.thread(thread).code)
        } else {
            Default::default()
        }
    }

    /// Ranges that were popped in the gap close at an unknown time, and those pushed in it and
    /// still open become `(lost)`.
    pub fn bridge_gap(
        &mut self,
        tree: &mut Tree,
        thread: ThreadId,
        at: Nanos,
        stacks: &[StackAfterGap],
    ) {
        let stack = &mut self.thread(thread).stack;
        stack.mark_partial();
        for after in stacks {
            for _ in u64::from(after.lowest)..stack.depth(after.domain) {
                stack.pop(after.domain, None);
            }
        }
        for after in stacks {
            for _ in after.lowest..after.depth {
                let (stack, start) = self.range_start(tree, thread, at, None);
                stack.push(tree, after.domain, Step::of_kind(RowKind::Lost), start);
            }
        }
    }

    pub fn exit(&mut self, thread: ThreadId, at: Nanos) {
        self.leave_tasks(thread);
        if let Some(state) = self.threads.get_mut(&thread) {
            state.stack.pop_all(at);
            state.has_exited = true;
            self.forget_if_done(thread);
        }
    }

    fn forget_if_done(&mut self, thread: ThreadId) {
        if self.threads.get(&thread).is_some_and(|state| state.has_exited && state.stack.is_empty())
        {
            self.threads.remove(&thread);
        }
    }

    /// A range that is open across the change is one call for the part that is recorded.
    pub fn set_recording(&mut self, is_recording: bool, at: Nanos) {
        self.is_recording = is_recording;
        for state in self.threads.values_mut() {
            state.stack.set_recording(is_recording, at);
        }
        for range in self.suspended.values_mut() {
            range.set_recording(is_recording, at);
        }
        self.renew_stand_ins();
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    /// The row of each range that is being recorded, and since when.
    pub fn open_ranges(&self) -> impl Iterator<Item = (&Path, Nanos)> {
        let all = self.threads.values().flat_map(|state| state.stack.ranges());
        all.filter_map(|open| Some((&open.opened_in, open.start.at?)))
    }

    /// Also those that are hidden or suspended.
    fn all_open(&self) -> impl Iterator<Item = &OpenRange> {
        let shown = self.threads.values().flat_map(|state| state.stack.ranges());
        shown.flat_map(|open| open.hidden.values().chain([open])).chain(self.suspended.values())
    }

    pub fn open_serials(&self) -> impl Iterator<Item = u64> {
        self.all_open().map(|open| open.start.serial)
    }

    pub fn newest_open(&self) -> Option<&Path> {
        let innermost = self.threads.values().filter_map(|state| state.stack.ranges().last());
        innermost.max_by_key(|open| open.start.serial).map(|open| &open.opened_in)
    }

    /// Adds to a snapshot the calls that the open ranges would make if they ended `at`.
    pub fn preview(&self, at: Nanos, rows: &mut [Row]) {
        for open in self.all_open() {
            if let Some(row) = open.opened_in.row() {
                open.preview(at, &mut rows[row.index()].totals);
            }
        }
    }
}
