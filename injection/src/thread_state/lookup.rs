//! Finds the calling thread's state.
//!
//! Thread-local storage in a shared library costs a call into the loader, which is a good part of
//! a hook. So there is also a small table of shortcuts, by thread pointer. Reading the counter
//! waits for the loads before it, so the first thread to come has a shortcut that needs no hash.

use super::{Connect, Seat, ThreadState};
use crate::os::hints::rarely;
use crate::os::thread;
use crate::queue::host_queues::ThreadStatus;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_void;
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};

pub const SHORTCUT_BITS: u32 = 8;
pub const HASH_FACTOR: usize = 0x9e37_79b9_7f4a_7c15;
/// How many thread-local variables a shortcut has the address of.
const LOCALS: usize = 2;
/// A thread of ours has this for a state, and so has one whose state is being made or dropped.
const EXCLUDED: *mut Guarded = std::ptr::dangling_mut();

/// A thread's state, with the flag that keeps it from being borrowed twice. A hook then touches
/// one pair of cache lines.
#[repr(C, align(128))]
struct Guarded {
    /// A hook that is reached from a signal handler or an allocator must not enter the state twice.
    is_in_use: Cell<bool>,
    state: UnsafeCell<ThreadState>,
    /// That of the state's producer, for those who interrupt a borrow of the state. It is null at
    /// first.
    status: AtomicPtr<ThreadStatus>,
}

/// A way to a state that needs no thread-local storage. Only the thread that has claimed it uses
/// `state` and `locals`.
#[repr(align(64))]
pub struct Shortcut {
    thread: AtomicUsize,
    state: AtomicPtr<Guarded>,
    locals: [AtomicPtr<()>; LOCALS],
    seat: Seat,
}

#[cfg(target_arch = "x86_64")]
impl Shortcut {
    pub const THREAD_AT: usize = std::mem::offset_of!(Self, thread);
    pub const SEAT_AT: usize = std::mem::offset_of!(Self, seat);
    pub const OUTER_CALLS_AT: usize = Self::SEAT_AT + Seat::OUTER_CALLS_AT;
    pub const SKIPPED_AT: usize = Self::SEAT_AT + Seat::SKIPPED_AT;
    pub const IS_HELPER_AT: usize = Self::SEAT_AT + Seat::IS_HELPER_AT;
}

const _: () = assert!(size_of::<Shortcut>() == 64);

/// The calling thread's own. It cannot be sent to another.
#[derive(Clone, Copy)]
pub struct OwnShortcut(&'static Shortcut, PhantomData<*const ()>);

impl OwnShortcut {
    #[inline(always)]
    pub fn get() -> Option<Self> {
        own_shortcut().map(|shortcut| Self(shortcut, PhantomData))
    }

    #[inline(always)]
    pub fn seat(self) -> &'static Seat {
        &self.0.seat
    }

    #[inline(always)]
    pub(super) fn local(self, slot: usize) -> &'static AtomicPtr<()> {
        &self.0.locals[slot]
    }

    #[inline(always)]
    pub fn with<R>(self, body: impl FnOnce(&mut ThreadState) -> Option<R>) -> Option<R> {
        self.0.enter(body)
    }
}

#[unsafe(link_section = ".data.hot")]
pub static FIRST: Shortcut = Shortcut::new();
pub static SHORTCUTS: [Shortcut; 1 << SHORTCUT_BITS] =
    [const { Shortcut::new() }; 1 << SHORTCUT_BITS];

const NO_KEY: u32 = u32::MAX;
/// Holds each thread's state, to close it when the thread exits.
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

thread_local! {
    // Not a value with a destructor: on the main thread that would run before the program's
    // `atexit` handlers and static destructors, which still pop ranges.
    static STATE: Cell<*mut Guarded> = const { Cell::new(std::ptr::null_mut()) };
}

/// The one shortcut in the table that `thread` may claim.
#[inline(always)]
fn hashed(thread: usize) -> &'static Shortcut {
    &SHORTCUTS[thread.wrapping_mul(HASH_FACTOR) >> (usize::BITS - SHORTCUT_BITS)]
}

#[inline(always)]
fn own_shortcut() -> Option<&'static Shortcut> {
    let thread = thread::pointer();
    // With no jump, since PyTorch's forward and backward passes have a thread each.
    let shortcut =
        select_unpredictable(FIRST.thread.load(Relaxed) == thread, &FIRST, hashed(thread));
    (!rarely(shortcut.thread.load(Relaxed) != thread)).then_some(shortcut)
}

/// A thread gets one with its state, unless it is ours or another has its shortcut.
#[inline(always)]
pub fn own_seat() -> Option<&'static Seat> {
    own_shortcut().map(|shortcut| &shortcut.seat)
}

/// Empty ones too.
pub fn seats() -> impl Iterator<Item = &'static Seat> {
    SHORTCUTS.iter().chain([&FIRST]).map(|shortcut| &shortcut.seat)
}

impl Guarded {
    #[inline(always)]
    fn enter<R>(&self, body: impl FnOnce(&mut ThreadState) -> R) -> Option<R> {
        if self.is_in_use.replace(true) {
            return None;
        }
        compiler_fence(SeqCst);
        // SAFETY: only this thread can reach the state, and the flag keeps it from doing so twice.
        let result = body(unsafe { &mut *self.state.get() });
        compiler_fence(SeqCst);
        self.is_in_use.set(false);
        Some(result)
    }
}

