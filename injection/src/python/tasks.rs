//! Has a range follow the task or generator that opened it.
//!
//! Nothing tells us when one is suspended. So before a thread launches or opens a range, it looks at
//! which of them are running on it, and tells the collector if that has changed. A range is running
//! if the frame that holds it is on the stack, or if the current task has inherited it.

use super::interpreter::{self, ContextLayout, Direct, Stack};
use crate::queue::producer::IfFull;
use crate::queue::record::{RecordHeader, RecordKind};
use crate::thread_state::{self, Connect};
use foldhash::HashMap;
use kerntally_collector::base::limits;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// The number that Python knows a range by.
pub type Token = u64;
/// NVTX's ids of some ranges, outermost first, each with whether it is only inherited.
type Ids = SmallVec<[(u32, bool); 8]>;

/// An open range that follows a frame. The addresses are only compared.
#[derive(Clone, Copy)]
struct Followed {
    id: u32,
    frame: usize,
    context: usize,
    /// The thread that its frame last ran on.
    thread: usize,
}

/// All of them.
#[derive(Default)]
struct Table {
    ranges: HashMap<Token, Followed>,
    by_frame: HashMap<usize, SmallVec<[Token; 2]>>,
}

static CONTEXT: OnceLock<ContextLayout> = OnceLock::new();
/// A forked child leaves the parent's behind, since its lock may be held.
static TABLE: AtomicPtr<Mutex<Table>> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(link_section = ".data.hot")]
static OPEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// What the collector has been told. It is borrowed while the table is locked.
    static RUNNING: RefCell<Ids> = RefCell::default();
    /// The range that this thread is about to start.
    static STARTING: Cell<Option<(Token, Followed)>> = const { Cell::new(None) };
}

fn new_table() {
    TABLE.store(Box::into_raw(Box::default()), Release);
    OPEN.store(0, Relaxed);
}

/// # Safety
///
/// `context` must be this interpreter's.
pub unsafe fn accept(context: ContextLayout) {
    CONTEXT.get_or_init(|| {
        new_table();
        context
    });
}

pub fn after_fork() {
    if CONTEXT.get().is_some() {
        new_table();
    }
}

/// `body` also gets a number that stands for this thread.
fn with_table<R>(body: impl FnOnce(&mut Table, &mut Ids, usize) -> Option<R>) -> Option<R> {
    let locked = |running: &RefCell<Ids>| {
        let mut ids = running.try_borrow_mut().ok()?;
        // SAFETY: it is null or from `new_table`, and never freed.
        let table = unsafe { TABLE.load(Acquire).as_ref() }?;
        let mut table: MutexGuard<_> = table.lock().unwrap_or_else(PoisonError::into_inner);
        body(&mut table, &mut ids, running.as_ptr().addr())
    };
    RUNNING.try_with(locked).ok()?
}

/// Whether a thread must call [`follow`] before it opens a range.
#[inline(always)]
pub fn has_any() -> bool {
    OPEN.load(Relaxed) != 0
}

/// The next start/end range of this thread is held by the innermost frame that runs `code`.
pub fn expect(token: Token, code: usize) {
    let find = |stack: &Stack<Direct>| {
        let frame = stack.frames().find(|frame| frame.code == code)?.address;
        let context = CONTEXT.get()?.current(stack).unwrap_or(0);
        Some((token, Followed { id: 0, frame, context, thread: 0 }))
    };
    let has_room = OPEN.load(Relaxed) < limits::OPEN_RANGES;
    STARTING.set(interpreter::with_stack(find).filter(|_| has_room));
}

/// Call as a start/end range gets that id. Returns whether it is followed.
pub fn begin(id: u32) -> bool {
    let add = |(token, range): (Token, Followed)| {
        with_table(|table, running, thread| {
            table.ranges.insert(token, Followed { id, thread, ..range });
            table.by_frame.entry(range.frame).or_default().push(token);
            // No one has looked at this list since the last range ended.
            if !has_any() {
                running.clear();
            }
            running.push((id, false));
            Some(OPEN.fetch_add(1, Relaxed))
        })
    };
    STARTING.take().and_then(add).is_some()
}

/// Call once that range has ended.
pub fn end(token: Token) {
    STARTING.set(None);
    with_table(|table, running, _| {
        let range = table.ranges.remove(&token)?;
        OPEN.fetch_sub(1, Relaxed);
        running.retain(|it| it.0 != range.id);
        let siblings = table.by_frame.get_mut(&range.frame)?;
        siblings.retain(|it| *it != token);
        siblings.is_empty().then(|| table.by_frame.remove(&range.frame))
    });
}

impl Table {
    /// Those that are running, innermost first, each with whether it is only inherited.
    fn running(&self, stack: &Stack<Direct>) -> SmallVec<[(Token, bool); 8]> {
        let held = stack.frames().filter_map(|frame| self.by_frame.get(&frame.address));
        let mut tokens: SmallVec<_> =
            held.flat_map(|it| it.iter().rev().map(|&token| (token, false))).collect();
        let Some((layout, context)) = CONTEXT.get().and_then(|it| Some((it, it.current(stack)?)))
        else {
            return tokens;
        };
        let inherited = layout.value(stack, context).unwrap_or_default();
        for token in inherited.as_chunks().0.iter().rev().map(|&it| Token::from_ne_bytes(it)) {
            // Coroutines that are stepped by hand share one context.
            let is_anothers = self.ranges.get(&token).is_some_and(|it| it.context != context);
            if is_anothers && !tokens.contains(&(token, false)) {
                tokens.push((token, true));
            }
        }
        tokens
    }
}

#[inline(never)]
pub fn follow(connect: Connect) {
    if !has_any() {
        return;
    }
    let changed = with_table(|table, running, thread| {
        let tokens =
            interpreter::with_stack(|stack| Some(table.running(stack))).unwrap_or_default();
        let (mut ids, mut has_moved) = (Ids::new(), false);
        for &(token, is_inherited) in tokens.iter().rev().take(limits::DEPTH) {
            let range = table.ranges.get_mut(&token)?;
            has_moved |= !is_inherited && std::mem::replace(&mut range.thread, thread) != thread;
            ids.push((range.id, is_inherited));
        }
        (std::mem::replace(running, ids) != *running || has_moved).then(|| running.clone())
    });
    if let Some(ids) = changed {
        let body: SmallVec<[u8; 32]> = ids.iter().flat_map(|it| it.0.to_ne_bytes()).collect();
        let inherited = ids.iter().filter(|it| it.1).count();
        let header = RecordHeader::with_word(RecordKind::Running, inherited as u32);
        thread_state::with(connect, |state| state.write(header, &body, IfFull::OverflowIfRoom));
    }
}
