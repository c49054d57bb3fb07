//! The functions that NVTX calls. Those that take a message are unsafe as [`Message::read_name`]
//! is.

use super::message::{Message, Narrow};
use crate::os::hints::unlikely;
use crate::os::panics;
use crate::process::WATCHES_RANGES;
use crate::python::{Feature, tasks};
use crate::queue::producer::IfFull;
use crate::queue::record::{FOLLOWED, RecordHeader, RecordKind};
use crate::queue::{losses, strings};
use crate::{profiler, repeats, start, thread_state};
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What push and pop return on an error.
const FAILED: c_int = -1;
/// Some bindings cut a range id to 32 signed bits.
const MAX_RANGE_ID: u64 = i32::MAX as u64;

/// Domain and string handles are small numbers, so a wrong one cannot crash us.
pub type Handle = usize;

static RANGES_STARTED: AtomicU64 = AtomicU64::new(0);
/// Ids up to this one were given out by a parent process, which also counts their calls.
static INHERITED_IDS: AtomicU64 = AtomicU64::new(0);

pub fn after_fork() {
    INHERITED_IDS.store(RANGES_STARTED.load(Relaxed), Relaxed);
}

/// Reads `message` and gives it to `write` with this thread's state.
///
/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
#[inline(always)]
unsafe fn annotate<M: Message, R: Copy>(
    kind: RecordKind,
    domain: Handle,
    message: M,
    fallback: R,
    write: impl FnOnce(&mut thread_state::ThreadState, RecordHeader, &[u8]) -> R,
) -> R {
    // Inlining all the way down keeps the header out of memory.
    panics::catch_panic(
        fallback,
        #[inline(always)]
        || {
            let header =
                RecordHeader { domain: strings::domain_id(domain), ..RecordHeader::new(kind) };
            if tasks::has_any() {
                tasks::follow(start::connect_thread);
            }
            let mut buffer = MaybeUninit::uninit();
            // SAFETY: this function's conditions.
            let (header, name) = unsafe { message.read_name(header, &mut buffer) };
            let written = thread_state::with(
                start::connect_thread,
                #[inline(always)]
                |state| write(state, header, name),
            );
            if matches!(kind, RecordKind::Push | RecordKind::Start)
                && WATCHES_RANGES.load(Relaxed)
                && let Some(profiler) = profiler::current()
            {
                profiler.queries.notice(header, name);
            }
            written.unwrap_or(fallback)
        },
    )
}