/// Runs `body` on this thread's state, unless the state is in use.
#[inline(always)]
pub fn with<R>(connect: Connect, body: impl FnOnce(&mut ThreadState) -> R) -> Option<R> {
    let state = match STATE.get() {
        EXCLUDED => return None,
        state if state.is_null() => create(connect)?,
        state => state,
    };
    // SAFETY: the pointer is from `create`, and is freed only when this thread exits.
    unsafe { &*state }.enter(body)
}

/// Like [`with`], but it calls nothing, and so also declines if that shortcut is not this thread's.
#[inline(always)]
pub fn with_shortcut<R>(
    is_first: bool,
    body: impl FnOnce(&mut ThreadState) -> Option<R>,
) -> Option<R> {
    let thread = thread::pointer();
    let shortcut = if is_first { &FIRST } else { hashed(thread) };
    (shortcut.thread.load(Relaxed) == thread).then_some(shortcut)?.enter(body)
}

#[inline(always)]
pub fn with_either_shortcut<R>(body: impl FnOnce(&mut ThreadState) -> Option<R>) -> Option<R> {
    own_shortcut()?.enter(body)
}

/// For a signal handler, where thread-local storage may allocate and a key does not.
fn by_key<R>(body: impl FnOnce(&Guarded) -> R) -> Option<R> {
    // SAFETY: the key holds null or this thread's state, and is cleared before that is freed.
    unsafe { libc::pthread_getspecific(EXIT_KEY.load(Relaxed)).cast::<Guarded>().as_ref() }
        .map(body)
}

/// # Safety
///
/// `status` must live as long as this thread's state.
pub(super) unsafe fn publish(status: &ThreadStatus) {
    by_key(|guarded| guarded.status.store(std::ptr::from_ref(status).cast_mut(), Release));
}

/// It does not touch the state, which may be borrowed.
pub fn is_launching() -> bool {
    let look = |guarded: &Guarded| {
        // SAFETY: it is null or from `publish`.
        let status = unsafe { guarded.status.load(Acquire).as_ref() };
        status.is_some_and(|status| status.in_launch.load(Relaxed) != 0)
    };
    by_key(look).unwrap_or(false)
}

fn claim_shortcut(state: *mut Guarded) {
    let thread = thread::pointer();
    let claim = |shortcut: &&Shortcut| {
        shortcut.thread.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
    };
    if let Some(shortcut) =
        own_shortcut().or_else(|| [&FIRST, hashed(thread)].into_iter().find(claim))
    {
        shortcut.state.store(state, Relaxed);
    }
}

impl Shortcut {
    const fn new() -> Self {
        let state = AtomicPtr::new(std::ptr::null_mut());
        let locals = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];
        Self { thread: AtomicUsize::new(0), state, locals, seat: Seat::new() }
    }

    /// For the thread that has claimed it.
    #[inline(always)]
    fn enter<R>(&self, body: impl FnOnce(&mut ThreadState) -> Option<R>) -> Option<R> {
        // SAFETY: a thread gives up its shortcut before its thread's ring is freed.
        unsafe { self.state.load(Relaxed).as_ref() }?.enter(body)?
    }

    fn clear(&self) {
        self.seat.vacate();
        self.locals.iter().for_each(|local| local.store(std::ptr::null_mut(), Relaxed));
        self.state.store(std::ptr::null_mut(), Relaxed);
        self.thread.store(0, Release);
    }
}

#[cold]
fn create(connect: Connect) -> Option<*mut Guarded> {
    STATE.set(EXCLUDED);
    if thread::is_ours() {
        return None;
    }
    let state = Box::into_raw(Box::new(Guarded {
        is_in_use: false.into(),
        state: ThreadState::new(connect).into(),
        status: AtomicPtr::default(),
    }));
    // SAFETY: the key's destructor gets only pointers made here. Of threads that race to
    // make the key, one wins.
    let is_registered = unsafe {
        let mut key = EXIT_KEY.load(Relaxed);
        if key == NO_KEY && libc::pthread_key_create(&mut key, Some(on_thread_exit)) == 0 {
            key = EXIT_KEY.compare_exchange(NO_KEY, key, Relaxed, Relaxed).err().unwrap_or(key);
        }
        libc::pthread_setspecific(key, state as *const c_void) == 0
    };
    if is_registered {
        claim_shortcut(state);
    }
    STATE.set(state);
    Some(state)
}

/// # Safety
///
/// `state` must be what [`EXIT_KEY`] held for this thread, which is exiting.
unsafe extern "C" fn on_thread_exit(state: *mut c_void) {
    if let Some(shortcut) = own_shortcut() {
        shortcut.clear();
    }
    STATE.set(EXCLUDED);
    crate::os::panics::catch_panic((), || {
        // SAFETY: the key holds this thread's state, and no hook can reach it any more.
        unsafe { Box::from_raw(state.cast::<Guarded>()) }.state.into_inner().close();
    });
    STATE.set(std::ptr::null_mut());
}

/// In a forked child, where new threads will reuse the thread pointers of those that are gone.
pub fn after_fork() {
    for shortcut in SHORTCUTS.iter().chain([&FIRST]) {
        shortcut.clear();
        shortcut.seat.after_fork();
    }
    let state = STATE.get();
    if state.is_null() || state == EXCLUDED {
        return;
    }
    // SAFETY: the pointer is from `create`, and is freed only when this thread exits.
    if unsafe { &*state }.enter(ThreadState::leave_parent).is_some() {
        claim_shortcut(state);
    }
}
