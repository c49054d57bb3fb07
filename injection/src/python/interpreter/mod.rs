//! Reads CPython's own structures for the calling thread, which cannot change them meanwhile.

mod context;
mod line_table;
mod memory;
mod stack;

pub use context::ContextLayout;
pub use memory::Direct;
pub use stack::{Frame, Layout, Stack};

use crate::os::wait::wait_until;
use memory::Checked;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// A read takes microseconds.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// It is set once it has passed its check.
#[unsafe(link_section = ".data.hot")]
static LAYOUT: OnceLock<Layout> = OnceLock::new();
#[unsafe(link_section = ".data.hot")]
static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
#[unsafe(link_section = ".data.hot")]
static READERS: AtomicUsize = AtomicUsize::new(0);

/// The file, line and function of each frame as `layout` gives them, innermost first. A wrong
/// layout gives wrong ones, and does no harm.
///
/// # Safety
///
/// [`Layout::this_thread`] must be right.
pub unsafe fn describe_stack(layout: &Layout) -> Option<Vec<(String, u32, String)>> {
    // SAFETY: this function's conditions.
    let stack = unsafe { Stack::of_this_thread(layout, Checked) }?;
    let describe = |frame: Frame| {
        let (file, function) = (stack.file(frame)?.to_string(), stack.function(frame)?.to_string());
        Some((file, stack.line(frame)?, function))
    };
    stack.frames().map(describe).collect()
}

/// The same for the value of the context variable.
pub fn describe_context(context: &ContextLayout) -> Option<Vec<u8>> {
    // SAFETY: the layout has passed its check.
    let stack = unsafe { Stack::of_this_thread(LAYOUT.get()?, Checked) }?;
    Some(context.value(&stack, context.current(&stack)?)?.into_owned())
}

/// # Safety
///
/// `layout` must be this interpreter's, and [`stop`] be called before that is finalised.
pub unsafe fn accept(layout: Layout) {
    LAYOUT.get_or_init(|| layout);
}

/// Runs `read` on this thread's stack, if it is one of Python's and may be read.
#[inline]
pub fn with_stack<R>(read: impl FnOnce(&Stack<Direct>) -> Option<R>) -> Option<R> {
    let layout = LAYOUT.get()?;
    READERS.fetch_add(1, SeqCst);
    // SAFETY: see `accept`. The interpreter waits for this reader before it frees anything.
    let stack = || unsafe { Stack::of_this_thread(layout, Direct::new()) };
    let result = if HAS_STOPPED.load(SeqCst) { None } else { stack().and_then(|it| read(&it)) };
    READERS.fetch_sub(1, Release);
    result
}

/// The address of the frame that has called the library. The caller must not have let go of the GIL,
/// so the interpreter cannot free its state meanwhile.
#[inline]
pub fn innermost_frame() -> Option<usize> {
    // SAFETY: see `accept`.
    Some(unsafe { Stack::of_this_thread(LAYOUT.get()?, Direct::new()) }?.frames().next()?.address)
}

pub fn stop() {
    HAS_STOPPED.store(true, SeqCst);
    wait_until(STOP_TIMEOUT, || READERS.load(SeqCst) == 0);
}

pub fn after_fork() {
    READERS.store(0, SeqCst);
}

/// For memory that is only thought to be there.
pub fn checked_word(address: usize) -> Option<usize> {
    memory::Memory::word(&Checked, address)
}
