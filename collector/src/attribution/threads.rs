//! The program's threads and the ranges open on each.

use super::call::Place;
use super::stack::{Opening, Stack};
use super::tree::{Step, Tree};
use crate::event::{Annotation, DomainId, Nanos, StackAfterGap, StartId, ThreadId};
use crate::limits;
use crate::profile::{Counts, Row, RowKind};
use foldhash::HashMap;

#[derive(Default)]
struct Thread {
    stack: Stack,
    /// It is kept only until its start/end ranges have ended.
    has_exited: bool,
}

/// A start/end range that has not ended.
enum Started {
    Kept { thread: ThreadId, serial: u64 },
    LeftOut,
}

#[derive(Default)]
pub struct Threads {
    threads: HashMap<ThreadId, Thread>,
    started: HashMap<StartId, Started>,
    /// Start/end ranges beyond the limit, whose ends are not the program's mistake.
    forgotten_starts: u64,
    opened: u64,
    /// The counts that concern ranges.
    pub counts: Counts,
}

fn step(annotation: Annotation<'_>) -> Step<'_> {
    Step { kind: RowKind::Range, domain: annotation.domain, name: annotation.name }
}

impl Threads {
    fn stack(&mut self, thread: ThreadId) -> &mut Stack {
        &mut self.threads.entry(thread).or_default().stack
    }

    fn opening(&mut self, at: Nanos) -> Opening {
        self.opened += 1;
        Opening { at, serial: self.opened }
    }

    pub fn push(&mut self, tree: &mut Tree, thread: ThreadId, at: Nanos, range: Annotation) {
        let opening = self.opening(at);
        if !self.stack(thread).push(tree, range.domain, step(range), opening) {
            self.counts.too_deep += 1;
        }
    }

    pub fn pop(&mut self, thread: ThreadId, at: Nanos, domain: DomainId) {
        if !self.stack(thread).pop(domain, Some(at)) {
            self.counts.unbalanced_pops += 1;
        }
    }

    pub fn start(
        &mut self,
        tree: &mut Tree,
        thread: ThreadId,
        at: Nanos,
        id: StartId,
        range: Annotation,
    ) {
        // Ids wrap, and one that comes round again can no longer end the older range.
        if self.started.contains_key(&id) {
            self.end(at, id);
        }
        if self.started.len() >= limits::OPEN_RANGES {
            self.forgotten_starts += 1;
            self.counts.too_deep += 1;
            return;
        }
        let opening = self.opening(at);
        let started = if self.stack(thread).start(tree, id, step(range), opening) {
            Started::Kept { thread, serial: opening.serial }
        } else {
            self.counts.too_deep += 1;
            Started::LeftOut
        };
        self.started.insert(id, started);
    }

    pub fn end(&mut self, at: Nanos, id: StartId) {
        match self.started.remove(&id) {
            Some(Started::Kept { thread, serial }) => {
                self.stack(thread).end(serial, at);
                self.forget_if_done(thread);
            }
            Some(Started::LeftOut) => {}
            None if self.forgotten_starts > 0 => self.forgotten_starts -= 1,
            None => self.counts.unbalanced_pops += 1,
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
        self.stack(thread).mark_partial();
        for after in stacks {
            let stack = self.stack(thread);
            for _ in u64::from(after.lowest)..stack.depth(after.domain) {
                stack.pop(after.domain, None);
            }
        }
        for after in stacks {
            for _ in after.lowest..after.depth {
                let opening = self.opening(at);
                self.stack(thread).push(tree, after.domain, Step::of_kind(RowKind::Lost), opening);
            }
        }
    }

    pub fn exit(&mut self, thread: ThreadId, at: Nanos) {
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

    pub fn place(&mut self, tree: &mut Tree, thread: ThreadId) -> Place {
        self.stack(thread).place(tree)
    }

    pub fn close_all(&mut self, at: Nanos) {
        self.started.clear();
        self.threads.drain().for_each(|(_, thread)| thread.stack.close_all(at));
    }

    pub fn preview(&self, at: Nanos, rows: &mut [Row]) {
        self.threads.values().for_each(|thread| thread.stack.preview(at, rows));
    }
}