/// A state's depth stops at the largest `c_int`.
fn as_depth(level: u32) -> c_int {
    level.cast_signed()
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
#[inline]
pub unsafe extern "C" fn domain_push<M: Message>(domain: Handle, message: M) -> c_int {
    // SAFETY: this function's conditions.
    unsafe {
        annotate(
            RecordKind::Push,
            domain,
            message,
            FAILED,
            #[inline(always)]
            |state, header, name| {
                let level = state.push(header, name);
                if header.domain == 0 && level == repeats::level() {
                    repeats::begin_range(state, name, header.extra);
                }
                as_depth(level)
            },
        )
    }
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
#[inline(never)]
pub unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: this function's conditions.
    unsafe { domain_push(0, message) }
}

#[inline(never)]
pub extern "C" fn domain_pop(domain: Handle) -> c_int {
    let domain = strings::domain_id(domain);
    panics::catch_panic(
        FAILED,
        #[inline(always)]
        || {
            thread_state::with(
                start::connect_thread,
                #[inline(always)]
                |state| {
                    let level = state.pop(domain)?;
                    if domain == 0 && level == repeats::level() {
                        repeats::end(state);
                    }
                    Some(level)
                },
            )
            .flatten()
            .map_or(FAILED, as_depth)
        },
    )
}

/// With [`pop`], the pair that PyTorch and most C programs use. Each tries the first thread's
/// shortcut and then the table's, which need no call and no stack frame.
///
/// # Safety
///
/// `name` must meet the conditions of [`Message::read_name`].
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub unsafe extern "C" fn push_narrow<const IS_FIRST: bool>(name: Narrow) -> c_int {
    // SAFETY: this function's conditions.
    unsafe {
        let level = thread_state::with_shortcut(
            IS_FIRST,
            #[inline(always)]
            |state| {
                if tasks::has_any() {
                    None
                } else {
                    state.try_push_fast(name, repeats::level(), IS_FIRST)
                }
            },
        );
        let Some(level) = level else {
            unlikely();
            return if IS_FIRST { push_narrow::<false>(name) } else { push(name) };
        };
        as_depth(level)
    }
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub extern "C" fn pop<const IS_FIRST: bool>() -> c_int {
    let Some(level) = thread_state::with_shortcut(
        IS_FIRST,
        #[inline(always)]
        |state| state.try_pop_fast(repeats::level(), IS_FIRST),
    ) else {
        unlikely();
        return if IS_FIRST { pop::<false>() } else { domain_pop(0) };
    };
    as_depth(level)
}

/// Returns 0 for a range that could not be recorded, and ending 0 does nothing.
///
/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn domain_start<M: Message>(domain: Handle, message: M) -> u64 {
    let write = |state: &mut thread_state::ThreadState, mut header: RecordHeader, name: &[u8]| {
        let id = RANGES_STARTED.fetch_add(1, Relaxed) % MAX_RANGE_ID + 1;
        header.word = id as u32;
        if Feature::Tasks.is_on() && tasks::begin(header.word) {
            header.flags |= FOLLOWED;
        }
        if state.write(header, name, IfFull::OverflowIfRoom) { id } else { 0 }
    };
    // SAFETY: this function's conditions.
    unsafe { annotate(RecordKind::Start, domain, message, 0, write) }
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: this function's conditions.
    unsafe { domain_start(0, message) }
}

pub extern "C" fn end(id: u64) {
    let is_inherited =
        id <= INHERITED_IDS.load(Relaxed) && RANGES_STARTED.load(Relaxed) <= MAX_RANGE_ID;
    if id != 0 && !is_inherited {
        let header = RecordHeader::with_word(RecordKind::End, id.try_into().unwrap_or(u32::MAX));
        panics::catch_panic(None, || {
            thread_state::with(start::connect_thread, |state| {
                state.write(header, &[], IfFull::Overflow)
            })
        });
    }
}

/// Range ids are unique across domains.
pub extern "C" fn domain_end(_domain: Handle, id: u64) {
    end(id);
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn domain_mark<M: Message>(domain: Handle, message: M) {
    // SAFETY: this function's conditions.
    unsafe {
        annotate(RecordKind::Mark, domain, message, false, |state, header, name| {
            state.write(header, name, IfFull::Drop)
        })
    };
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: this function's conditions.
    unsafe { domain_mark(0, message) }
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn name_thread<M: Message>(os_id: u32, message: M) {
    let write = |state: &mut thread_state::ThreadState, mut header: RecordHeader, name: &[u8]| {
        header.word = os_id;
        state.write(header, name, IfFull::OverflowIfRoom)
    };
    // SAFETY: this function's conditions.
    unsafe { annotate(RecordKind::Named, 0, message, false, write) };
}

/// Strings need no state, so naming things starts no thread and writes no file.
///
/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
unsafe fn intern<M: Message>(message: M, table: fn(&[u8]) -> Handle) -> Handle {
    panics::catch_panic(0, || {
        let mut buffer = MaybeUninit::uninit();
        // SAFETY: this function's conditions.
        let (header, name) =
            unsafe { message.read_name(RecordHeader::new(RecordKind::Mark), &mut buffer) };
        losses::CUT_NAMES.fetch_add(header.name_was_cut().into(), Relaxed);
        table(name)
    })
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn register_string<M: Message>(_domain: Handle, message: M) -> Handle {
    // SAFETY: this function's conditions.
    unsafe { intern(message, strings::register) }
}

/// # Safety
///
/// `message` must meet the conditions of [`Message::read_name`].
pub unsafe extern "C" fn create_domain<M: Message>(message: M) -> Handle {
    // SAFETY: this function's conditions.
    unsafe { intern(message, strings::create_domain) }
}
