//! The settings, the clock and the shared flags that nearly every part is given.

use super::flag::RequestedFlag;
use super::lifecycle::Lifecycle;
use super::mailbox::Mailbox;
use super::warnings::Warnings;
use crate::os::clock::{Clock, ClockReading};
use kerntally_collector::settings::{self, Settings};
use std::path::PathBuf;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// It is never freed, since a signal handler may run at any moment. A forked child starts from
/// null.
static CURRENT: AtomicPtr<Context> = AtomicPtr::new(std::ptr::null_mut());
/// In a forked child, its parent's, which nothing changes any more.
static PARENT: AtomicPtr<Context> = AtomicPtr::new(std::ptr::null_mut());

/// The state of one process's profiling that belongs to no single part.
pub struct Context {
    pub settings: Settings,
    /// The job's output folder.
    pub output: PathBuf,
    pub clock: Clock,
    pub start: ClockReading,
    pub lifecycle: Lifecycle,
    pub warnings: Warnings,
    pub mailbox: Mailbox,
    pub pause: RequestedFlag,
    /// While it is on, every kernel is timed in spite of a budget.
    pub suspension: RequestedFlag,
    pid: u32,
}

impl Context {
    pub fn new(settings: Settings) -> Self {
        let output = settings.output.clone().unwrap_or_else(|| settings::DEFAULT_OUTPUT.into());
        let clock = Clock::new();
        Self {
            // The program may change its working folder later.
            output: std::path::absolute(&output).unwrap_or(output),
            pause: RequestedFlag::new(settings.start_paused),
            suspension: RequestedFlag::new(false),
            settings,
            clock,
            start: clock.read(),
            lifecycle: Lifecycle::default(),
            warnings: Warnings::default(),
            mailbox: Mailbox::new(),
            pid: std::process::id(),
        }
    }

    /// Lets exit handlers and signal handlers find it.
    pub fn make_current(&'static self) {
        CURRENT.store(std::ptr::from_ref(self).cast_mut(), Release);
    }
}

fn load(place: &AtomicPtr<Context>) -> Option<&'static Context> {
    // SAFETY: both statics hold null or a `&'static Context`.
    unsafe { place.load(Acquire).as_ref() }
}

pub fn current() -> Option<&'static Context> {
    load(&CURRENT)
}

/// Like [`current`], but not in a child of `vfork` or of a raw `clone`, which sees its parent's
/// context and has none of its threads.
pub fn of_this_process() -> Option<&'static Context> {
    current().filter(|context| context.pid == std::process::id())
}

pub fn parent() -> Option<&'static Context> {
    load(&PARENT)
}

pub fn after_fork() {
    let parent = CURRENT.swap(std::ptr::null_mut(), Relaxed);
    if !parent.is_null() {
        PARENT.store(parent, Relaxed);
    }
}
